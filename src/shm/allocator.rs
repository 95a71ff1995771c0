//! The allocator of a [`MemoryFile`]'s ranges, which all processes that have the memory share.
//!
//! It is first fit in the order of offsets, so the file stays about as long as what is in use. Free ranges hold
//! zeroes and no pages. They are listed in a sorted table, which is itself a range. Free neighbors are joined, so
//! a range in use follows each entry, and a table with room for all ranges in use never overflows.

use std::cell::UnsafeCell;
use std::ops::Range;

use super::{FileExtent, MemoryFile, Segment, Shared, SpinGuard, SpinLock, page_size};
use crate::base::Result;

/// The start and the end of a free range.
type Gap = [u64; 2];

/// What the processes share. All zeroes is a memory of which nothing is taken.
#[repr(C)]
pub struct FreeList {
    lock: SpinLock,
    state: UnsafeCell<FreeListState>,
}

// SAFETY: a spin lock, and integers that it guards.
unsafe impl Shared for FreeList {}

#[repr(C)]
struct FreeListState {
    /// All from here on is free, and has no entry.
    top: u64,
    /// The file is at least so long.
    length: u64,
    /// The bytes in use, and the number of their ranges.
    used: u64,
    taken: usize,
    table: FileExtent,
    entries: usize,
    /// No entry is longer.
    longest: u64,
}

/// One process's access to [`FreeList`].
pub struct Allocator {
    /// Where the first range starts.
    floor: u64,
    /// The table as it was last mapped. The lock guards this too.
    table: UnsafeCell<Option<Segment>>,
}

// SAFETY: the cell is used only under the one lock of the free list.
unsafe impl Sync for Allocator {}

impl Allocator {
    pub fn new(floor: u64) -> Self {
        Self { floor, table: None.into() }
    }

    /// # Safety
    /// `memory` is always the same, and `ranges` are always those that all its users share.
    pub unsafe fn lock<'a>(&'a self, memory: &'a MemoryFile, ranges: &'a FreeList) -> LockedAllocator<'a> {
        let _held = ranges.lock.lock();
        // SAFETY: the lock is held for as long as these are.
        let (state, mapped) = unsafe { (&mut *ranges.state.get(), &mut *self.table.get()) };
        state.top = state.top.max(self.floor);
        LockedAllocator { memory, state, mapped, _held }
    }
}

/// The allocator, while all others are kept out.
pub struct LockedAllocator<'a> {
    memory: &'a MemoryFile,
    state: &'a mut FreeListState,
    mapped: &'a mut Option<Segment>,
    _held: SpinGuard<'a>,
}

impl LockedAllocator<'_> {
    /// The bytes that are taken.
    pub fn used(&self) -> u64 {
        self.state.used
    }

    /// Takes the pages for so many bytes, and at least one, at a multiple of `alignment` in the file.
    pub fn allocate(&mut self, bytes: usize, alignment: usize) -> Result<FileExtent> {
        // Besides this range, those on its two sides, or the table that replaces this one.
        if self.state.taken + 4 > self.state.table.len / size_of::<Gap>() {
            self.grow_table()?;
        }
        let room = self.fit(bytes.max(1) + alignment.saturating_sub(page_size()))?;
        let extent = FileExtent::new(room.offset.next_multiple_of(alignment as u64), bytes.max(1));
        for (offset, end) in [(extent.end(), room.end()), (room.offset, extent.offset)] {
            if offset < end {
                self.state.taken += 1;
                // SAFETY: it now counts as a range of its own, and was never written.
                unsafe { self.free(FileExtent { offset, len: (end - offset) as usize }) };
            }
        }
        Ok(extent)
    }

    /// Takes a range back. It is lost to the job only if this process cannot map the table.
    ///
    /// # Safety
    /// It came from [`Self::allocate`], holds zeroes, and is not written again.
    pub unsafe fn free(&mut self, extent: FileExtent) {
        let (entries, top) = (self.state.entries, self.state.top);
        let Ok(table) = self.table() else { return };
        let [mut start, mut end] = [extent.offset, extent.end()];
        let at = table[..entries].partition_point(|gap| gap[1] <= start);
        let next = table[at..entries].first().copied();
        assert!(end <= next.map_or(top, |gap| gap[0]), "a range of shared memory is freed twice");
        let mut joined = at..at;
        if at > 0 && table[at - 1][1] == start {
            (joined.start, start) = (at - 1, table[at - 1][0]);
        }
        if let Some([_, until]) = next.filter(|gap| gap[0] == end) {
            (joined.end, end) = (at + 1, until);
        }
        self.state.entries = replace(table, entries, joined, (end < top).then_some([start, end]));
        if end < top {
            self.state.longest = self.state.longest.max(end - start);
        } else {
            self.state.top = start;
        }
        self.state.used -= extent.len as u64;
        self.state.taken -= 1;
    }

    fn fit(&mut self, bytes: usize) -> Result<FileExtent> {
        let mut extent = FileExtent::new(self.state.top, bytes.max(1));
        match self.reuse(extent.len as u64)? {
            Some(offset) => extent.offset = offset,
            None => {
                if extent.end() > self.state.length {
                    self.state.length = self.memory.grow(extent)?;
                }
                self.state.top = extent.end();
            }
        }
        self.state.used += extent.len as u64;
        self.state.taken += 1;
        Ok(extent)
    }

    /// Cuts so many bytes from the first entry that has them.
    fn reuse(&mut self, len: u64) -> Result<Option<u64>> {
        let entries = self.state.entries;
        if entries == 0 || len > self.state.longest {
            return Ok(None);
        }
        let table = self.table()?;
        let Some(at) = table[..entries].iter().position(|[start, end]| end - start >= len) else {
            self.state.longest = len - 1;
            return Ok(None);
        };
        let [start, end] = table[at];
        let rest = (start + len < end).then_some([start + len, end]);
        self.state.entries = replace(table, entries, at..at + 1, rest);
        Ok(Some(start))
    }

    #[cold]
    fn grow_table(&mut self) -> Result<()> {
        let old = self.state.table;
        let new = self.fit((4 * old.len).max(page_size()))?;
        let entries = self.state.entries;
        if entries > 0 {
            // SAFETY: the range is new, and nothing was written to it.
            let larger = self.memory.map(new).inspect_err(|_| unsafe { self.free(new) })?;
            let gaps = &self.table()?[..entries];
            // SAFETY: the new table is the larger one, and nobody else knows of it.
            unsafe { larger.start().cast::<Gap>().copy_from_nonoverlapping(gaps.as_ptr(), entries) };
            *self.mapped = Some(larger);
        }
        self.state.table = new;
        if old.len > 0 && self.memory.punch(old) {
            // SAFETY: all processes look where the table is before they use it.
            unsafe { self.free(old) };
        }
        Ok(())
    }

    /// All of the table, of which the first `entries` count.
    fn table(&mut self) -> Result<&mut [Gap]> {
        let extent = self.state.table;
        let segment = match self.mapped.take().filter(|segment| segment.extent() == extent) {
            Some(segment) => segment,
            None => self.memory.map(extent)?,
        };
        let start = self.mapped.insert(segment).start();
        // SAFETY: the pages stay mapped while `self` is borrowed, hold integers, and are used only under the lock.
        Ok(unsafe { std::slice::from_raw_parts_mut(start.cast(), extent.len / size_of::<Gap>()) })
    }
}

/// Replaces some of a table's first `entries` by one or none, and gives their new number.
fn replace(table: &mut [Gap], entries: usize, old: Range<usize>, new: Option<Gap>) -> usize {
    let after = old.start + usize::from(new.is_some());
    if after != old.end {
        table.copy_within(old.end..entries, after);
    }
    table[old.start..after].copy_from_slice(new.as_slice());
    after + entries - old.end
}
