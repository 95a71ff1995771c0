//! A queue of packets with one producer and one consumer. A packet is a header and a payload of bytes.
//!
//! As in FastForward, a slot holds its own stamp, so the consumer finds a packet and the news of it in one cache line.
//! A payload longer than [`INLINE`] lies in the ring's circular payload area. The producer reads how far the consumer
//! has come only when the ring seems full.
//!
//! Once the two ends are made, nothing is unsafe. Only a [`Reservation`] can write, and publishing uses it up. Only an
//! [`Incoming`] packet can be read, and releasing uses it up.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::reply_slot::ReplySlot;
use super::slot::{INLINE, Slot, SlotContents};
use super::sync::{AtomicU64, PayloadArea};

/// The payload area is handed out in whole cache lines.
const GRAIN: u32 = 64;

/// Slots are shuffled within runs of so many, so that a long ring's pages are still touched one run at a time.
const RUN: usize = 512;

/// Keeps the consumer's processor from seeing a stream, and fetching the lines that the producer is about to write.
/// The first 2^k triangular numbers all differ in their last k bits.
#[inline(always)]
fn shuffled(index: usize) -> usize {
    let within = index % RUN;
    index - within + within * (within + 1) / 2 % RUN
}

/// The shared parts of a ring, all zero at first.
pub struct Ring<'a, H> {
    /// A power of two in number. A stamp is the number of packets that the slots have carried, its own included.
    pub slots: &'a [Slot<H>],
    /// A power of two in length. A payload of over half of it may never fit.
    pub area: PayloadArea<'a>,
    /// The consumer's [`Position`]. Only it writes this.
    pub consumed: &'a AtomicU64,
}

/// The slots, and the bytes of the payload area, used so far. Both wrap.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    slots: u32,
    bytes: u32,
}

impl<'a, H> Ring<'a, H> {
    #[inline(always)]
    fn slot(&self, number: u32) -> &'a Slot<H> {
        let mask = self.slots.len() - 1;
        // SAFETY: the makers of the two ends vouched that there are slots, so the mask keeps within them.
        unsafe { self.slots.get_unchecked(shuffled(number as usize & mask) & mask) }
    }

    /// The offset of a payload of `len` bytes that comes after `used` others, and the bytes used after it. One that
    /// would straddle the area's end starts a new lap.
    ///
    /// A lap runs from the top down. The consumer's processor fetches on past the bytes that it reads, and would
    /// otherwise take the lines that the producer needs next.
    #[inline(always)]
    fn place(&self, used: u32, len: usize) -> (usize, u32) {
        let size = self.area.size();
        let (bytes, left) = ((len as u32).next_multiple_of(GRAIN), size - (used & (size - 1)));
        let (top, skipped) = if bytes > left { (size, left) } else { (left, 0) };
        (top.wrapping_sub(bytes) as usize, used.wrapping_add(skipped + bytes))
    }
}

/// The writing end.
pub struct Producer<'a, H> {
    ring: Ring<'a, H>,
    reply: &'a ReplySlot<'a, H>,
    at: Position,
    /// Where the consumer stood at the last look.
    seen: Position,
    sent: u32,
}

impl<'a, H> Producer<'a, H> {
    /// # Safety
    /// The ring is as its fields say, it is new, and this is its only producer. `reply` serves only this producer and
    /// this rank's consumer for the same peer.
    pub unsafe fn new(ring: Ring<'a, H>, reply: &'a ReplySlot<'a, H>) -> Self {
        Self { ring, reply, at: Position::default(), seen: Position::default(), sent: 0 }
    }

    /// Goes on in another ring.
    ///
    /// # Safety
    /// As for [`Self::new`]. The consumer moves there after the last packet that has been published.
    pub unsafe fn move_to(&mut self, ring: Ring<'a, H>) {
        (self.ring, self.at, self.seen) = (ring, Position::default(), Position::default());
    }

    /// Whether [`Self::reserve`] would succeed.
    #[inline(always)]
    pub fn fits(&self, len: usize) -> bool {
        let in_use = || self.ring.place(self.at.bytes, len).1.wrapping_sub(self.seen.bytes);
        self.has_slots(2) && (len <= INLINE || len <= u16::MAX.into() && in_use() <= self.ring.area.size())
    }

    #[inline(always)]
    fn has_slots(&self, slots: u32) -> bool {
        self.at.slots.wrapping_sub(self.seen.slots) + slots <= self.ring.slots.len() as u32
    }

    /// Room for a packet with a payload of `len` bytes, if the last [`Self::look`] found enough. One slot stays free.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Option<Reservation<'_, 'a, H>> {
        self.fits(len).then_some(Reservation { producer: self, len })
    }

    /// The same for a payload of up to [`INLINE`] bytes, which may take that last slot: to announce a move.
    pub fn reserve_last(&mut self, len: usize) -> Option<Reservation<'_, 'a, H>> {
        (len <= INLINE && self.has_slots(1)).then_some(Reservation { producer: self, len })
    }

    /// The packets published so far, in all its rings. It wraps.
    pub fn sent(&self) -> u32 {
        self.sent
    }

    /// Whether the consumer had released all slots and payloads at the last look.
    pub fn is_drained(&self) -> bool {
        self.at == self.seen
    }

    /// Looks how far the consumer has come, and gives the bytes that it has released since the last look.
    pub fn look(&mut self) -> usize {
        // Acquires `Incoming::release`: the consumer has done with all before this position.
        let word = self.ring.consumed.load(Acquire);
        let now = Position { slots: word as u32, bytes: (word >> 32) as u32 };
        let before = std::mem::replace(&mut self.seen, now);
        now.slots.wrapping_sub(before.slots) as usize * size_of::<Slot<H>>()
            + now.bytes.wrapping_sub(before.bytes) as usize
    }

    /// Where the next payload would lie if it had `len` bytes, over [`INLINE`], to prefetch.
    #[inline(always)]
    pub fn upcoming_payload(&self, len: usize) -> *const u8 {
        self.ring.area.address(self.ring.place(self.at.bytes, len).0)
    }
}

/// The right to write one packet. Dropping it sends nothing.
pub struct Reservation<'p, 'a, H> {
    producer: &'p mut Producer<'a, H>,
    len: usize,
}

impl<H> Reservation<'_, '_, H> {
    /// Has `fill` write the payload, and publishes the packet. An inline payload should be written in one go: the
    /// consumer polls that line, and would take it back in between.
    #[inline(always)]
    pub fn publish(self, header: H, fill: impl FnOnce(&mut [u8])) {
        /// How far ahead slots are fetched, so that the transfers for a burst of packets overlap.
        const AHEAD: u32 = 8;
        let Self { producer: Producer { ring, reply, at, sent, .. }, len } = self;
        let reply_slot = reply.writable();
        let slot = reply_slot.unwrap_or_else(|| ring.slot(at.slots));
        // SAFETY: the reservation found the next slot and the payload's place released, and the reply slot is writable
        // only once its last packet is. The consumer reads neither before the stamp says so.
        slot.contents.with_mut(
            #[inline(always)]
            |contents| unsafe {
                if len <= INLINE {
                    fill(std::slice::from_raw_parts_mut((&raw mut (*contents).inline).cast(), len));
                } else {
                    let (offset, used) = ring.place(at.bytes, len);
                    fill(std::slice::from_raw_parts_mut(ring.area.for_writing(offset, len), len));
                    at.bytes = used;
                }
                (*contents).len = len as u16;
                (&raw mut (*contents).header).write(header);
            },
        );
        if reply_slot.is_some() {
            reply.publish(slot, *sent);
        } else {
            at.slots = at.slots.wrapping_add(1);
            slot.stamp.store(at.slots, Release);
            crate::base::copy::prefetch_for_write(ring.slot(at.slots.wrapping_add(AHEAD)));
        }
        *sent = sent.wrapping_add(1);
    }
}

/// The reading end.
pub struct Consumer<'a, H> {
    ring: Ring<'a, H>,
    reply: &'a ReplySlot<'a, H>,
    at: Position,
    /// The packets released so far, in all its rings.
    taken: u32,
}

impl<'a, H> Consumer<'a, H> {
    /// # Safety
    /// The ring is as its fields say, nothing has been taken from it, and this is its only consumer. `reply` is as for
    /// [`Producer::new`].
    pub unsafe fn new(ring: Ring<'a, H>, reply: &'a ReplySlot<'a, H>) -> Self {
        Self { ring, reply, at: Position::default(), taken: 0 }
    }

    /// Goes on in another ring.
    ///
    /// # Safety
    /// As for [`Self::new`]. The producer moved there after the last packet that has been released.
    pub unsafe fn move_to(&mut self, ring: Ring<'a, H>) {
        (self.ring, self.at) = (ring, Position::default());
    }

    /// The slot of the next packet, and whether that is one of the ring's.
    #[inline(always)]
    fn next(&self) -> Option<(&'a Slot<H>, bool)> {
        let slot = self.ring.slot(self.at.slots);
        // Acquires `Reservation::publish`. It comes first: a later packet seen here makes one in the reply slot visible.
        let is_published = slot.stamp.load(Acquire) == self.at.slots.wrapping_add(1);
        match self.reply.peek(self.taken) {
            Some(reply) => Some((reply, false)),
            None => is_published.then_some((slot, true)),
        }
    }

    #[inline(always)]
    pub fn has_packet(&self) -> bool {
        self.next().is_some()
    }

    /// The next packet. It stays the next until it is released.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<Incoming<'_, 'a, H>> {
        let (slot, in_ring) = self.next()?;
        // SAFETY: nobody writes a published packet until it is released.
        let len = slot.contents.with(|contents| unsafe { (*contents).len }).into();
        Some(Incoming { consumer: self, slot, len, in_ring })
    }
}

/// A packet that has arrived.
pub struct Incoming<'c, 'a, H> {
    consumer: &'c mut Consumer<'a, H>,
    slot: &'a Slot<H>,
    len: usize,
    in_ring: bool,
}

impl<H: Copy> Incoming<'_, '_, H> {
    #[inline(always)]
    fn contents(&self) -> &SlotContents<H> {
        // SAFETY: nobody writes a published packet until it is released, which ends this borrow.
        self.slot.contents.with(|contents| unsafe { &*contents })
    }

    #[inline(always)]
    pub fn header(&self) -> H {
        self.contents().header
    }

    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        let (Consumer { ring, at, .. }, len) = (&*self.consumer, self.len);
        if len <= INLINE {
            return &self.contents().inline[..len];
        }
        // SAFETY: the producer found the same place, within the area, and leaves it alone as it does the slot.
        unsafe { std::slice::from_raw_parts(ring.area.for_reading(ring.place(at.bytes, len).0, len), len) }
    }

    /// The slot that lies `ahead` after the ring's next, to prefetch.
    #[inline(always)]
    pub fn upcoming(&self, ahead: u32) -> *const Slot<H> {
        self.consumer.ring.slot(self.consumer.at.slots.wrapping_add(ahead))
    }

    /// Gives its slot and its payload's place back to the producer.
    #[inline(always)]
    pub fn release(self) {
        let Self { consumer: Consumer { ring, reply, at, taken }, slot, len, in_ring } = self;
        *taken = taken.wrapping_add(1);
        if len > INLINE {
            at.bytes = ring.place(at.bytes, len).1;
        }
        at.slots = at.slots.wrapping_add(in_ring.into());
        ring.consumed.store(u64::from(at.bytes) << 32 | u64::from(at.slots), Release);
        if !in_ring {
            reply.release(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn shuffling_uses_each_slot_once() {
        for len in (1..13).map(|bits| 1 << bits) {
            let mut slots: Vec<_> = (0..len).map(|index| super::shuffled(index) % len).collect();
            slots.sort_unstable();
            assert!(slots.into_iter().eq(0..len), "{len} slots");
        }
    }
}
