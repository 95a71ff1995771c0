//! Memory that other ranks can map: that of windows and of `MPI_Alloc_mem`.

mod address;
mod blocks;
mod freed;

pub use address::{Mapped, MappedAs, SharedAddress};
pub use blocks::{HeapBlock, SegmentSource, SharedHeap};
