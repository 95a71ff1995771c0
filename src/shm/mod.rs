//! Shared memory: segments, the lock-free structures that live in them, and all other access to a peer's memory.
//!
//! Shared structures hold offsets, never pointers, and what different ranks write lies [`LINE_PAIR`] bytes apart.

mod allocator;
mod backoff;
pub mod biased;
pub mod children;
pub mod claims;
mod doorbell;
pub mod fork;
pub mod heap;
pub mod hot;
pub mod kernel_copy;
mod layout;
mod mapping_cache;
pub mod pages;
pub mod pause;
mod reply_slot;
mod restart;
mod ring;
mod segment;
mod slot;
mod spin_lock;
pub mod symmetric;
pub mod sync;
mod wakeup;

pub use allocator::{Allocator, FreeList, LockedAllocator};
pub use backoff::{Backoff, SPINS, clock, try_yield};
pub use doorbell::{Announced, Doorbell, DoorbellEntry, Silenced};
pub use layout::{Bytes, Field, LINE_PAIR, LayoutBuilder, Padded, Shared};
pub use reply_slot::{PairSide, ReplySlot};
pub use ring::{Consumer, Incoming, Producer, Ring};
pub use segment::{FileExtent, MemoryFile, Segment, View, file_alignment, page_size, size_limit};
pub use slot::{INLINE, Slot};
pub use spin_lock::{SpinGuard, SpinLock};
pub use sync::{PayloadArea, STORE_DELAY};
pub use wakeup::Wakeup;
