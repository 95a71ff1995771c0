//! The collective calls of the symmetric heap. A page costs memory only once it is touched.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use super::allocator::BestFit;
use super::world::GRAIN;
use super::{Call, World, env, world};
use crate::base::error::error;
use crate::base::lock::lock;
use crate::base::{Error, Result};
use crate::job::memory::commit::Commitment;
use crate::shm::page_size;
use crate::transport::rma::symmetric::{heap_top, set_heap_top};

/// Freeing so many bytes gives their pages back. Smaller blocks tend to be asked for again.
const RETURNED: usize = 32 << 20;

const DISAGREEMENT: &str = "blocks or alignments";

/// What a PE knows about the heap.
struct SymmetricHeap {
    allocator: BestFit,
    /// How much of each heap this process can access.
    accessible: usize,
    /// The room in the control groups, by the start of the block.
    commitments: BTreeMap<usize, Vec<Commitment>>,
    has_warned: bool,
}

static HEAP: LazyLock<Mutex<SymmetricHeap>> = LazyLock::new(|| {
    let (allocator, commitments) = (BestFit::new(world().heap_size), BTreeMap::new());
    Mutex::new(SymmetricHeap { allocator, accessible: 0, commitments, has_warned: false })
});

/// A block that is asked for.
#[derive(Clone, Copy)]
pub struct BlockSpec {
    /// Not zero.
    pub size: usize,
    /// A power of two.
    pub align: usize,
    pub zeroed: bool,
}

impl World {
    /// A new block, if there is room. It ends with a barrier.
    pub fn allocate(&self, spec: BlockSpec) -> Result<Option<*mut u8>> {
        let dirty = heap_top();
        let block = self.reserve(spec);
        if let Some(block) = block.as_ref().filter(|block| spec.zeroed && block.start < dirty) {
            self.areas.zero(block.start..block.end.min(dirty));
        }
        let Some(block) = block else { return self.agree(0, spec.size).map(|()| None) };
        let is_granted = self.commit(block.start, spec.size, block.clone());
        if !matches!(is_granted, Ok(true)) {
            self.release(block.clone());
        }
        Ok(is_granted?.then(|| self.heap().wrapping_add(block.start)))
    }

    /// Frees a block, after a barrier.
    pub fn free(&self, address: *mut u8) -> Result<()> {
        let block = self.block(address)?;
        self.agree(block.start, 0)?;
        self.release(block);
        Ok(())
    }

    /// Gives a block another size, which is not zero, between two barriers. Without room it stays as it is.
    pub fn reallocate(&self, address: *mut u8, size: usize) -> Result<Option<*mut u8>> {
        let old = self.block(address)?;
        self.agree(old.start, size)?;
        let resized = lock(&HEAP).allocator.resize(old.start, size);
        let start = match resized {
            Some(new) if new.end <= old.end => {
                self.return_pages(new.end..old.end);
                if new.len() < old.len() / 2 {
                    // What is left of it counts as it is touched.
                    lock(&HEAP).commitments.remove(&old.start);
                }
                Some(old.start)
            }
            Some(new) => {
                self.extend(&mut lock(&HEAP), new.end);
                let is_granted = self.commit(old.start, size, old.end..new.end)?;
                if !is_granted {
                    lock(&HEAP).allocator.resize(old.start, old.len());
                }
                is_granted.then_some(old.start)
            }
            None => self.allocate(BlockSpec { size, align: 1, zeroed: false })?.map(|new| {
                let new = new.addr() - self.heap().addr();
                self.areas.copy_within(old.clone(), new);
                self.release(old);
                new
            }),
        };
        self.team.sync()?;
        Ok(start.map(|start| self.heap().wrapping_add(start)))
    }

    /// Frees all blocks and their pages. No PE uses them any more.
    pub(super) fn clear_heap(&self) {
        let mut heap = lock(&HEAP);
        (heap.allocator, heap.accessible) = (BestFit::new(self.heap_size), 0);
        heap.commitments.clear();
        self.areas.set_in_use(0);
        self.areas.zero(0..heap_top());
    }

    fn block(&self, address: *mut u8) -> Result<Range<usize>> {
        let block = lock(&HEAP).allocator.block(address.addr().wrapping_sub(self.heap().addr()));
        let why = "is no block of the symmetric heap, or was freed already";
        block.ok_or_else(|| error!(Buffer, "{address:p} on PE {} {why}", self.me()))
    }

    /// A barrier, in which PEs that disagree stop before their heaps drift apart.
    fn agree(&self, offset: usize, size: usize) -> Result<()> {
        self.quiet_if_remote();
        self.team.agree(size, offset, DISAGREEMENT, true).map(drop)
    }

    /// The same barrier, which says whether all PEs' control groups have room for the new part of a block.
    fn commit(&self, start: usize, size: usize, new: Range<usize>) -> Result<bool> {
        self.quiet_if_remote();
        for is_last in [false, true] {
            let commitment = Commitment::new(self.engine.job(), new.len());
            if self.team.agree(size, start, DISAGREEMENT, commitment.is_ok())? {
                lock(&HEAP).commitments.entry(start).or_default().extend(commitment.ok());
                return Ok(true);
            }
            let refusal = commitment.err();
            if is_last {
                self.explain_refusal(size, refusal)?;
            } else {
                // Pages that an earlier block left there would count twice. And after this barrier all PEs have let
                // go of what they held.
                self.areas.zero(new.clone());
                self.team.sync()?;
            }
        }
        Ok(false)
    }

    /// Has the last PE that was refused say why, once.
    fn explain_refusal(&self, size: usize, refusal: Option<Error>) -> Result<()> {
        let me = self.me() as usize;
        let [reporter] = self.team.all_max([if refusal.is_some() { me } else { 0 }])?;
        let is_first = !std::mem::replace(&mut lock(&HEAP).has_warned, true);
        if let Some(cause) = refusal.filter(|_| is_first && me == reporter) {
            env::say(&format!("PE {me} has no room for {size} bytes more of symmetric heap: {cause}"));
        }
        Ok(())
    }

    fn reserve(&self, BlockSpec { size, align, .. }: BlockSpec) -> Option<Range<usize>> {
        let mut heap = lock(&HEAP);
        let block = if align <= self.alignment { heap.allocator.allocate(size, align) } else { None };
        if let Some(block) = &block {
            self.extend(&mut heap, block.end);
        } else if !std::mem::replace(&mut heap.has_warned, true) && self.me() == 0 {
            let needed = heap.allocator.top().saturating_add(size).saturating_add(align).div_ceil(1 << 20);
            env::say(&if align > self.alignment {
                format!("the symmetric heap aligns blocks to at most {} bytes, not {align}", self.alignment)
            } else if size > env::LARGEST_HEAP {
                format!("no symmetric heap has room for {size} bytes; is the size right?")
            } else {
                format!(
                    "the symmetric heap of {} MiB has no room for {size} bytes more; set \
                     SHMEM_SYMMETRIC_SIZE={needed}M or more",
                    self.heap_size >> 20
                )
            });
        }
        block
    }

    /// Makes the heap symmetric up to an offset.
    fn extend(&self, heap: &mut SymmetricHeap, end: usize) {
        if end > heap.accessible {
            // Each step takes a system call for each PE.
            let len = end.max(heap.accessible / 4 * 5).next_multiple_of(GRAIN).min(self.heap_size);
            Call::UNNAMED.check(self.make_accessible(heap.accessible..len));
            heap.accessible = len;
            self.areas.set_in_use(len);
        }
        set_heap_top(heap_top().max(end.next_multiple_of(page_size())));
    }

    fn release(&self, block: Range<usize>) {
        lock(&HEAP).allocator.free(block.start);
        self.return_pages(block.clone());
        lock(&HEAP).commitments.remove(&block.start);
    }

    fn return_pages(&self, range: Range<usize>) {
        if range.len() >= RETURNED {
            self.areas.zero(range);
        }
    }
}
