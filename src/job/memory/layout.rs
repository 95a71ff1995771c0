//! The first segment of a job's memory, which the launcher and every rank map.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::control_block::{ControlBlock, RankStatus};
use crate::base::Result;
use crate::shm::children::Forks;
use crate::shm::kernel_copy::WriteGate;
use crate::shm::{
    Allocator, Field, FileExtent, FreeList, LayoutBuilder, LockedAllocator, MemoryFile, Padded, Segment,
    Shared, file_alignment, size_limit,
};
use crate::topo::MAX_CPUS;

/// The part of the first segment that does not grow with the job.
#[repr(C)]
pub struct NodeState {
    ranges: Padded<FreeList>,
    /// How many of the job's pool of collective banks are in use.
    pub banks: Padded<AtomicU32>,
    /// How many of this node's ranks are in a long sleep, and so leave their CPUs to the others.
    pub long_sleepers: Padded<AtomicU32>,
    forks: Padded<AtomicU64>,
    over: Padded<AtomicU32>,
    fences: Padded<AtomicU32>,
    /// The bytes by which this node's ranks have grown their buffering budgets.
    pub budget_growth: Padded<AtomicU64>,
    /// How many ranks have taken a range for their hot buffers.
    pub hot_ranks: Padded<AtomicU64>,
    pub cpu_load: CpuLoad,
}

/// Where a node's ranks have [counted themselves](super::balance).
#[repr(C)]
pub struct CpuLoad {
    pub on_cpu: [AtomicU32; MAX_CPUS],
    pub total: Padded<AtomicU32>,
    /// The threads of those ranks that are in a short sleep.
    pub short_sleepers: Padded<AtomicU32>,
}

/// The bytes that a job has [committed](super::commit) in one control group.
#[repr(C)]
pub struct Committed {
    /// Zero while the entry is unused.
    pub group: AtomicU64,
    pub bytes: AtomicU64,
}

/// The longest network address.
pub const MAX_ADDRESS: usize = 88;

/// A rank's network address in a node's table: its length, then its bytes.
#[repr(C)]
pub struct AddressSlot([AtomicU64; 1 + MAX_ADDRESS / 8]);

// SAFETY: only atomics, and a `FreeList`, which is `Shared`.
unsafe impl Shared for NodeState {}
// SAFETY: only atomics.
unsafe impl Shared for Committed {}
// SAFETY: only atomics.
unsafe impl Shared for AddressSlot {}

impl AddressSlot {
    pub fn get(&self) -> Vec<u8> {
        let bytes = self.0[1..].iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        bytes.take(self.0[0].load(Relaxed) as usize).collect()
    }

    /// Its first bytes, which are whole words.
    pub fn start<T: bytemuck::Pod>(&self) -> T {
        let mut start = T::zeroed();
        let words = bytemuck::bytes_of_mut(&mut start).chunks_mut(8).zip(&self.0[1..]);
        words.for_each(|(bytes, word)| bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()));
        start
    }

    /// Others read it after the next job fence.
    pub fn set(&self, address: &[u8]) {
        let mut words = [address.len() as u64; 1 + MAX_ADDRESS / 8];
        bytemuck::cast_slice_mut(&mut words[1..])[..address.len()].copy_from_slice(address);
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }
}

/// A job's memory, with its first segment mapped.
pub struct JobMemory {
    memory: MemoryFile,
    first: Segment,
    /// Hands out what lies after the first segment.
    allocator: Allocator,
    state: Field<NodeState>,
    /// One for each rank of the job. Those of other nodes' ranks are never touched.
    control_blocks: Field<ControlBlock>,
    addresses: Field<AddressSlot>,
    committed: Field<Committed>,
    writers: Field<Padded<WriteGate>>,
    /// Makes this user's allocations fail.
    #[cfg(test)]
    pub is_exhausted: std::sync::atomic::AtomicBool,
}

impl JobMemory {
    pub fn create(size: usize) -> Result<Self> {
        Self::open(MemoryFile::create()?, size)
    }

    /// Maps the memory of a job of `size` ranks.
    pub fn open(memory: MemoryFile, size: usize) -> Result<Self> {
        let mut layout = LayoutBuilder::default();
        let (state, control_blocks, addresses) = (layout.array(1), layout.array(size), layout.array(size));
        // Each rank may have two control groups of its own, below those that ranks share.
        let (committed, writers) = (layout.array(2 * size + 16), layout.array(size));
        let extent = FileExtent::new(0, layout.size());
        memory.grow(extent)?;
        Ok(Self {
            first: memory.map(extent)?,
            memory,
            allocator: Allocator::new(extent.end()),
            state,
            control_blocks,
            addresses,
            committed,
            writers,
            #[cfg(test)]
            is_exhausted: false.into(),
        })
    }

    pub fn state(&self) -> &NodeState {
        &self.first.get(self.state)[0]
    }

    /// The file itself, to map ranges of it or to pass it on.
    pub fn memory(&self) -> &MemoryFile {
        &self.memory
    }

    /// Maps a new segment of zeroes.
    pub fn allocate(&self, bytes: usize) -> Result<Segment> {
        self.allocate_aligned(bytes, 1)
    }

    /// The same, at a multiple of `alignment`, a power of two.
    pub fn allocate_aligned(&self, bytes: usize, alignment: usize) -> Result<Segment> {
        #[cfg(test)]
        crate::base::error::ensure!(!self.is_exhausted.load(Relaxed), NoMem, "the memory is exhausted");
        let extent = self.ranges().allocate(bytes, file_alignment(alignment))?;
        // SAFETY: nobody else knows of the range.
        self.memory.map_aligned(extent, 0, alignment).inspect_err(|_| unsafe { self.free(extent) })
    }

    /// Whether so little of what `ulimit -f` allows is taken that some may go to what only gains speed.
    pub fn has_spare_room(&self) -> bool {
        self.ranges().used() < size_limit() / 8
    }

    /// A new range of zeroes, which is not mapped yet.
    pub fn reserve(&self, bytes: usize) -> Result<FileExtent> {
        self.ranges().allocate(bytes, 1)
    }

    /// Gives a range's pages back to the system, and lets any process of any job take the range again. Mappings of it
    /// may stay, and show whatever lies there later.
    ///
    /// # Safety
    /// It is all of one range that this memory handed out, to any process. It is freed once, and no process writes it
    /// or trusts what it reads there afterwards.
    pub unsafe fn free(&self, extent: FileExtent) {
        // Where the kernel refuses, the range keeps its data and stays taken.
        if self.memory.punch(extent) {
            // SAFETY: the caller's promise.
            unsafe { self.ranges().free(extent) };
        }
    }

    fn ranges(&self) -> LockedAllocator<'_> {
        // SAFETY: all three belong together for good.
        unsafe { self.allocator.lock(&self.memory, &self.state().ranges) }
    }

    pub fn committed(&self) -> &[Committed] {
        self.first.get(self.committed)
    }

    /// Those that write to a rank's private memory with the kernel's copy.
    pub fn writers(&self, rank: usize) -> &WriteGate {
        &self.first.get(self.writers)[rank]
    }

    pub fn forks(&self) -> Forks<'_> {
        Forks { memory: &self.memory, count: &self.state().forks }
    }

    /// Whether all the job's ranks have ended. Other jobs may still have its memory.
    pub fn is_over(&self) -> bool {
        self.state().over.load(Acquire) != 0
    }

    pub fn set_over(&self) {
        self.state().over.store(1, Release);
    }

    /// How many [job fences](crate::job::Membership::enter_fence) are complete.
    pub fn fences(&self) -> u32 {
        self.state().fences.load(Acquire)
    }

    /// Completes a job fence, and wakes these ranks, which are this node's. Any addresses have been set.
    pub fn complete_fence(&self, ranks: impl IntoIterator<Item = usize>) {
        self.state().fences.fetch_add(1, SeqCst);
        ranks.into_iter().for_each(|rank| self.control_blocks()[rank].wakeup.wake());
    }

    pub fn addresses(&self) -> &[AddressSlot] {
        self.first.get(self.addresses)
    }

    pub fn control_blocks(&self) -> &[ControlBlock] {
        self.first.get(self.control_blocks)
    }

    /// Tells these ranks by how many they outnumber their CPUs.
    pub fn set_oversubscription(&self, ranks: impl Iterator<Item = usize>, surplus: usize) {
        ranks.for_each(|rank| self.control_blocks()[rank].rx.set_oversubscription(surplus));
    }

    pub fn status(&self, rank: usize) -> &RankStatus {
        &self.control_blocks()[rank].status
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use proptest::prelude::*;

    use super::*;
    use crate::shm::page_size;

    /// One memory, as several processes have it.
    fn users<const N: usize>() -> [JobMemory; N] {
        let memory = MemoryFile::create().unwrap();
        std::array::from_fn(|_| {
            JobMemory::open(memory.as_fd().try_clone_to_owned().unwrap().into(), 1).unwrap()
        })
    }

    /// Takes a range, checks that both its ends hold zeroes, and marks them.
    fn take(job: &JobMemory, pages: usize) -> FileExtent {
        let extent = job.reserve(pages * page_size()).unwrap();
        for offset in [extent.offset, extent.end() - 1] {
            assert_eq!(job.memory.read(FileExtent { offset, len: 1 }), Some(vec![0]));
            assert!(job.memory.write(offset, &[1]));
        }
        extent
    }

    fn free(job: &JobMemory, extent: FileExtent) {
        assert_eq!(job.memory.read(FileExtent { len: 1, ..extent }), Some(vec![1]));
        // SAFETY: the tests free what they took, once, and reach it only by system calls.
        unsafe { job.free(extent) };
    }

    proptest! {
        #![proptest_config(crate::base::seeded(32))]

        #[test]
        fn each_range_is_the_first_that_fits_and_holds_zeroes(
            steps in prop::collection::vec((0..2usize, 1..9usize, any::<Option<usize>>()), 0..200)
        ) {
            let (users, mut held) = (users::<2>(), Vec::<FileExtent>::new());
            let floor = take(&users[0], 1).end();
            for (user, pages, freed) in steps {
                let new = take(&users[user], pages);
                let is_free = |&start: &u64| {
                    held.iter().all(|old| old.end() <= start || start + new.len as u64 <= old.offset)
                };
                let first = held.iter().map(|old| old.end()).chain([floor]).filter(is_free).min();
                prop_assert_eq!(Some(new.offset), first);
                held.push(new);
                if let Some(index) = freed {
                    free(&users[1 - user], held.swap_remove(index % held.len()));
                }
            }
        }
    }

    #[test]
    fn thousands_of_gaps_are_kept_and_joined_while_others_allocate() {
        let users = users::<3>();
        std::thread::scope(|scope| {
            for job in &users {
                scope.spawn(move || {
                    let step = |index: usize| (take(job, 1 + index % 3), take(job, 4));
                    let mut kept = Vec::new();
                    for batch in 0..20 {
                        for (gap, other) in (batch..batch + 100).map(step).collect::<Vec<_>>() {
                            free(job, gap);
                            kept.push(other);
                        }
                    }
                    kept.into_iter().for_each(|extent| free(job, extent));
                });
            }
        });
        // Only the table is left, and all before or after it is one range.
        let (table, floor) = (users[0].ranges().used(), users[0].first.extent().end());
        let after = take(&users[1], 1 << 20);
        let before = take(&users[2], (after.offset - table - floor) as usize / page_size());
        assert_eq!(before.offset, floor);
    }
}
