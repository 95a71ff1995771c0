//! Memory that other ranks can map: each rank has a [`heap`] of it, and an [`atlas`] of the others'.

mod blocks;
mod mapping_cache;

pub use blocks::{HeapBlock, alloc_mem, find_shared, free_mem};
pub use mapping_cache::{Mapped, SharedAddress};
