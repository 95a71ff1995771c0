//! Memory that other ranks can map: that of windows and of `MPI_Alloc_mem`.
//!
//! - `blocks`: each rank's allocator of it.
//! - `address`: names for it that hold in every process, and this process's mappings of them.

mod address;
mod blocks;

pub use address::{Mapped, MappedAs, SharedAddress};
pub use blocks::{HeapBlock, SegmentSource, SharedHeap};
