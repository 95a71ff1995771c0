//! One slot that two ranks write in turn, beside the rings between them.
//!
//! Writing to a ring costs two cache-line transfers: the producer takes the polled line from the consumer, and the
//! consumer takes it back. A reply written into the line that has just been read costs one.
//!
//! Whoever last read a packet from the slot may send its next that way. Only a rank's producer and consumer use it, so
//! their user has nothing to call in the wrong order.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::slot::Slot;

/// Which of the two ranks this is. The first may write at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PairSide {
    First = 1,
    Second = 2,
}

/// One rank's end of the slot. Until it is attached, all packets go through the rings.
pub struct ReplySlot<'a, H> {
    /// The slot is in one of these two. Its stamp has the writer's side in the two lowest bits, and above them the
    /// number of packets that this writer had sent before, through the ring too.
    writable: Cell<Option<&'a Slot<H>>>,
    readable: Cell<Option<&'a Slot<H>>>,
    side: Cell<PairSide>,
}

impl<H> Default for ReplySlot<'_, H> {
    fn default() -> Self {
        Self { writable: None.into(), readable: None.into(), side: PairSide::First.into() }
    }
}

impl<'a, H> ReplySlot<'a, H> {
    /// Starts to use a slot, unless it has one.
    ///
    /// # Safety
    /// The slot was all zero at first. Its only other user is the peer's end, which has the other side.
    pub unsafe fn attach(&self, slot: &'a Slot<H>, side: PairSide) {
        if self.writable.get().or(self.readable.get()).is_none() {
            self.side.set(side);
            if side == PairSide::First { &self.writable } else { &self.readable }.set(Some(slot));
        }
    }

    /// The slot, if it is this rank's turn to write it.
    #[inline(always)]
    pub(super) fn writable(&self) -> Option<&'a Slot<H>> {
        self.writable.get()
    }

    /// Publishes the packet with this number, which has been written to the [`Self::writable`] slot.
    #[inline(always)]
    pub(super) fn publish(&self, slot: &'a Slot<H>, number: u32) {
        slot.stamp.store(number << 2 | self.side.get() as u32, Release);
        self.writable.set(None);
        self.readable.set(Some(slot));
    }

    /// The slot, if it holds the peer's packet with this number.
    #[inline(always)]
    pub(super) fn peek(&self, number: u32) -> Option<&'a Slot<H>> {
        // Acquires `publish`.
        let stamp = || number << 2 | (self.side.get() as u32 ^ 3);
        self.readable.get().filter(|slot| slot.stamp.load(Acquire) == stamp())
    }

    /// Notes that the packet from [`Self::peek`] has been read.
    #[inline(always)]
    pub(super) fn release(&self, slot: &'a Slot<H>) {
        self.readable.set(None);
        self.writable.set(Some(slot));
    }
}
