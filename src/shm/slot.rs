//! The cache line in which a packet travels, in a ring or as the reply slot.

use super::sync::{AtomicU32, UnsafeCell};

/// A payload of up to so many bytes lies in its packet's slot.
pub const INLINE: usize = 40;

/// A packet with the stamp that publishes it. A header `H` of 18 bytes, aligned to two, makes it one cache line.
#[repr(C, align(64))]
pub struct Slot<H> {
    pub(super) stamp: AtomicU32,
    pub(super) contents: UnsafeCell<SlotContents<H>>,
}

#[repr(C)]
pub(super) struct SlotContents<H> {
    /// The payload's length.
    pub len: u16,
    pub header: H,
    pub inline: [u8; INLINE],
}

// SAFETY: only the ends of a ring touch the contents, and the stamp hands them from one to the other.
unsafe impl<H: Send> Sync for Slot<H> {}
