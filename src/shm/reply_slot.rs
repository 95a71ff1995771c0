//! One slot that two ranks hand back and forth, beside the rings between them.
//!
//! Writing to a ring costs two cache-line transfers: the writer takes the polled line from the reader,
//! and the reader takes it back. A reply written into the line that has just been read costs one.
//!
//! Whoever last took a value from the baton holds it, and may send its next value that way.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::ring::Slot;

/// Which of the two ranks this is. The first holds the baton at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PairSide {
    First = 1,
    Second = 2,
}

/// One rank's end of a baton.
pub struct ReplySlot<'a, T> {
    /// Its stamp has the writer's side in the two lowest bits, and the value's number above them.
    slot: &'a Slot<T>,
    side: PairSide,
    held: Cell<bool>,
}

impl<'a, T> ReplySlot<'a, T> {
    /// # Safety
    /// The slot was all zero at first, and this is its only end for that side.
    pub unsafe fn new(slot: &'a Slot<T>, side: PairSide) -> Self {
        Self { slot, side, held: Cell::new(side == PairSide::First) }
    }

    #[inline(always)]
    pub fn is_held(&self) -> bool {
        self.held.get()
    }

    /// The place of the value. It is this side's to write while it holds the baton.
    #[inline(always)]
    pub fn value(&self) -> *mut T {
        self.slot.value.with_mut(|value| value)
    }

    /// Sends the value. `number` counts all that this side has sent before, through the ring too.
    ///
    /// # Safety
    /// This side holds the baton, and has written a valid `T` to [`Self::value`].
    #[inline(always)]
    pub unsafe fn pass(&self, number: u32) {
        self.slot.stamp.store(number << 2 | self.side as u32, Release);
        self.held.set(false);
    }

    /// The other side's value with this number, if it came this way. It stays until [`Self::take`].
    ///
    /// Ask *after* a look at the ring: a later value seen there makes this one visible.
    #[inline(always)]
    pub fn peek(&self, number: u32) -> Option<*const T> {
        // Acquires `pass`. While this side holds the baton, the stamp is that of a value already taken.
        let arrived =
            !self.is_held() && self.slot.stamp.load(Acquire) == number << 2 | (self.side as u32 ^ 3);
        arrived.then(|| self.slot.value.with(|value| value))
    }

    /// Takes hold of the baton.
    ///
    /// # Safety
    /// `peek` has given its value, and nothing reads that any more.
    #[inline(always)]
    pub unsafe fn take(&self) {
        self.held.set(true);
    }
}
