//! Carries out a batch in its target's place, with the kernel's copy.
//!
//! Neighboring requests of one kind share their system calls.

use std::mem::MaybeUninit;
use std::ops::Range;

use libc::iovec;

use super::accumulate::{Decoder, WIDEST};
use super::batch::{Batch, Transfer};
use super::control::{GRANULE, RmaControl};
use super::request::{Outcome, RequestHeader, Requests, Verb};
use crate::base::counters::{Counter, count};
use crate::shm::kernel_copy::{CopyDirection, MOST_RANGES, range};
use crate::transport::completion::AmFailure;

/// The kernel copies less than 2 GiB in one call.
const LONGEST_CALL: usize = 1 << 30;

/// Neighboring requests of one kind.
type RequestRun<'a> = std::iter::Take<Requests<'a>>;

/// The memory of another process.
pub trait PrivateMemory {
    /// Copies between two lists of ranges, and gives the bytes that were copied.
    ///
    /// # Safety
    /// The ranges `here` may be used for that, and a write is within [`Self::writing`].
    unsafe fn copy(&self, direction: CopyDirection, here: &[iovec], there: &[iovec]) -> usize;

    /// Runs `write` while the process replaces no pages.
    fn writing<T>(&self, write: impl FnOnce() -> T) -> T;
}

/// The ranges on both sides of a copy. Neighbors merge.
#[derive(Default)]
struct Ranges {
    sides: [Vec<iovec>; 2],
    bytes: usize,
}

impl Ranges {
    fn push(&mut self, here: usize, there: usize, len: usize) {
        self.bytes += len;
        for (side, address) in self.sides.iter_mut().zip([here, there]) {
            match side.last_mut() {
                Some(last) if last.iov_base.addr() + last.iov_len == address => last.iov_len += len,
                _ => side.push(range(address, len)),
            }
        }
    }
}

/// Copies one run of a contiguous buffer, and says whether it could.
pub fn copy_run(memory: &impl PrivateMemory, transfer: Transfer, run: Range<usize>, address: usize) -> bool {
    let buffer = transfer.buffer().slice(run.start, run.len());
    let Some(start) = buffer.as_contiguous() else { return false };
    count(Counter::KernelCopies);
    let part = |direction, at: usize| {
        let len = LONGEST_CALL.min(run.len() - at);
        let [here, there] = [start.expose_provenance(), address].map(|start| [range(start + at, len)]);
        // SAFETY: the range is within the buffer, whose maker vouches for this use of it.
        unsafe { memory.copy(direction, &here, &there) == len }
    };
    let copy = |direction| (0..run.len()).step_by(LONGEST_CALL).all(|at| part(direction, at));
    match transfer {
        Transfer::Put(_) => memory.writing(|| copy(CopyDirection::Write)),
        Transfer::Get(_) => copy(CopyDirection::Read),
    }
}

/// Carries out requests, and takes them out of the batch. It stops where the kernel refuses.
pub fn execute(memory: &impl PrivateMemory, control: &RmaControl, batch: &mut Batch) -> Outcome {
    count(Counter::KernelCopies);
    let kind = |header: RequestHeader| match header.verb {
        Verb::Copy => (Verb::Copy, usize::from(header.fetches)),
        verb => (verb, header.address / GRANULE),
    };
    let (mut reply, mut replied) = (vec![0; batch.reply_len], 0);
    let mut requests = Requests(batch.requests());
    while let Some((first, _)) = requests.clone().next() {
        // An accumulate may write two ranges.
        let alike = requests.clone().take_while(|&(next, _)| kind(next) == kind(first)).take(MOST_RANGES / 2);
        let (members, len) = alike.fold((0, 0), |(n, len), (it, _)| (n + 1, len + it.reply_bytes()));
        let group = requests.clone().take(members);
        let room = &mut reply[replied..replied + len];
        let is_done = match first.verb {
            Verb::Copy if first.fetches => copy_group(memory, CopyDirection::Read, group, room),
            Verb::Copy => memory.writing(|| copy_group(memory, CopyDirection::Write, group, room)),
            Verb::Accumulate => memory.writing(|| accumulate_group(memory, control, group, room))?,
            // Only a thread of the target's can run the processor's atomics.
            Verb::Atomic => false,
        };
        if !is_done {
            break;
        }
        requests.nth(members - 1);
        replied += len;
    }
    batch.complete_front(batch.requests().len() - requests.0.len(), &reply[..replied]);
    Ok(())
}

/// Puts or gets. What is done of a group that fails does no harm when it is done again.
fn copy_group(
    memory: &impl PrivateMemory,
    way: CopyDirection,
    group: RequestRun,
    mut reply: &mut [u8],
) -> bool {
    let mut ranges = Ranges::default();
    for (header, operands) in group {
        let room = reply.split_off_mut(..header.reply_bytes()).expect("the reply has room");
        let here = if header.fetches { room.as_mut_ptr().cast_const() } else { operands.as_ptr() };
        ranges.push(here.expose_provenance(), header.address, header.len);
    }
    let [here, there] = &ranges.sides;
    // SAFETY: a put reads its operands, and a get writes its part of the reply, in which its ranges are one.
    unsafe {
        way == CopyDirection::Read && here.len() == 1 && read_with_gaps(memory, here[0], there)
            || memory.copy(way, here, there) == ranges.bytes
    }
}

/// Reads ranges that lie close together as one, since the kernel pins a page for each. Says whether it has.
///
/// # Safety
/// `here` may be written, and has as many bytes as those ranges.
unsafe fn read_with_gaps(memory: &impl PrivateMemory, here: iovec, there: &[iovec]) -> bool {
    /// Pinning a page takes as long as copying so many bytes.
    const PIN_AS_BYTES: usize = 2048;
    let low = there.iter().map(|it| it.iov_base.addr()).min().unwrap_or(0);
    let span = there.iter().map(|it| it.iov_base.addr() + it.iov_len - low).max().unwrap_or(0);
    if there.len() < 3 || span > here.iov_len + there.len() * PIN_AS_BYTES {
        return false;
    }
    let (mut stage, mut to) = (Vec::<u8>::with_capacity(span), here.iov_base.cast::<u8>());
    let whole = range(stage.as_mut_ptr().expose_provenance(), span);
    // SAFETY: the stage has room for the span, and each range lies within that.
    unsafe {
        let is_read = memory.copy(CopyDirection::Read, &[whole], &[range(low, span)]) == span;
        for part in there.iter().filter(|_| is_read) {
            to.copy_from_nonoverlapping(stage.as_ptr().add(part.iov_base.addr() - low), part.iov_len);
            to = to.add(part.iov_len);
        }
        is_read
    }
}

/// Under the group's lock: reads all that it spans, updates that copy, and writes back what changed. If only part of
/// that is written, it cannot be done again, and fails.
fn accumulate_group(
    memory: &impl PrivateMemory,
    control: &RmaControl,
    group: RequestRun,
    mut reply: &mut [u8],
) -> Outcome<bool> {
    let (mut decoder, mut ranges, mut low, mut high) = (Decoder::default(), Ranges::default(), usize::MAX, 0);
    for (header, _) in group.clone() {
        let span = decoder.decode(header)?.span(header.len);
        (low, high) = (low.min(header.address), high.max(header.address + span));
    }
    assert!(high - low <= GRANULE + WIDEST);
    let mut stage = MaybeUninit::<[u8; GRANULE + WIDEST]>::uninit();
    let (stage, _held) = (stage.as_mut_ptr().cast::<u8>(), control.lock(low));
    let [here, there] = [stage.expose_provenance(), low].map(|start| [range(start, high - low)]);
    // SAFETY: the stage has room.
    if unsafe { memory.copy(CopyDirection::Read, &here, &there) } < high - low {
        return Ok(false);
    }
    let mut last = (0, 0);
    for (header, operands) in group {
        let (accumulate, piece) = (decoder.decode(header)?, stage.wrapping_add(header.address - low));
        let room = reply.split_off_mut(..header.reply_bytes()).expect("the reply has room");
        let old = header.fetches.then_some(room.as_mut_ptr());
        // SAFETY: the piece lies within the stage, and the decoder has checked the request.
        unsafe { accumulate.apply(piece, operands.as_ptr(), old, header.len) };
        let extents = accumulate.extents(header.len).into_iter();
        for (at, len) in extents.filter(|&(_, len)| header.operands > 0 && len > 0) {
            if std::mem::replace(&mut last, (header.address + at, len)) != (header.address + at, len) {
                ranges.push(piece.expose_provenance() + at, header.address + at, len);
            }
        }
    }
    // SAFETY: the ranges here are within the stage.
    let write = || unsafe { memory.copy(CopyDirection::Write, &ranges.sides[0], &ranges.sides[1]) };
    match if ranges.bytes == 0 { 0 } else { write() } {
        written if written == ranges.bytes => Ok(true),
        0 => Ok(false),
        _ => Err(AmFailure::Refused),
    }
}
