//! What lies where in a board's segment, and the job-wide pool that bounds the number of boards.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::protocol::{PostLocation, SyncWords};
use crate::base::Result;
use crate::job::tuning::FRAGMENTS;
use crate::job::{JobMemory, Membership};
use crate::shm::{Field, FileExtent, LINE_PAIR, LayoutBuilder, Padded, Segment, Shared, page_size};

/// The slots of an outbox.
pub const SLOTS: usize = 64;
/// The banks of an outbox.
pub const BANKS: usize = 8;
/// The traded banks that each member of a pair starts with.
pub const TRADED: usize = 16;
/// The most bytes of one post.
pub const CAPACITY: usize = *FRAGMENTS.end();
/// The most bytes that travel in a slot.
pub const INLINE: usize = LINE_PAIR - 24;

/// A post's header and short data: two cache lines, of which up to 40 bytes of data need only the first.
#[repr(C, align(128))]
pub struct PostSlot {
    stamp: AtomicU64,
    /// The words of a `CallHeader`, with the post's [`PostLocation`] in their spare byte. Written before the stamp.
    pub header: UnsafeCell<[u64; 2]>,
    pub data: UnsafeCell<[u8; INLINE]>,
}

/// The extra lines keep short posts in successive banks out of each other's cache sets.
#[repr(C, align(128))]
pub struct Bank(UnsafeCell<[u8; CAPACITY + 9 * LINE_PAIR]>);

/// All that one member writes, on pages of its own.
#[repr(C, align(4096))]
pub struct Outbox {
    pub slots: [PostSlot; SLOTS],
    /// Written in every round, and read only by a member that runs out of room.
    left: Padded<AtomicU64>,
    /// Written while the member waits, and read only while it sleeps.
    pub wait_reason: Padded<AtomicU64>,
    /// The member gave up the operation that ends before this stamp. Read by all that wait for it.
    pub abandoned: Padded<AtomicU64>,
    /// The CPU on which it last waited, where ranks share CPUs. It seldom changes.
    pub cpu: Padded<AtomicU32>,
    banks: [Bank; BANKS],
}

// SAFETY: bytes in a cell.
unsafe impl Shared for Bank {}
// SAFETY: only atomics and integers in cells.
unsafe impl Shared for Outbox {}

const _: () = assert!(size_of::<PostSlot>() == LINE_PAIR && size_of::<Bank>().is_multiple_of(LINE_PAIR));

#[derive(Clone, Copy)]
struct BoardLayout {
    outboxes: Field<Outbox>,
    traded: Field<Bank>,
    /// How many members have dropped the board.
    gone: Field<Padded<AtomicU32>>,
    bytes: usize,
}

impl BoardLayout {
    fn of(members: usize) -> Self {
        let mut layout = LayoutBuilder::default();
        let outboxes = layout.array(members);
        let traded = layout.array(if members == 2 { 2 * TRADED } else { 0 });
        let gone = layout.array(1);
        Self { outboxes, traded, gone, bytes: layout.size() }
    }
}

/// One member's mapping of a board. The last to be dropped returns the board to the pool.
pub struct BoardMemory {
    segment: Segment,
    fields: BoardLayout,
    /// They lie in `segment`. Looking them up there each time would be a fifth of a short collective.
    outboxes: NonNull<[Outbox]>,
    /// That of its creator's job.
    job: &'static JobMemory,
    me: usize,
}

// SAFETY: `outboxes` gives no more than the segment would.
unsafe impl Send for BoardMemory {}
// SAFETY: as above.
unsafe impl Sync for BoardMemory {}

impl BoardMemory {
    /// The leader takes a new board from the pool, unless the pool or the memory is exhausted.
    pub fn create(job: &'static Membership, members: usize) -> Option<Self> {
        let (in_use, fields) = (&job.memory.state().banks, BoardLayout::of(members));
        let banks = job.settings.current().banks;
        in_use.fetch_update(Relaxed, Relaxed, |n| ((n as usize) < banks).then(|| n + 1)).ok()?;
        let segment = job.memory.allocate(fields.bytes).inspect_err(|_| _ = in_use.fetch_sub(1, Relaxed));
        Some(Self::new(segment.ok()?, fields, &job.memory, 0))
    }

    /// Maps the board that another member created at this [`Self::offset`].
    ///
    /// # Safety
    /// The leader has created it for so many members, and no other opens it as `me`.
    pub unsafe fn open(job: &'static JobMemory, offset: u64, me: usize, members: usize) -> Result<Self> {
        let fields = BoardLayout::of(members);
        Ok(Self::new(job.memory().map(FileExtent::new(offset, fields.bytes))?, fields, job, me))
    }

    fn new(segment: Segment, fields: BoardLayout, job: &'static JobMemory, me: usize) -> Self {
        let outboxes = segment.get(fields.outboxes);
        // Faults in this member's slots, so that they lie in its memory and not in that of their first reader.
        outboxes[me].slots.iter().for_each(|slot| slot.stamp.store(0, Relaxed));
        outboxes[me].left.store(0, Relaxed);
        Self { outboxes: outboxes.into(), segment, fields, job, me }
    }

    /// The index of the member whose mapping this is.
    pub fn me(&self) -> usize {
        self.me
    }

    /// Where it lies in the job's memory.
    pub fn offset(&self) -> u64 {
        self.segment.extent().offset
    }

    #[inline(always)]
    pub fn outboxes(&self) -> &[Outbox] {
        // SAFETY: a segment's memory does not move with it.
        unsafe { self.outboxes.as_ref() }
    }

    /// The data of a post, and the most bytes that it can have.
    #[inline(always)]
    pub fn data(&self, member: usize, slot: usize, location: PostLocation) -> (*mut u8, usize) {
        let outbox = &self.outboxes()[member];
        match location {
            PostLocation::Inline => (outbox.slots[slot].data.get().cast(), INLINE),
            PostLocation::Own(bank) => (outbox.banks[bank as usize].0.get().cast(), CAPACITY),
            PostLocation::Traded(bank) => {
                (self.segment.get(self.fields.traded)[bank as usize].0.get().cast(), CAPACITY)
            }
        }
    }

    /// Gives back the whole pages within `count` banks from `first` on. Their contents are lost.
    ///
    /// # Safety
    /// There are so many, and no member uses them.
    pub unsafe fn punch(&self, member: usize, first: PostLocation, count: usize) {
        let start = self.data(member, 0, first).0.addr() - self.segment.start().addr();
        let end = (start + count * size_of::<Bank>()) / page_size() * page_size();
        let start = start.next_multiple_of(page_size());
        if start < end {
            self.job.memory().punch(FileExtent::new(self.offset() + start as u64, end - start));
        }
    }
}

impl SyncWords for BoardMemory {
    #[inline(always)]
    fn stamp(&self, member: usize, slot: usize) -> &AtomicU64 {
        &self.outboxes()[member].slots[slot].stamp
    }

    #[inline(always)]
    fn left(&self, member: usize) -> &AtomicU64 {
        &self.outboxes()[member].left
    }
}

impl Drop for BoardMemory {
    fn drop(&mut self) {
        let gone = self.segment.get(self.fields.gone)[0].fetch_add(1, AcqRel) + 1;
        if gone as usize == self.outboxes().len() {
            // SAFETY: each member counts itself once, as the last thing that it does there.
            unsafe { self.job.free(self.segment.extent()) };
            self.job.state().banks.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::base::copy::LINE;

    #[test]
    fn a_short_post_is_one_cache_line() {
        assert_eq!(offset_of!(PostSlot, stamp), 0);
        assert_eq!(offset_of!(PostSlot, data) + 40, LINE);
    }

    #[test]
    fn every_part_of_an_outbox_has_cache_lines_of_its_own() {
        let starts = [
            offset_of!(Outbox, slots),
            offset_of!(Outbox, left),
            offset_of!(Outbox, wait_reason),
            offset_of!(Outbox, abandoned),
            offset_of!(Outbox, cpu),
            offset_of!(Outbox, banks),
        ];
        assert!(starts.iter().all(|start| start.is_multiple_of(LINE_PAIR)), "{starts:?}");
        assert!(starts.is_sorted_by(|a, b| a + LINE_PAIR <= *b), "{starts:?}");
        assert!(size_of::<Outbox>().is_multiple_of(4096));
    }
}
