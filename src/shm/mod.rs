//! Shared memory: segments, their layouts, and the lock-free structures that live in them.
//!
//! Shared structures hold offsets, never pointers, and what different ranks write lies
//! [`APART`] bytes apart.

mod alarm;
mod baton;
mod bell;
pub mod children;
pub mod fork;
mod held;
mod idle;
pub mod kernel;
mod latch;
mod layout;
pub mod pages;
pub mod pause;
mod ranges;
mod restart;
mod ring;
mod segment;
pub mod sync;

pub use alarm::Alarm;
pub use baton::{Baton, Side};
pub use bell::{Bell, Tag};
pub use held::Held;
pub use idle::{Idle, SPINS};
pub use latch::Latch;
pub use layout::{APART, Bytes, Field, LayoutBuilder, Padded, Shared};
pub use ranges::{Allocator, Locked, Ranges};
pub use ring::{Consumer, Producer, Ring, Slot};
pub use segment::{Extent, Memory, Segment, file_alignment, page_size, size_limit};
pub use sync::GRACE;
