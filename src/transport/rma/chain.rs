//! Queues operations on the symmetric memory of this node, grouped by target.
//!
//! The gain is that cache misses overlap: a target's line is prefetched when an operation is queued, and has arrived
//! when it is issued. Issuing a queue has the effect of running its operations in program order.

use super::bytes::{RawBytes, RawWord};
use super::symmetric::{AreaRange, area_start, wake_waiters};
use super::word::{Atomic, Word, WordOp, copy_bytes, copy_words};
use crate::base::copy::{LINE, copy, prefetch, prefetch_for_write};

/// So many operations are issued together. Their lines must still be in the first-level cache by then.
const CAPACITY: usize = 128;
/// How many words of a target are remembered, to combine updates.
const RECENT: usize = 256;

pub struct Chain {
    /// By area. It grows with those that are named.
    queues: Vec<Option<Box<AreaQueue>>>,
    /// The areas whose queues are not empty.
    targets: Vec<u32>,
    /// The operations since the last issue. Those that merged count too, so that none waits for long.
    count: usize,
}

// SAFETY: the pointers in it are those of `RawBytes<'static>`, whose makers vouch for their use from any thread.
unsafe impl Send for Chain {}

struct AreaQueue {
    /// Each with its offset in the area.
    entries: Vec<(usize, ChainedOp)>,
    /// The data of its puts, end to end.
    data: Vec<u8>,
    /// For each hash of a word's offset, the last update that had it. A stale one names some other entry.
    recent: [u8; RECENT],
    /// The entries from here on are updates, but for the first. No update moves up across any other operation.
    floor: usize,
}

const _: () = assert!(CAPACITY <= u8::MAX as usize + 1);

/// A word has `size` bytes. A `Put` takes the next bytes of the queue's data.
enum ChainedOp {
    Update { op: WordOp, size: u8, value: u64 },
    Put { len: usize },
    PutLent { from: *const u8, len: usize },
    Get { to: *mut u8, len: usize },
    Fetch { atomic: Atomic<u64>, size: u8, to: *mut u8 },
}

const fn word_size<W>() -> u8 {
    const { assert!(size_of::<W>() >= 4, "only words of 4 or 8 bytes are chained") };
    size_of::<W>() as u8
}

impl Chain {
    /// The longest put that is worth copying into the chain.
    pub const COPIED: usize = 256;
    /// The longest nonblocking transfer that is worth queueing. Longer ones overlap their own misses.
    pub const LENT: usize = 4096;

    pub const fn new() -> Self {
        Self { queues: Vec::new(), targets: Vec::new(), count: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn update<W: Word>(&mut self, target: AreaRange<W>, op: WordOp, value: W) {
        let (area, offset, _) = warm(target, prefetch_for_write);
        self.add(area, |queue| queue.update(offset, op, word_size::<W>(), value.into()));
    }

    /// Queues a put, and copies its data.
    #[inline(always)]
    pub fn put(&mut self, target: AreaRange<u8>, source: RawBytes<'_>) {
        let (area, offset, len) = warm(target, prefetch_for_write);
        let len = len.min(source.size());
        self.add(area, |queue| {
            queue.data.reserve(len);
            // SAFETY: the source has these bytes, and the room was just reserved.
            unsafe {
                copy(queue.data.as_mut_ptr().add(queue.data.len()), source.start(), len);
                queue.data.set_len(queue.data.len() + len);
            }
            match queue.entries.last_mut() {
                Some((start, ChainedOp::Put { len: last })) if *start + *last == offset => *last += len,
                _ => queue.push(offset, ChainedOp::Put { len }),
            }
        });
    }

    /// Queues a put that reads its data when it is issued.
    #[inline(always)]
    pub fn put_lent(&mut self, target: AreaRange<u8>, source: RawBytes<'static>) {
        let (area, offset, len) = warm(target, prefetch_for_write);
        let chained = ChainedOp::PutLent { from: source.start(), len: len.min(source.size()) };
        self.add(area, |queue| queue.push(offset, chained));
    }

    #[inline(always)]
    pub fn get(&mut self, target: AreaRange<u8>, dest: RawBytes<'static>) {
        let (area, offset, len) = warm(target, prefetch);
        let (to, len) = (dest.start(), len.min(dest.size()));
        self.add(area, |queue| match queue.entries.last_mut() {
            Some((start, ChainedOp::Get { to: first, len: last }))
                if *start + *last == offset && first.wrapping_add(*last) == to =>
            {
                *last += len
            }
            _ => queue.push(offset, ChainedOp::Get { to, len }),
        });
    }

    /// Queues an atomic, whose result goes to `old`.
    #[inline(always)]
    pub fn fetch<W: Word>(&mut self, target: AreaRange<W>, atomic: Atomic<W>, old: RawWord<W>) {
        let (area, offset, _) =
            warm(target, if matches!(atomic, Atomic::Load) { prefetch } else { prefetch_for_write });
        let chained =
            ChainedOp::Fetch { atomic: atomic.map(W::into), size: word_size::<W>(), to: old.bytes().start() };
        self.add(area, |queue| queue.push(offset, chained));
    }

    #[inline(always)]
    fn add(&mut self, area: u32, add: impl FnOnce(&mut AreaQueue)) {
        match self.queues.get_mut(area as usize) {
            Some(Some(queue)) if !queue.entries.is_empty() => add(queue),
            _ => add(self.begin(area)),
        }
        self.count += 1;
        if self.count == CAPACITY {
            self.issue();
        }
    }

    /// The queue for an area's first operation since the last issue.
    #[inline(never)]
    fn begin(&mut self, area: u32) -> &mut AreaQueue {
        self.targets.push(area);
        self.queues.resize_with(self.queues.len().max(area as usize + 1), || None);
        let new = || AreaQueue { entries: Vec::new(), data: Vec::new(), recent: [0; RECENT], floor: 0 };
        self.queues[area as usize].get_or_insert_with(|| Box::new(new()))
    }

    /// Runs all that is queued, and wakes each target at most once.
    #[inline(never)]
    pub fn issue(&mut self) {
        self.count = 0;
        for area in self.targets.drain(..) {
            // SAFETY: the area and each operation came from an `AreaRange`, and from bytes that may be kept.
            unsafe {
                self.queues[area as usize].iter_mut().for_each(|queue| queue.run(area_start(area)));
                wake_waiters((area, 0, usize::MAX));
            }
        }
    }
}

/// Starts to fetch the first lines of a target, and gives its parts.
#[inline(always)]
fn warm<W: Word>(target: AreaRange<W>, prefetch: fn(*const u8)) -> (u32, usize, usize) {
    let (at, parts @ (.., len)) = (target.address(), target.parts());
    (0..len.min(Chain::COPIED)).step_by(LINE).for_each(|offset| prefetch(at.wrapping_add(offset)));
    parts
}

impl AreaQueue {
    #[inline(always)]
    fn push(&mut self, offset: usize, chained: ChainedOp) {
        self.floor = self.entries.len();
        self.entries.push((offset, chained));
    }

    /// Joins the last update of the same word if that is of the same kind, and nothing else came since.
    #[inline(always)]
    fn update(&mut self, offset: usize, op: WordOp, size: u8, value: u64) {
        // Words that overlap have one hash, so the entry that it names is the last to touch this one.
        let recent = &mut self.recent[(offset >> 3 ^ offset >> 11) % RECENT];
        let last = self.entries.len().wrapping_sub(1);
        // Whether a stale one lies within the queue is a matter of chance, and so no matter for a branch.
        let index = usize::from(*recent).min(last);
        if let Some((_, chained)) = self.entries.get_mut(index).filter(|entry| entry.0 == offset)
            && let ChainedOp::Update { op: kind, size: bytes, value: earlier } = chained
            && (*kind, *bytes) == (op, size)
            && index >= self.floor
            // A word that is set may be a flag, which stays behind all that came before it.
            && (op != WordOp::Set || index == last)
        {
            *earlier = op.combine(*earlier, value);
            return;
        }
        *recent = self.entries.len() as u8;
        self.entries.push((offset, ChainedOp::Update { op, size, value }));
    }

    /// # Safety
    /// The operations are valid for the area that starts there.
    #[inline(always)]
    unsafe fn run(&mut self, area: *mut u8) {
        let mut data = self.data.as_ptr();
        for (offset, chained) in &self.entries {
            // SAFETY: the caller's promise. The puts use up exactly the data.
            unsafe {
                let at = area.add(*offset);
                match *chained {
                    ChainedOp::Update { op, size: 8, value } => u64::update(at, op, value),
                    ChainedOp::Update { op, value, .. } => u32::update(at, op, value as u32),
                    ChainedOp::Put { len } => {
                        copy_words(at, data, len);
                        data = data.add(len);
                    }
                    ChainedOp::PutLent { from, len } => copy_bytes(at, from, len),
                    ChainedOp::Get { to, len } => copy_bytes(to, at, len),
                    ChainedOp::Fetch { atomic, size: 8, to } => {
                        to.cast::<u64>().write_unaligned(u64::fetch(at, atomic))
                    }
                    ChainedOp::Fetch { atomic, to, .. } => {
                        to.cast::<u32>().write_unaligned(u32::fetch(at, atomic.map(|word| word as u32)));
                    }
                }
            }
        }
        self.entries.clear();
        self.data.clear();
        self.floor = 0;
    }
}
