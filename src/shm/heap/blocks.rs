//! This rank's allocator of shared memory.
//!
//! Small blocks come from pools, one size to a pool, with no system call. A large block is a segment of its
//! own. The pages of a freed segment go back to the system, unless it is [kept](super::freed). So do those of every empty
//! pool but one for each size. All bookkeeping is private, so a stray store into a window cannot corrupt it.
//!
//! The program's blocks and the library's lie in different segments, since a forked child gets a [copy](fork) of the
//! former. The child never uses this allocator: its own blocks come from `malloc`. It shares the library's blocks, so
//! one that is dropped is not freed while a child that any rank forked during its life is living.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bytemuck::Zeroable;

use super::address::{Mapped, SharedAddress};
use super::freed::FreedBlocks;
use crate::base::Result;
use crate::base::counters::{Counter, count};
use crate::base::error::{ensure, error};
use crate::base::lock::lock;
use crate::shm::children::Forks;
use crate::shm::pages::Pages;
use crate::shm::{FileExtent, LINE_PAIR, Segment, fork, page_size};

const FEWEST_BLOCKS: usize = 4;
const LARGEST_POOLED: usize = 256 << 10;
const SMALLEST_POOL: usize = 256 << 10;
/// A page fault takes about as long as zeroing so many pages.
const SPARSE: usize = 16;

/// A segment, and the room that it takes within the limits on memory.
pub type NewSegment = (Segment, Box<dyn Send>);

/// Where a heap gets its segments.
///
/// # Safety
/// Each segment is a range of the file of [`Self::forks`] that holds zeroes, and that nobody else has.
pub unsafe trait SegmentSource: Sync {
    fn forks(&self) -> Forks<'_>;

    /// With `commits` the segment's pages count against this process's limits, until the second value is dropped.
    fn allocate(&'static self, bytes: usize, alignment: usize, commits: bool) -> Result<NewSegment>;

    /// The bytes of freed blocks that the heap may keep.
    fn room_for_freed(&self) -> usize;

    /// # Safety
    /// The range is that of a segment from [`Self::allocate`], which nobody uses any more.
    unsafe fn free(&self, extent: FileExtent);
}

#[derive(Clone, Copy, PartialEq)]
enum BlockOwner {
    Library,
    Program,
}

/// A pool's block size, with its owner in the lowest bit. One word is compared faster than two.
type SizeClass = usize;

impl BlockOwner {
    fn class(self, block_size: usize) -> SizeClass {
        block_size | self as usize
    }
}

/// A segment, cut into equal blocks: a pool, or one large block.
struct Arena {
    segment: Arc<Segment>,
    block_size: usize,
    is_pool: bool,
    owner: BlockOwner,
    /// For each block that has ever been handed out, whether it is now.
    taken: Vec<bool>,
    /// Those of them that are free again.
    free: Vec<usize>,
    commits: bool,
    _commitment: Box<dyn Send>,
}

impl Arena {
    fn is_full(&self) -> bool {
        self.free.is_empty() && self.taken.len() * self.block_size == self.segment.extent().len
    }

    fn is_empty(&self) -> bool {
        self.free.len() == self.taken.len()
    }
}

struct Arenas {
    source: &'static dyn SegmentSource,
    by_address: BTreeMap<usize, Arena>,
    /// The class and address of each pool that is not full.
    not_full: BTreeSet<(SizeClass, usize)>,
    /// The address of the empty pool that is kept for a class. It may have been used since.
    spare: BTreeMap<SizeClass, usize>,
    freed: FreedBlocks<Arena>,
    /// The blocks that wait for children to go, by the first fork of their lives and the first after.
    inherited: BTreeMap<(u64, u64), Vec<usize>>,
}

impl Arenas {
    /// Frees a block of the library's, at once or when no child can reach it any more.
    fn retire(&mut self, address: usize, first_fork: u64) {
        let next_fork = self.source.forks().next();
        if next_fork == first_fork {
            self.free(address, BlockOwner::Library);
        } else {
            self.inherited.entry((first_fork, next_fork)).or_default().push(address);
        }
        self.reclaim();
    }

    /// Frees the blocks whose children have gone.
    fn reclaim(&mut self) {
        if self.inherited.is_empty() {
            return;
        }
        for ((first, next), blocks) in std::mem::take(&mut self.inherited) {
            if self.source.forks().have_children(first..next) {
                self.inherited.insert((first, next), blocks);
            } else {
                blocks.into_iter().for_each(|address| _ = self.free(address, BlockOwner::Library));
            }
        }
    }

    /// Gives a block, and whether it is still all zeroes.
    fn allocate(
        &mut self,
        bytes: usize,
        alignment: usize,
        owner: BlockOwner,
        commits: bool,
    ) -> Result<(Mapped, bool)> {
        self.reclaim();
        let address = if bytes <= LARGEST_POOLED && alignment <= page_size() {
            let size = bytes.max(alignment).max(LINE_PAIR).next_power_of_two();
            let (class, len) = (owner.class(size), SMALLEST_POOL.max(FEWEST_BLOCKS * size));
            match self.not_full.range((class, 0)..(class, usize::MAX)).next() {
                Some(&(_, address)) => address,
                None => self.add_segment(len, 1, owner, commits, Some(size))?,
            }
        } else {
            let suits =
                |it: &Arena| it.commits == commits && it.segment.start().addr().is_multiple_of(alignment);
            match self.freed.take(bytes, suits) {
                Some(arena) => self.add(Arena { owner, ..arena }),
                None => self.add_segment(bytes.max(1), alignment, owner, commits, None)?,
            }
        };
        let arena = self.by_address.get_mut(&address).expect("the arena was just found");
        let reused = arena.free.pop();
        let index = reused.unwrap_or(arena.taken.len());
        arena.taken.resize(arena.taken.len().max(index + 1), true);
        arena.taken[index] = true;
        if arena.is_full() {
            self.not_full.remove(&(owner.class(arena.block_size), address));
        }
        Ok((Mapped::new(Arc::clone(&arena.segment), index * arena.block_size), reused.is_none()))
    }

    /// Makes an arena of a new segment, and gives its address. A pool has a block size.
    fn add_segment(
        &mut self,
        len: usize,
        alignment: usize,
        owner: BlockOwner,
        commits: bool,
        size: Option<usize>,
    ) -> Result<usize> {
        let source = self.source;
        let (segment, _commitment) = source.allocate(len, alignment, commits).or_else(|_| {
            self.release(FreedBlocks::take_all);
            source.allocate(len, alignment, commits)
        })?;
        count(Counter::WindowSegments);
        let (block_size, is_pool) = (size.unwrap_or(segment.extent().len), size.is_some());
        let (segment, taken, free) = (Arc::new(segment), Vec::new(), Vec::new());
        Ok(self.add(Arena { segment, block_size, is_pool, owner, taken, free, commits, _commitment }))
    }

    /// Starts to use an arena that is empty, and gives its address.
    fn add(&mut self, arena: Arena) -> usize {
        if arena.owner == BlockOwner::Program {
            // SAFETY: the segment stays mapped until `free` removes it.
            unsafe { fork::regions().insert(self.pages(&arena.segment), false) };
        }
        let start = arena.segment.start().addr();
        self.not_full.extend(arena.is_pool.then(|| (arena.owner.class(arena.block_size), start)));
        self.by_address.insert(start, arena);
        start
    }

    fn pages(&self, segment: &Segment) -> Pages {
        self.source.forks().memory.pages_at(segment.start().expose_provenance(), segment.extent())
    }

    /// Gives the pages of some empty arenas back to the system.
    fn release(&mut self, choose: impl FnOnce(&mut FreedBlocks<Arena>) -> Vec<Arena>) {
        for arena in choose(&mut self.freed) {
            assert!(arena.is_empty());
            // SAFETY: all its blocks have been given up.
            unsafe { self.source.free(arena.segment.extent()) };
        }
    }

    /// Frees the block at an address, and says whether `owner` had one there.
    fn free(&mut self, address: usize, owner: BlockOwner) -> bool {
        let Some((&start, arena)) = self.by_address.range_mut(..=address).next_back() else { return false };
        let (size, index) = (arena.block_size, (address - start) / arena.block_size);
        let class = owner.class(size);
        if start + index * size != address || arena.owner != owner || arena.taken.get(index) != Some(&true) {
            return false;
        }
        if arena.is_pool && arena.is_full() {
            self.not_full.insert((class, start));
        }
        arena.taken[index] = false;
        arena.free.push(index);
        let surplus = match (arena.is_empty(), arena.is_pool) {
            (false, _) => None,
            (true, false) => Some(start),
            (true, true) => {
                self.spare.insert(class, start).filter(|old| *old != start && self.by_address[old].is_empty())
            }
        };
        if let Some((start, arena)) = surplus.and_then(|start| self.by_address.remove_entry(&start)) {
            self.not_full.remove(&(class, start));
            if owner == BlockOwner::Program {
                fork::regions().remove(start);
            }
            let room = if arena.is_pool { 0 } else { self.source.room_for_freed() };
            self.release(|freed| freed.add(arena, size, room));
        }
        true
    }
}

/// One rank's heap.
pub struct SharedHeap(Mutex<Arenas>);

impl SharedHeap {
    pub fn new(source: &'static dyn SegmentSource) -> Self {
        let (by_address, not_full, spare, freed, inherited) = Default::default();
        Self(Mutex::new(Arenas { source, by_address, not_full, spare, freed, inherited }))
    }

    /// Gives back the freed blocks that have not been used since the last call.
    pub fn trim_idle(&self) {
        lock(&self.0).release(FreedBlocks::take_idle);
    }

    /// A block of zeroes.
    pub fn zeroed(&'static self, bytes: usize, alignment: usize) -> Result<HeapBlock> {
        self.allocate(bytes, alignment, true)
    }

    /// The same, where each rank that will touch it commits its own part.
    pub fn zeroed_for_all(&'static self, bytes: usize, alignment: usize) -> Result<HeapBlock> {
        self.allocate(bytes, alignment, false)
    }

    fn allocate(&'static self, bytes: usize, alignment: usize, commits: bool) -> Result<HeapBlock> {
        ensure!(!fork::is_child(), Other, "it was called in a forked child, which is no rank");
        let mut arenas = lock(&self.0);
        let block = arenas.allocate(bytes, alignment, BlockOwner::Library, commits);
        let ((view, is_zero), first_fork) = (explained(bytes, block)?, arenas.source.forks().next());
        drop(arenas);
        if !is_zero {
            // SAFETY: the block has these bytes, and nobody else knows of it yet.
            unsafe { clear(view.start(), bytes) };
        }
        Ok(HeapBlock { heap: self, view, first_fork })
    }

    /// Gives the program a block, until [`Self::free_mem`].
    pub fn alloc_mem(&self, bytes: usize, alignment: usize) -> Result<*mut u8> {
        if fork::is_child() {
            // SAFETY: it only allocates.
            let start = unsafe { libc::memalign(alignment.max(LINE_PAIR), bytes.max(1)) };
            ensure!(!start.is_null(), NoMem, "{bytes} bytes cannot be allocated");
            return Ok(start.cast());
        }
        Ok(explained(bytes, lock(&self.0).allocate(bytes, alignment, BlockOwner::Program, true))?.0.start())
    }

    /// Frees what [`Self::alloc_mem`] gave.
    ///
    /// # Safety
    /// Nothing uses the block afterwards. In a forked child it must be one, since that is not checked there.
    pub unsafe fn free_mem(&self, start: *mut u8) -> Result<()> {
        if !fork::is_child() {
            let freed = lock(&self.0).free(start.addr(), BlockOwner::Program);
            ensure!(freed, Base, "{start:p} did not come from MPI_Alloc_mem, or has been freed");
        } else if !fork::regions().contains(start.addr()) {
            // SAFETY: the caller's promise, and what a child has not inherited came from `memalign`.
            unsafe { libc::free(start.cast()) };
        }
        Ok(())
    }

    /// Where others can map `len` bytes of this process's. They can only if those lie in the heap.
    pub fn find_shared(&self, address: usize, len: usize) -> SharedAddress {
        match lock(&self.0).by_address.range(..=address).next_back() {
            Some((start, Arena { segment, .. }))
                if (address - start).saturating_add(len) <= segment.extent().len =>
            {
                Mapped::new(Arc::clone(segment), address - start).shared_address()
            }
            _ => SharedAddress::zeroed(),
        }
    }
}

/// Zeroes a block. A large one that has hardly been touched loses its pages instead, and so stays sparse.
///
/// # Safety
/// The block has these bytes, and nobody uses it.
unsafe fn clear(start: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise, and a large block is a segment of whole pages.
    unsafe {
        if bytes > LARGEST_POOLED {
            let mut resident = vec![0_u8; bytes.div_ceil(page_size())];
            let is_sparse = libc::mincore(start.cast(), bytes, resident.as_mut_ptr()) == 0
                && resident.iter().filter(|&&page| page & 1 != 0).count() < resident.len() / SPARSE;
            if is_sparse && libc::madvise(start.cast(), bytes, libc::MADV_REMOVE) == 0 {
                return;
            }
        }
        start.write_bytes(0, bytes);
    }
}

fn explained<T>(bytes: usize, block: Result<T>) -> Result<T> {
    block.map_err(|cause| error!(NoMem, "{bytes} bytes cannot be allocated: {cause}"))
}

/// A block that is freed when it is dropped. It starts on cache lines of its own.
pub struct HeapBlock {
    heap: &'static SharedHeap,
    view: Mapped,
    /// The number of the first fork that can inherit it.
    first_fork: u64,
}

impl HeapBlock {
    #[inline(always)]
    pub fn view(&self) -> &Mapped {
        &self.view
    }
}

impl Drop for HeapBlock {
    fn drop(&mut self) {
        if !fork::is_child() {
            lock(&self.heap.0).retire(self.view.start().addr(), self.first_fork);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use proptest::prelude::*;

    use super::*;
    use crate::shm::MemoryFile;

    /// A file, its count of forks, and the bytes taken from it.
    struct NeverReused(MemoryFile, AtomicU64, AtomicU64);

    // SAFETY: each segment lies past all earlier ones.
    unsafe impl SegmentSource for NeverReused {
        fn forks(&self) -> Forks<'_> {
            Forks { memory: &self.0, count: &self.1 }
        }

        fn allocate(&self, bytes: usize, alignment: usize, _: bool) -> Result<NewSegment> {
            let offset = self.2.fetch_add(FileExtent::new(0, bytes).end(), Relaxed);
            Ok((self.0.map_aligned(FileExtent::new(offset, bytes), 0, alignment)?, Box::new(())))
        }

        fn room_for_freed(&self) -> usize {
            usize::MAX
        }

        unsafe fn free(&self, _: FileExtent) {}
    }

    fn heap() -> SharedHeap {
        SharedHeap::new(Box::leak(Box::new(NeverReused(MemoryFile::create().unwrap(), 0.into(), 0.into()))))
    }

    proptest! {
        #![proptest_config(crate::base::seeded(32))]

        #[test]
        fn blocks_are_aligned_and_apart_and_their_segments_go_back(
            steps in prop::collection::vec((0..21u32, 0..3usize, 0..16u32, any::<Option<usize>>()), 0..200)
        ) {
            let (heap, mut held) = (heap(), Vec::new());
            let free = |address, owner| lock(&heap.0).free(address, owner);
            for (power, nudge, alignment, freed) in steps {
                let (bytes, alignment) = ((1 << power) + nudge - 1, 1 << alignment);
                let start = heap.alloc_mem(bytes, alignment).unwrap().addr();
                let end = start + bytes.max(1);
                prop_assert_eq!(start % alignment.max(LINE_PAIR), 0);
                prop_assert!(held.iter().all(|&(other, other_end)| end <= other || other_end <= start));
                prop_assert!(heap.find_shared(start, bytes).is_shared());
                held.push((start, end));
                if let Some(index) = freed {
                    let (start, _) = held.swap_remove(index % held.len());
                    prop_assert!(!free(start, BlockOwner::Library) && !free(start + 1, BlockOwner::Program));
                    prop_assert!(free(start, BlockOwner::Program) && !free(start, BlockOwner::Program));
                }
            }
            prop_assert!(held.into_iter().all(|(start, _)| free(start, BlockOwner::Program)));
            let arenas = &lock(&heap.0).by_address;
            let sizes: BTreeSet<_> = arenas.values().filter(|it| it.is_pool).map(|it| it.block_size).collect();
            prop_assert_eq!(arenas.len(), sizes.len());
            arenas.keys().for_each(|&start| fork::regions().remove(start));
        }
    }

    #[test]
    fn a_large_block_that_is_used_again_holds_zeroes_whether_it_was_full_or_sparse() {
        let (heap, len) = (&*Box::leak(Box::new(heap())), 1 << 20);
        drop(heap.zeroed(len, 64).unwrap());
        let starts = [len / 2, 1, 1].map(|step| {
            let block = heap.zeroed(len, 64).unwrap();
            // SAFETY: the block has these bytes.
            let bytes = unsafe { std::slice::from_raw_parts_mut(block.view().start(), len) };
            assert!(bytes.iter().step_by(step).all(|&byte| byte == 0));
            bytes.iter_mut().step_by(step).for_each(|byte| *byte = 1);
            block.view().shared_address().id()
        });
        assert_eq!(starts, [starts[0]; 3]);
        (0..2).for_each(|_| heap.trim_idle());
        assert_ne!(heap.zeroed(len, 64).unwrap().view().shared_address().id(), starts[0]);
    }

    #[test]
    fn a_large_block_maps_only_its_own_pages() {
        let heap = Box::leak(Box::new(heap()));
        let block = heap.zeroed((1 << 20) + 1, 64).unwrap();
        let len = lock(&heap.0).by_address[&block.view().start().addr()].segment.extent().len;
        assert_eq!(len, (1 << 20) + page_size());
    }
}
