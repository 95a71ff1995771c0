//! This rank's allocator of shared memory.
//!
//! Small blocks come from pools, one size to a pool, with no system call. A large block is a segment of its
//! own. The pages of a freed segment, and of every empty pool but one for each size, go back to the system.
//! All bookkeeping is private, so a stray store into a window cannot corrupt it.
//!
//! The program's blocks and the library's lie in different segments, since a forked child gets a [copy](fork) of the
//! former. The child never uses these books: its own blocks come from `malloc`. It shares the library's blocks, so one
//! that is dropped is not freed while a child that any rank forked during its life is living.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Zeroable;

use super::{Mapped, SharedAddress};
use crate::base::Result;
use crate::base::counters::{Counter, count};
use crate::base::error::{ensure, error};
use crate::job::JobMemory;
use crate::job::memory::commit::{Commitment, machine_memory};
use crate::runtime::engine;
use crate::shm::pages::Pages;
use crate::shm::{FileExtent, LINE_PAIR, Segment, fork, page_size};

const LARGEST_POOLED: usize = 256 << 10;
const SMALLEST_POOL: usize = 256 << 10;
const FEWEST_BLOCKS: usize = 4;
pub const LARGEST_POOL: usize = FEWEST_BLOCKS * LARGEST_POOLED;

static HEAP: Mutex<SharedHeap> = Mutex::new(SharedHeap::new());

fn heap() -> MutexGuard<'static, SharedHeap> {
    HEAP.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, PartialEq)]
enum BlockOwner {
    Library,
    Program,
}

type Commit = fn(usize) -> Result<Commitment>;

const COMMITTED: Commit = |bytes| Commitment::new(engine().job(), bytes);
const UNCOMMITTED: Commit = |_| Ok(Commitment::default());

/// A segment, cut into equal blocks.
struct Area {
    segment: Arc<Segment>,
    grain: usize,
    pooled: bool,
    holder: BlockOwner,
    /// For each block that has ever been handed out, whether it is now.
    taken: Vec<bool>,
    /// Those of them that are free again.
    free: Vec<usize>,
    _commitment: Commitment,
}

impl Area {
    fn is_full(&self) -> bool {
        self.free.is_empty() && self.taken.len() * self.grain == self.segment.extent().len
    }

    fn is_empty(&self) -> bool {
        self.free.len() == self.taken.len()
    }
}

struct SharedHeap {
    /// By address.
    areas: BTreeMap<usize, Area>,
    /// The class and address of each pool that is not full.
    roomy: BTreeSet<(SizeClass, usize)>,
    /// The address of the empty pool that is kept for a class. It may have been used since.
    spare: BTreeMap<SizeClass, usize>,
    /// The blocks that wait for children to go, by the first fork of their lives and the first after.
    inherited: BTreeMap<(u64, u64), Vec<usize>>,
}

/// A pool's grain, with its holder in the lowest bit. One word is compared faster than two.
type SizeClass = usize;

impl BlockOwner {
    fn class(self, grain: usize) -> SizeClass {
        grain | self as usize
    }
}

impl SharedHeap {
    const fn new() -> Self {
        Self {
            areas: BTreeMap::new(),
            roomy: BTreeSet::new(),
            spare: BTreeMap::new(),
            inherited: BTreeMap::new(),
        }
    }

    /// Frees a block of the library's that is older than a fork, once no child can reach it.
    fn retire(&mut self, memory: &JobMemory, address: usize, first_fork: u64) {
        let next_fork = memory.forks().next();
        if next_fork == first_fork {
            self.put(memory, address, BlockOwner::Library);
        } else {
            self.inherited.entry((first_fork, next_fork)).or_default().push(address);
        }
        self.reclaim(memory);
    }

    /// Frees the blocks whose children have gone.
    fn reclaim(&mut self, memory: &JobMemory) {
        if self.inherited.is_empty() {
            return;
        }
        for ((first, next), blocks) in std::mem::take(&mut self.inherited) {
            if memory.forks().have_children(first..next) {
                self.inherited.insert((first, next), blocks);
            } else {
                blocks.into_iter().for_each(|address| _ = self.put(memory, address, BlockOwner::Library));
            }
        }
    }

    /// Gives a block, and whether it is still all zeroes. `commit` may refuse the bytes of a new segment.
    fn take(
        &mut self,
        memory: &JobMemory,
        bytes: usize,
        alignment: usize,
        holder: BlockOwner,
        commit: Commit,
    ) -> Result<(Mapped, bool)> {
        self.reclaim(memory);
        let pooled = bytes <= LARGEST_POOLED && alignment <= page_size();
        let address = if pooled {
            let grain = bytes.max(alignment).max(LINE_PAIR).next_power_of_two();
            let (class, len) = (holder.class(grain), SMALLEST_POOL.max(FEWEST_BLOCKS * grain));
            match self.roomy.range((class, 0)..(class, usize::MAX)).next() {
                Some(&(_, address)) => address,
                None => self.add(memory, segment(memory, len, 1, commit)?, holder, Some(grain)),
            }
        } else {
            self.add(memory, segment(memory, bytes.max(1), alignment, commit)?, holder, None)
        };
        let area = self.areas.get_mut(&address).expect("the area was just found");
        let reused = area.free.pop();
        let index = reused.unwrap_or_else(|| {
            area.taken.push(true);
            area.taken.len() - 1
        });
        area.taken[index] = true;
        if area.is_full() {
            self.roomy.remove(&(holder.class(area.grain), address));
        }
        Ok((Mapped::new(Arc::clone(&area.segment), index * area.grain), reused.is_none()))
    }

    fn add(
        &mut self,
        memory: &JobMemory,
        (segment, _commitment): (Segment, Commitment),
        holder: BlockOwner,
        grain: Option<usize>,
    ) -> usize {
        let (address, FileExtent { offset, len }) = (segment.start().expose_provenance(), segment.extent());
        if holder == BlockOwner::Program {
            let file = memory.memory().as_fd().as_raw_fd();
            // SAFETY: the segment stays mapped until `put` removes it.
            unsafe { fork::regions().insert(Pages { start: address, len, file, offset }) };
        }
        self.roomy.extend(grain.map(|grain| (holder.class(grain), address)));
        let (segment, taken, free) = (Arc::new(segment), Vec::new(), Vec::new());
        self.areas.insert(
            address,
            Area {
                segment,
                grain: grain.unwrap_or(len),
                pooled: grain.is_some(),
                holder,
                taken,
                free,
                _commitment,
            },
        );
        address
    }

    /// Frees the block at an address, and says whether `holder` had one there.
    fn put(&mut self, memory: &JobMemory, address: usize, holder: BlockOwner) -> bool {
        let Some((&start, area)) = self.areas.range_mut(..=address).next_back() else { return false };
        let (grain, index) = (area.grain, (address - start) / area.grain);
        let class = holder.class(grain);
        if start + index * grain != address || area.holder != holder || area.taken.get(index) != Some(&true) {
            return false;
        }
        if area.pooled && area.is_full() {
            self.roomy.insert((class, start));
        }
        area.taken[index] = false;
        area.free.push(index);
        let surplus = match (area.is_empty(), area.pooled) {
            (false, _) => None,
            (true, false) => Some(start),
            (true, true) => {
                self.spare.insert(class, start).filter(|old| *old != start && self.areas[old].is_empty())
            }
        };
        if let Some((start, area)) = surplus.and_then(|start| self.areas.remove_entry(&start)) {
            self.roomy.remove(&(class, start));
            if holder == BlockOwner::Program {
                fork::regions().remove(start);
            }
            // SAFETY: all its blocks have been given up.
            unsafe { memory.free(area.segment.extent()) };
        }
        true
    }

    fn find(&self, address: usize, len: usize) -> Option<Mapped> {
        let (start, area) = self.areas.range(..=address).next_back()?;
        let at = address - start;
        (at.checked_add(len)? <= area.segment.extent().len)
            .then(|| Mapped::new(Arc::clone(&area.segment), at))
    }
}

fn segment(
    memory: &JobMemory,
    bytes: usize,
    alignment: usize,
    commit: Commit,
) -> Result<(Segment, Commitment)> {
    // The kernel grants a file of any size, and would kill some process when its pages are touched.
    let (ram, swap) = machine_memory();
    ensure!(bytes as u64 <= ram + swap, NoMem, "the machine has {} bytes of memory and swap", ram + swap);
    let commitment = commit(bytes)?;
    count(Counter::WindowSegments);
    Ok((memory.allocate_aligned(bytes, alignment)?, commitment))
}

fn take(bytes: usize, alignment: usize, holder: BlockOwner, commit: Commit) -> Result<(Mapped, bool)> {
    ensure!(!fork::is_child(), Other, "it was called in a forked child, which is no rank");
    let taken = heap().take(&engine().job().memory, bytes, alignment, holder, commit);
    taken.map_err(|cause| error!(NoMem, "{bytes} bytes cannot be allocated: {cause}"))
}

/// A block that is freed when it is dropped. It starts on cache lines of its own.
pub struct HeapBlock {
    view: Mapped,
    /// The number of the first fork that can inherit it.
    first_fork: u64,
}

impl HeapBlock {
    fn of(view: Mapped) -> Self {
        Self { view, first_fork: engine().job().memory.forks().next() }
    }

    /// A block with any contents.
    pub fn new(bytes: usize, alignment: usize) -> Result<Self> {
        Ok(Self::of(take(bytes, alignment, BlockOwner::Library, COMMITTED)?.0))
    }

    /// A block of zeroes.
    pub fn zeroed(bytes: usize, alignment: usize) -> Result<Self> {
        Self::cleared(bytes, alignment, COMMITTED)
    }

    /// The same, where the ranks that will touch it hold the [`Commitment`]s.
    pub fn zeroed_for_all(bytes: usize, alignment: usize) -> Result<Self> {
        Self::cleared(bytes, alignment, UNCOMMITTED)
    }

    fn cleared(bytes: usize, alignment: usize, commit: Commit) -> Result<Self> {
        let (view, is_fresh) = take(bytes, alignment, BlockOwner::Library, commit)?;
        if !is_fresh {
            // SAFETY: the block has these bytes, and nobody else knows of it yet.
            unsafe { view.start().write_bytes(0, bytes) };
        }
        Ok(Self::of(view))
    }

    #[inline(always)]
    pub fn view(&self) -> &Mapped {
        &self.view
    }
}

impl Drop for HeapBlock {
    fn drop(&mut self) {
        if !fork::is_child() {
            heap().retire(&engine().job().memory, self.view.start().addr(), self.first_fork);
        }
    }
}

/// Gives the program a block, until [`free_mem`].
pub fn alloc_mem(bytes: usize, alignment: usize) -> Result<*mut u8> {
    if fork::is_child() {
        // SAFETY: it only allocates.
        let start = unsafe { libc::memalign(alignment.max(LINE_PAIR), bytes.max(1)) };
        ensure!(!start.is_null(), NoMem, "{bytes} bytes cannot be allocated");
        return Ok(start.cast());
    }
    Ok(take(bytes, alignment, BlockOwner::Program, COMMITTED)?.0.start())
}

/// Frees what [`alloc_mem`] gave.
///
/// # Safety
/// Nothing uses the block afterwards. In a forked child it must be one, since that is not checked there.
pub unsafe fn free_mem(start: *mut u8) -> Result<()> {
    if fork::is_child() {
        if !fork::regions().contains(start.addr()) {
            // SAFETY: the caller's promise, and what a child has not inherited came from `memalign`.
            unsafe { libc::free(start.cast()) };
        }
        return Ok(());
    }
    let freed = heap().put(&engine().job().memory, start.addr(), BlockOwner::Program);
    ensure!(freed, Base, "{start:p} did not come from MPI_Alloc_mem, or has been freed");
    Ok(())
}

/// Where others can map `len` bytes of this process's: nowhere, unless they lie in the heap.
pub fn find_shared(address: usize, len: usize) -> SharedAddress {
    heap().find(address, len).map_or(SharedAddress::zeroed(), |view| view.shared_address())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn blocks_are_aligned_and_apart_and_their_segments_go_back(
            steps in prop::collection::vec((0..21u32, 0..3usize, 0..16u32, any::<Option<usize>>()), 0..200)
        ) {
            let (memory, mut heap, mut held) = (JobMemory::create(1).unwrap(), SharedHeap::new(), Vec::new());
            for (power, nudge, alignment, freed) in steps {
                let (bytes, alignment) = ((1 << power) + nudge - 1, 1 << alignment);
                let start = heap.take(&memory, bytes, alignment, BlockOwner::Program, UNCOMMITTED).unwrap().0.start().addr();
                let end = start + bytes.max(1);
                prop_assert_eq!(start % alignment.max(LINE_PAIR), 0);
                prop_assert!(held.iter().all(|&(other, other_end)| end <= other || other_end <= start));
                prop_assert!(heap.find(start, bytes).is_some());
                held.push((start, end));
                if let Some(index) = freed {
                    let (start, _) = held.swap_remove(index % held.len());
                    prop_assert!(!heap.put(&memory, start, BlockOwner::Library));
                    prop_assert!(!heap.put(&memory, start + 1, BlockOwner::Program));
                    prop_assert!(heap.put(&memory, start, BlockOwner::Program));
                    prop_assert!(!heap.put(&memory, start, BlockOwner::Program));
                }
            }
            prop_assert!(held.into_iter().all(|(start, _)| heap.put(&memory, start, BlockOwner::Program)));
            let grains: BTreeSet<_> = heap.areas.values().filter(|area| area.pooled).map(|area| area.grain).collect();
            prop_assert_eq!(heap.areas.len(), grains.len());
            heap.areas.keys().for_each(|&start| fork::regions().remove(start));
        }
    }

    #[test]
    fn a_large_block_maps_only_its_own_pages() {
        let (memory, mut heap, bytes) = (JobMemory::create(1).unwrap(), SharedHeap::new(), (1 << 20) + 1);
        let start = heap.take(&memory, bytes, 64, BlockOwner::Library, UNCOMMITTED).unwrap().0.start().addr();
        assert_eq!(heap.areas[&start].segment.extent().len, (1 << 20) + page_size());
    }
}
