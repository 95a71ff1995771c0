//! How an origin cuts operations into records, and collects those for one target.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::record::{Header, Verb};
use super::timer::try_turn;
use crate::base::lock::{Lock, threaded};
use crate::datatype::{Buffer, Datatype};
use crate::osc::update::Update;
use crate::runtime;
use crate::runtime::engine;
use crate::shm::kernel_copy::CopyDirection;

/// The memory that a batch keeps between epochs.
const RESTING_BYTES: usize = 4096;

/// A record to be. Its data comes from one place in a buffer, and its answer goes to another.
pub struct Piece<'a> {
    pub header: Header,
    from: (&'a Buffer<'a>, usize),
    to: (&'a Buffer<'a>, usize),
}

impl<'a> Piece<'a> {
    /// Moves `len` packed bytes between a place in a buffer and an address of the target's.
    #[inline(always)]
    pub fn transfer(way: CopyDirection, place: (&'a Buffer<'a>, usize), address: usize, len: usize) -> Self {
        let verb = if way == CopyDirection::Write { Verb::Put } else { Verb::Get };
        Self { header: Header { address, len: len as u32, verb, code: [0; 3] }, from: place, to: place }
    }

    /// Visits those that update packed bytes `range` of an array at an address of the target's.
    #[inline(always)]
    pub fn of_update(
        update: &Update,
        (operands, result): (&'a Buffer<'a>, Option<&'a Buffer<'a>>),
        address: usize,
        ty: &Datatype,
        range: Range<usize>,
        mut visit: impl FnMut(Self),
    ) {
        let (verb, code) = (if result.is_some() { Verb::Fetch } else { Verb::Update }, update.code());
        let mut at = range.start;
        update.pieces(ty, address, at, range.len(), |offset, len| {
            let header = Header { address: address.wrapping_add_signed(offset), len: len as u32, verb, code };
            let (from, to) = ((operands, at * update.operands()), (result.unwrap_or(operands), at));
            visit(Self { header, from, to });
            at += len;
        });
    }
}

/// Bytes at `from` in what comes back that belong at `at` in a buffer.
pub struct Answer {
    to: Buffer<'static>,
    at: usize,
    pub from: usize,
    len: usize,
}

impl Answer {
    /// # Safety
    /// Its bytes are at `start`, and its buffer is still there.
    #[inline(always)]
    pub unsafe fn take(&self, start: *const u8) {
        // SAFETY: the caller's promise, and `Batch::add` checked the range.
        unsafe { self.to.unpack(self.at, start, self.len) }
    }
}

#[derive(Default)]
pub struct Batch {
    pub records: Vec<MaybeUninit<u8>>,
    pub answers: Vec<Answer>,
}

impl Batch {
    /// Adds a record of `size` bytes, whose answer will be at `answer_at` in what comes back.
    #[inline(always)]
    pub fn add(&mut self, piece: Piece<'_>, size: usize, answer_at: usize) {
        let Piece { header, from: (data, from), to: (to, at) } = piece;
        let (start, sent, answered) = (self.records.len(), header.sent(), header.answered());
        assert!(from + sent <= data.len() && (answered == 0 || at + answered <= to.len()));
        assert!(size_of::<Header>() + sent <= size);
        self.records.reserve(size);
        // SAFETY: there is room for the record, whose bytes need no value, and its data is within the buffer.
        unsafe {
            let record = self.records.as_mut_ptr().add(start).cast::<Header>();
            record.write_unaligned(header);
            if sent > 0 {
                data.pack(from, record.add(1).cast(), sent);
            }
            self.records.set_len(start + size);
        }
        if answered > 0 {
            // SAFETY: the origin's buffer stays until the operation is complete, which takes the answer.
            self.answers.push(Answer {
                to: unsafe { to.detach() }.clone(),
                at,
                from: answer_at,
                len: answered,
            });
        }
    }

    /// Whether it has more memory than it keeps between epochs.
    #[inline(always)]
    pub fn is_swollen(&self) -> bool {
        self.records.capacity() > RESTING_BYTES
    }

    pub fn rest(&mut self) {
        self.records.shrink_to(RESTING_BYTES);
        self.answers.shrink_to(RESTING_BYTES / size_of::<Answer>());
    }
}

/// Works under a lock whose holders may wait, and which the timer takes too.
#[inline(always)]
pub fn in_turn<T, R>(lock: &Lock<T>, work: impl FnOnce(&mut T) -> R) -> R {
    let take = || try_turn(lock);
    let result = work(&mut take().unwrap_or_else(|| runtime::wait_for(take)));
    pass_turn();
    result
}

/// Wakes the threads that wait in [`in_turn`].
#[inline(always)]
pub fn pass_turn() {
    if threaded() {
        engine().wakeup(engine().me()).wake();
    }
}
