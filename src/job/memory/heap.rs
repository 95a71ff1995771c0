//! Gives a rank's [`SharedHeap`] its segments, from the job's memory and within the limits of the machine.

use std::sync::OnceLock;

use super::commit::{Commitment, LARGE_SHARE, capacity, machine_memory};
use crate::base::{Result, ensure};
use crate::job::Membership;
use crate::shm::children::Forks;
use crate::shm::heap::{SegmentSource, SharedHeap};
use crate::shm::size_limit;
use crate::shm::{FileExtent, Segment};

impl Membership {
    /// This rank's heap of memory that others can map.
    pub fn heap(&'static self) -> &'static SharedHeap {
        static HEAP: OnceLock<SharedHeap> = OnceLock::new();
        HEAP.get_or_init(|| SharedHeap::new(self))
    }
}

// SAFETY: the job's memory hands out such ranges, and counts the forks of the same file.
unsafe impl SegmentSource for Membership {
    fn forks(&self) -> Forks<'_> {
        self.memory.forks()
    }

    fn allocate(&'static self, len: usize, align: usize, commit: bool) -> Result<(Segment, Box<dyn Send>)> {
        // The kernel grants a file of any size, and would kill some process when its pages are touched.
        let (ram, swap) = machine_memory();
        ensure!(len as u64 <= ram + swap, NoMem, "the machine has {} bytes of memory and swap", ram + swap);
        let commitment = commit.then(|| Commitment::new(self, len)).transpose()?;
        Ok((self.memory.allocate_aligned(len, align)?, Box::new(commitment)))
    }

    fn room_for_freed(&self) -> usize {
        // No other rank can take them back. So they are never large enough to be committed, and hold no range of a file
        // whose size is limited.
        if size_limit() < u64::MAX {
            0
        } else {
            (capacity() / LARGE_SHARE) as usize / self.locality.ranks_here()
        }
    }

    unsafe fn free(&self, extent: FileExtent) {
        // SAFETY: the caller's promise.
        unsafe { self.memory.free(extent) }
    }
}
