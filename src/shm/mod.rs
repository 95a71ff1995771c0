//! Shared memory: segments, their layouts, and the lock-free structures that live in them.
//!
//! Shared structures hold offsets, never pointers, and what different ranks write lies
//! [`LINE_PAIR`] bytes apart.

mod allocator;
mod backoff;
pub mod children;
mod doorbell;
pub mod fork;
pub mod heap;
mod held;
pub mod kernel_copy;
mod layout;
pub mod pages;
pub mod pause;
mod reply_slot;
mod restart;
mod ring;
mod segment;
mod spin_lock;
pub mod sync;
mod wakeup;

pub use heap::{alloc_mem, free_mem};

pub use allocator::{Allocator, FreeList, LockedAllocator};
pub use backoff::{Backoff, SPINS};
pub use doorbell::{Doorbell, DoorbellEntry};
pub use held::SpinGuard;
pub use layout::{Bytes, Field, LINE_PAIR, LayoutBuilder, Padded, Shared};
pub use reply_slot::{PairSide, ReplySlot};
pub use ring::{Consumer, Producer, Ring, Slot};
pub use segment::{FileExtent, MemoryFile, Segment, file_alignment, page_size, size_limit};
pub use spin_lock::SpinLock;
pub use sync::STORE_DELAY;
pub use wakeup::Wakeup;
