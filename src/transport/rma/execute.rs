//! The target's side of a request: checks it against what this process has exposed, and carries it out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;
use std::sync::{PoisonError, RwLock};

use bytemuck::{bytes_of, pod_read_unaligned};

use super::accumulate::Decoder;
use super::control::{HeldLock, RmaControl};
use super::request::{HEADER, Outcome, RequestHeader, Requests, Verb, short_address};
use super::word::{Atomic, Word, put_bytes};
use crate::base::copy::{copy, prefetch_for_write};
use crate::datatype::Buffer;
use crate::runtime::engine;
use crate::shm::heap::Mapped;
use crate::shm::symmetric::Areas;
use crate::transport::{Am, AmFailure, Handler, ReplyTo, register};

/// So many bytes ahead, the lines of short requests are fetched, so that their misses overlap.
const AHEAD: usize = 16 * HEADER;

/// It is held while requests from other nodes are carried out, so none is under way on memory that has been withdrawn.
static EXPOSED: RwLock<Exposed> = RwLock::new(Exposed(BTreeMap::new()));

/// The memory that requests may name: how often each start and end has been exposed.
#[derive(Default)]
pub struct Exposed(BTreeMap<(usize, usize), usize>);

/// While it exists, this process serves requests on a buffer.
pub struct Registration(Range<usize>, Option<Mapped>);

impl Registration {
    /// # Panics
    /// Unless the buffer is contiguous.
    pub fn new(buffer: &Buffer<'static>) -> Self {
        register(Am::Rma, Handler::Request(serve));
        Self(EXPOSED.write().unwrap_or_else(PoisonError::into_inner).insert(buffer), None)
    }

    /// The same for so many bytes of shared memory.
    pub fn of_mapped(mapping: &Mapped, len: usize) -> Self {
        assert!(mapping.has(len));
        // SAFETY: the mapping has these bytes, and outlasts their registration.
        let mut registration = Self::new(&unsafe { Buffer::bytes(mapping.start(), len) });
        registration.1 = Some(mapping.clone());
        registration
    }

    /// The same for this process's symmetric memory.
    pub fn of_area(areas: &Areas) -> Self {
        // SAFETY: the area is mapped for good.
        Self::new(&unsafe { Buffer::bytes(areas.own(0..areas.stride()), areas.stride()) })
    }

    /// The address by which requests name its first byte.
    pub fn address(&self) -> usize {
        self.0.start
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut exposed = EXPOSED.write().unwrap_or_else(PoisonError::into_inner);
        let key = (self.0.start, self.0.end);
        let times = exposed.0.remove(&key).filter(|&times| times > 1);
        exposed.0.extend(times.map(|times| (key, times - 1)));
    }
}

pub fn address_of(buffer: &Buffer<'_>) -> usize {
    buffer.as_contiguous().expect("exposed memory is contiguous").expose_provenance()
}

/// Carries out the requests of an active message, and replies.
pub fn serve(origin: ReplyTo, requests: &[u8]) {
    let exposed = EXPOSED.read().unwrap_or_else(PoisonError::into_inner);
    let control = RmaControl::own_if_any().map(|control| &**control);
    if let Err(failure) = origin.reply_with(|reply| exposed.execute(control, requests, reply)) {
        fail(origin.peer.0, failure);
    }
}

/// Carries out requests from this node, whose origin could as well reach the memory with the kernel's copy. They are
/// not checked again: that would hold the mailbox's cache line for long enough to lose it.
///
/// # Safety
/// Their origin has checked them against a key of this process's, whose memory is still exposed.
#[inline]
pub(super) unsafe fn execute_trusted(control: &RmaControl, requests: &[u8], reply: &mut [u8]) -> Outcome {
    #[inline(never)]
    unsafe fn any(control: &RmaControl, requests: &[u8], reply: &mut [u8]) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { execute(Some(control), requests, reply, |_| Some(0..usize::MAX)) }
    }
    let mut rest = Requests(requests);
    // SAFETY: the caller's promise.
    unsafe {
        match rest.next() {
            // One put is the commonest batch, and the one that a few more instructions slow down most.
            Some((RequestHeader { verb: Verb::Copy, fetches: false, address, .. }, data))
                if rest.0.is_empty() =>
            {
                fence(Release);
                put_bytes(std::ptr::with_exposed_provenance_mut(address), data.as_ptr(), data.len());
                Ok(())
            }
            _ => any(control, requests, reply),
        }
    }
}

/// Ends the job for a request whose origin cannot be told.
#[cold]
pub(super) fn fail(origin: u32, failure: AmFailure) -> ! {
    engine().job().abort(1, &format!("a one-sided operation of rank {origin} has failed: {failure}"))
}

impl Exposed {
    pub fn insert(&mut self, buffer: &Buffer<'static>) -> Range<usize> {
        let start = address_of(buffer);
        *self.0.entry((start, start + buffer.len())).or_default() += 1;
        start..start + buffer.len()
    }

    /// Exposed memory that has all of a range. It may be several buffers that touch.
    fn around(&self, wanted: &Range<usize>) -> Option<Range<usize>> {
        let holder =
            |at: usize| self.0.range(..=(at, usize::MAX)).rev().map(|(it, _)| *it).find(|it| at < it.1);
        let (start, mut end) = holder(wanted.start)?;
        while end < wanted.end {
            end = holder(end)?.1;
        }
        Some(start..end)
    }

    /// Carries out requests, whose replies must fill `reply`. It stops at the first that it has to refuse.
    pub fn execute(&self, control: Option<&RmaControl>, requests: &[u8], reply: &mut [u8]) -> Outcome {
        // SAFETY: all that is in the table is exposed.
        unsafe { execute(control, requests, reply, |wanted| self.around(wanted)) }
    }
}

/// # Safety
/// Each request's bytes are exposed, if they lie in a range that `around` gives.
#[inline(always)]
unsafe fn execute(
    control: Option<&RmaControl>,
    requests: &[u8],
    mut reply: &mut [u8],
    around: impl Fn(&Range<usize>) -> Option<Range<usize>>,
) -> Outcome {
    let (mut decoder, mut lock, mut checked) = (Decoder::default(), control.map(HeldLock::new), 0..0);
    // The bytes ahead may be operands and no header, but a prefetch is only a hint.
    let warm = |ahead: &[u8]| short_address(ahead).inspect(|&at| prefetch_for_write(at as *const u8));
    requests.chunks(HEADER).take(AHEAD / HEADER).skip(1).map_while(warm).for_each(drop);
    let mut requests = Requests(requests);
    while let (rest, Some((header, operands))) = (requests.0, requests.next()) {
        short_address(rest).and(rest.get(AHEAD..)).and_then(warm);
        let accumulate = (header.verb == Verb::Accumulate).then(|| decoder.decode(header)).transpose()?;
        let span = accumulate.map_or(header.len, |accumulate| accumulate.span(header.len));
        let wanted = header.address..header.address.checked_add(span).ok_or(AmFailure::Refused)?;
        if wanted.start < checked.start || checked.end < wanted.end {
            checked = around(&wanted).ok_or(AmFailure::Refused)?;
        }
        let room = reply.split_off_mut(..header.reply_bytes()).ok_or(AmFailure::Refused)?;
        let (memory, len) = (std::ptr::with_exposed_provenance_mut(header.address), header.len);
        // SAFETY: the bytes at `memory` are exposed, and so valid for others to access. The operands and the room
        // have the lengths that the header states, and an accumulate has been checked and holds its lock.
        unsafe {
            match (accumulate, header.verb, header.operands, header.fetches, header.code[1]) {
                (Some(accumulate), ..) => {
                    lock.as_mut().ok_or(AmFailure::Refused)?.cover(header.address);
                    let old = header.fetches.then_some(room.as_mut_ptr());
                    accumulate.apply(memory, operands.as_ptr(), old, len);
                }
                (_, Verb::Atomic, .., 8) => atomics::<u64>(header, memory, operands, room)?,
                (_, Verb::Atomic, .., 4) => atomics::<u32>(header, memory, operands, room)?,
                (_, Verb::Copy, 1, false, _) => {
                    // Whoever sees these bytes is to see those of earlier requests too.
                    fence(Release);
                    put_bytes(memory, operands.as_ptr(), len);
                }
                (_, Verb::Copy, 0, true, _) => copy(room.as_mut_ptr(), memory, len),
                _ => return Err(AmFailure::Refused),
            }
        }
    }
    (requests.0.is_empty() && reply.is_empty()).then_some(()).ok_or(AmFailure::Refused)
}

/// # Safety
/// `memory` is valid for the header's length.
#[inline(always)]
unsafe fn atomics<W: Word>(header: RequestHeader, memory: *mut u8, data: &[u8], room: &mut [u8]) -> Outcome {
    let size = size_of::<W>();
    let atomic =
        Atomic::decode(header.code[0], |index| index).filter(|atomic| atomic.encode().1 == header.operands);
    let atomic =
        atomic.filter(|_| (header.address | header.len).is_multiple_of(size)).ok_or(AmFailure::Refused)?;
    for at in (0..header.len).step_by(size) {
        let operand = |index: usize| pod_read_unaligned::<W>(&data[index * header.len + at..][..size]);
        // SAFETY: the caller's promise, and the word is aligned.
        unsafe {
            match (atomic.map(operand), room.get_mut(at..at + size)) {
                (Atomic::Update(op, value), None) => W::update(memory.add(at), op, value),
                (atomic, Some(old)) => old.copy_from_slice(bytes_of(&W::fetch(memory.add(at), atomic))),
                (_, None) => return Err(AmFailure::Refused),
            }
        }
    }
    Ok(())
}

/// Has the decoder and the executor take any bytes, and checks that they stay within what is exposed.
///
/// Nine bytes make a word of requests. The first says how to bend the others, so that many name memory near the buffer.
#[cfg(any(test, fuzzing, clippy))]
pub fn fuzz(bytes: &[u8]) -> Outcome {
    use crate::datatype::{Named, Op};
    const GUARD: u64 = 0x5a5a_5a5a_5a5a_5a5a;
    let (mut memory, mut exposed) = ([GUARD; 24], Exposed::default());
    let (start, middle) = (memory.as_ptr().addr() as u64, Buffer::of_mut(&mut memory[4..20]));
    // SAFETY: the memory outlives the last use of the table.
    exposed.insert(unsafe { middle.detach() });
    let bend = |chunk: &[u8; 9]| {
        let [how, bytes @ ..] = *chunk;
        let (word, [flags, op, ty, index, len, at, ..]) = (u64::from_le_bytes(bytes), bytes);
        let (address, named) =
            (start + u64::from(at & 0xbc), |number: u8| number % (Named::ALL.len() as u8 + 1));
        let (op, index) = ((op % (Op::ALL.len() as u8 + 1)).wrapping_sub(1), named(index).wrapping_sub(1));
        let header = |ty, index| u64::from_le_bytes([flags & 0x3e, op, ty, index, len % 40, 0, 0, 0]);
        match how % 8 {
            0 => vec![word],
            1 => vec![address << 8 | u64::from(flags | 1), word],
            2 => vec![header(named(ty), index), address],
            3 => vec![header(4 << (ty & 1), 0), address],
            _ => vec![header(named(ty), u8::MAX), address],
        }
    };
    let (mut requests, mut outcome) = (Vec::new(), Ok(()));
    thread_local!(static CONTROL: Box<RmaControl> = RmaControl::boxed());
    // Each is also tried alone, with operands, since the first that is refused ends a batch.
    for words in bytes.as_chunks().0.iter().map(bend) {
        let padded = [&words[..], &[u64::MAX / 3; 16]].concat();
        let mut rest = Requests(bytemuck::cast_slice(&padded));
        let len = rest.next().map_or(words.len(), |_| padded.len() - rest.0.len() / 8);
        requests.extend(&padded[..len]);
        for batch in [&padded[..len], &requests].map(bytemuck::cast_slice) {
            let mut reply =
                vec![0; Requests(batch).map(|(header, _)| header.reply_bytes()).sum::<usize>().min(1 << 12)];
            outcome = CONTROL.with(|control| exposed.execute(Some(control), batch, &mut reply));
        }
    }
    assert!(memory[..4] == [GUARD; 4] && memory[20..] == [GUARD; 4]);
    outcome
}
