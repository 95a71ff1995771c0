//! The operations that a session has queued for PEs of this node, grouped by target.
//!
//! The gain is that cache misses overlap: a target's line is prefetched when an operation is
//! queued, and has arrived when it is issued. Issuing a queue has the effect of running its operations in
//! program order, so no result depends on whether there was a session.

use super::address::LocalOffset;
use super::wait::wake_waiters;
use crate::base::copy::{LINE, copy, prefetch, prefetch_for_write};
use crate::transport::rma::{Atomic, Word, WordOp, copy_bytes, copy_words};

/// So many operations are issued together. Their lines must still be in the first-level cache by then.
const CAPACITY: usize = 128;
/// The longest put whose data is copied into the chain.
pub const COPIED: usize = 256;
/// The longest nonblocking transfer that waits in the chain. Longer ones overlap their own misses.
pub const LENT: usize = 4096;
/// How many words of a target are remembered, to combine updates.
const RECENT: usize = 256;

pub struct Chain {
    /// By local PE. It grows with the PEs that are named.
    queues: Vec<Option<Box<Queue>>>,
    /// The local PEs whose queues are not empty.
    targets: Vec<u32>,
    /// The operations since the last issue. Those that merged count too, so that none waits for long.
    count: usize,
}

// SAFETY: the pointers in it are buffers that the program has lent to the context, for any thread to use.
unsafe impl Send for Chain {}

/// The operations on one PE.
struct Queue {
    entries: Vec<QueuedOp>,
    /// The data of its puts, end to end.
    data: Vec<u8>,
    /// For each hash of a word's offset, the last update that had it. A stale one names some other entry.
    recent: [u8; RECENT],
    /// The entries from here on are updates, but for the first. No update moves up across any other step.
    floor: usize,
}

const _: () = assert!(CAPACITY <= u8::MAX as usize + 1);

struct QueuedOp {
    offset: usize,
    step: Step,
}

enum Step {
    /// On a word of so many bytes.
    Update {
        op: WordOp,
        size: u8,
        value: u64,
    },
    /// Of the next bytes of the queue's data.
    Put {
        len: usize,
    },
    PutLent {
        from: *const u8,
        len: usize,
    },
    Get {
        to: *mut u8,
        len: usize,
    },
    Fetch {
        atomic: Atomic<u64>,
        size: u8,
        to: *mut u8,
    },
}

/// For each of these, the target has room for the operation, and is aligned if that is on a word. Pointers
/// are valid, and those that are lent stay so until the chain is issued.
impl Chain {
    pub const fn new() -> Self {
        Self { queues: Vec::new(), targets: Vec::new(), count: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Queues an atomic update of a word of 4 or 8 bytes.
    #[inline(always)]
    pub unsafe fn update<W: Word>(&mut self, target: LocalOffset, op: WordOp, value: W) {
        prefetch_for_write(target.address());
        self.add(target.local_pe, |queue| {
            queue.update(target.offset, op, size_of::<W>() as u8, value.into())
        });
    }

    /// Queues a put of up to [`COPIED`] bytes, and copies them.
    #[inline(always)]
    pub unsafe fn put(&mut self, target: LocalOffset, from: *const u8, len: usize) {
        warm(target, len, prefetch_for_write);
        self.add(target.local_pe, |queue| {
            queue.data.reserve(len);
            // SAFETY: the caller's promise, and the room was just reserved.
            unsafe {
                copy(queue.data.as_mut_ptr().add(queue.data.len()), from, len);
                queue.data.set_len(queue.data.len() + len);
            }
            match queue.entries.last_mut() {
                Some(QueuedOp { offset, step: Step::Put { len: last } })
                    if *offset + *last == target.offset =>
                {
                    *last += len
                }
                _ => queue.push(target.offset, Step::Put { len }),
            }
        });
    }

    /// Queues a put from lent bytes.
    pub unsafe fn put_lent(&mut self, target: LocalOffset, from: *const u8, len: usize) {
        warm(target, len, prefetch_for_write);
        self.add(target.local_pe, |queue| queue.push(target.offset, Step::PutLent { from, len }));
    }

    /// Queues a get into lent bytes.
    pub unsafe fn get(&mut self, target: LocalOffset, to: *mut u8, len: usize) {
        warm(target, len, prefetch);
        self.add(target.local_pe, |queue| match queue.entries.last_mut() {
            Some(QueuedOp { offset, step: Step::Get { to: first, len: last } })
                if *offset + *last == target.offset && first.wrapping_add(*last) == to =>
            {
                *last += len
            }
            _ => queue.push(target.offset, Step::Get { to, len }),
        });
    }

    /// Queues an atomic on a word of 4 or 8 bytes, whose result goes to a lent word.
    pub unsafe fn fetch<W: Word>(&mut self, target: LocalOffset, atomic: Atomic<W>, to: *mut u8) {
        warm(target, 1, if matches!(atomic, Atomic::Load) { prefetch } else { prefetch_for_write });
        let step = Step::Fetch { atomic: atomic.map(W::into), size: size_of::<W>() as u8, to };
        self.add(target.local_pe, |queue| queue.push(target.offset, step));
    }

    #[inline(always)]
    fn add(&mut self, local_pe: u32, add: impl FnOnce(&mut Queue)) {
        match self.queues.get_mut(local_pe as usize) {
            Some(Some(queue)) if !queue.entries.is_empty() => add(queue),
            _ => add(self.begin(local_pe)),
        }
        self.count += 1;
        if self.count == CAPACITY {
            self.issue();
        }
    }

    /// The queue for a PE's first operation of this batch.
    #[inline(never)]
    fn begin(&mut self, local_pe: u32) -> &mut Queue {
        self.targets.push(local_pe);
        if self.queues.len() <= local_pe as usize {
            self.queues.resize_with(local_pe as usize + 1, || None);
        }
        let new = || Box::new(Queue { entries: Vec::new(), data: Vec::new(), recent: [0; RECENT], floor: 0 });
        self.queues[local_pe as usize].get_or_insert_with(new)
    }

    /// Runs all that is queued, and wakes each target at most once.
    #[inline(never)]
    pub fn issue(&mut self) {
        self.count = 0;
        for local_pe in self.targets.drain(..) {
            let area = LocalOffset { local_pe, offset: 0 };
            // SAFETY: those who queued the operations vouched for them.
            unsafe {
                if let Some(queue) = &mut self.queues[local_pe as usize] {
                    queue.run(area.address());
                }
                wake_waiters(area, usize::MAX);
            }
        }
    }
}

/// Starts to fetch the first lines of a transfer.
#[inline(always)]
fn warm(target: LocalOffset, len: usize, prefetch: fn(*const u8)) {
    let at = target.address();
    (0..len.min(COPIED)).step_by(LINE).for_each(|offset| prefetch(at.wrapping_add(offset)));
}

impl Queue {
    #[inline(always)]
    fn push(&mut self, offset: usize, step: Step) {
        self.floor = self.entries.len();
        self.entries.push(QueuedOp { offset, step });
    }

    /// Joins the last update of the same word if that is of the same kind, and nothing else came since.
    #[inline(always)]
    fn update(&mut self, offset: usize, op: WordOp, size: u8, value: u64) {
        // Words that overlap have one hash, so the entry that it names is the last to touch this one.
        let recent = &mut self.recent[(offset >> 3 ^ offset >> 11) % RECENT];
        let last = self.entries.len().wrapping_sub(1);
        // Whether a stale one lies within the queue is a matter of chance, and so no matter for a branch.
        let index = usize::from(*recent).min(last);
        if let Some(entry) = self.entries.get_mut(index).filter(|entry| entry.offset == offset)
            && let Step::Update { op: kind, size: bytes, value: earlier } = &mut entry.step
            && (*kind, *bytes) == (op, size)
            && index >= self.floor
            // A word that is set may be a flag, which stays behind all that came before it.
            && (op != WordOp::Set || index == last)
        {
            *earlier = op.combine(*earlier, value);
            return;
        }
        *recent = self.entries.len() as u8;
        self.entries.push(QueuedOp { offset, step: Step::Update { op, size, value } });
    }

    /// Runs the operations on the area of their PE.
    #[inline(always)]
    unsafe fn run(&mut self, area: *mut u8) {
        let mut data = self.data.as_ptr();
        for QueuedOp { offset, step } in &self.entries {
            // SAFETY: the caller's promise. The puts use up exactly the data.
            unsafe {
                let at = area.add(*offset);
                match *step {
                    Step::Update { op, size: 8, value } => u64::update(at, op, value),
                    Step::Update { op, value, .. } => u32::update(at, op, value as u32),
                    Step::Put { len } => {
                        copy_words(at, data, len);
                        data = data.add(len);
                    }
                    Step::PutLent { from, len } => copy_bytes(at, from, len),
                    Step::Get { to, len } => copy_bytes(to, at, len),
                    Step::Fetch { atomic, size: 8, to } => {
                        to.cast::<u64>().write_unaligned(u64::fetch(at, atomic))
                    }
                    Step::Fetch { atomic, to, .. } => {
                        to.cast::<u32>().write_unaligned(u32::fetch(at, atomic.map(u32::narrow)));
                    }
                }
            }
        }
        self.entries.clear();
        self.data.clear();
        self.floor = 0;
    }
}
