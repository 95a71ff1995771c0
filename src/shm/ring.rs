//! A queue with one producer and one consumer.
//!
//! A slot holds its own stamp, so the consumer finds a value and the news of it in one cache line.
//! A value may bring along bytes in the ring's *space*, a circular area that the ring only keeps
//! account of. The producer reads how far the consumer has come only when the ring seems full.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::sync::{AtomicU32, AtomicU64, UnsafeCell};

/// Space is handed out in whole cache lines.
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

/// One place in a ring. Only the producer writes it.
#[repr(C, align(64))]
pub struct Slot<T> {
    /// The number of values that the ring has carried, this one included.
    pub(super) stamp: AtomicU32,
    pub(super) value: UnsafeCell<T>,
}

// SAFETY: only the ends of a ring or a baton touch the value, and its stamp hands it from one to the other.
unsafe impl<T: Send> Sync for Slot<T> {}

/// The shared parts of a ring, all zero at first.
pub struct Ring<'a, T> {
    /// A power of two in number, and at least two.
    pub slots: &'a [Slot<T>],
    /// Bytes of space: a power of two, and at least twice what one value brings.
    pub space: u32,
    /// The consumer's [`Position`]. Only it writes this.
    pub consumed: &'a AtomicU64,
}

/// Slots and bytes of space used so far. Both wrap.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    slots: u32,
    space: u32,
}

impl<T> Ring<'_, T> {
    #[inline(always)]
    fn slot(&self, number: u32) -> &Slot<T> {
        let mask = self.slots.len() - 1;
        // SAFETY: the makers of the two ends vouched that there are slots, so the mask keeps within them.
        unsafe { self.slots.get_unchecked(shuffled(number as usize & mask) & mask) }
    }

    /// Where `bytes` that come at `at` start in the space, and the position after them.
    /// Bytes that would straddle the end start a new lap.
    ///
    /// A lap runs from the top down. The consumer's processor fetches on past the bytes that it reads, and
    /// would otherwise take the lines that the producer needs next.
    #[inline(always)]
    fn place(&self, at: Position, bytes: u32) -> (usize, Position) {
        if bytes == 0 {
            return (0, at);
        }
        let (bytes, left) = (bytes.next_multiple_of(GRAIN), self.space - (at.space & (self.space - 1)));
        let (top, skipped) = if bytes > left { (self.space, left) } else { (left, 0) };
        ((top - bytes) as usize, Position { space: at.space.wrapping_add(skipped + bytes), ..at })
    }
}

/// The writing end.
pub struct Producer<'a, T> {
    ring: Ring<'a, T>,
    at: Position,
    /// Where the consumer stood at the last look.
    seen: Position,
}

impl<'a, T> Producer<'a, T> {
    /// # Safety
    /// The ring is as its fields say, it is new, and this is its only producer.
    pub unsafe fn new(ring: Ring<'a, T>) -> Self {
        Self { ring, at: Position::default(), seen: Position::default() }
    }

    /// Whether, going by the last look, `slots` values fit if the first brings `bytes` along.
    #[inline(always)]
    pub fn fits(&self, slots: u32, bytes: u32) -> bool {
        let (_, after) = self.ring.place(self.at, bytes);
        self.unread() + slots <= self.ring.slots.len() as u32
            && after.space.wrapping_sub(self.seen.space) <= self.ring.space
    }

    /// The values that the consumer had yet to take at the last look.
    #[inline(always)]
    pub fn unread(&self) -> u32 {
        self.at.slots.wrapping_sub(self.seen.slots)
    }

    /// Whether the consumer had done with all slots and all space at the last look.
    pub fn is_drained(&self) -> bool {
        self.at == self.seen
    }

    /// Looks how far the consumer has come, and gives the bytes of slots and space that it has freed since the last look.
    pub fn look(&mut self) -> usize {
        // Acquires `Consumer::advance`: the consumer has done with all before this position.
        let word = self.ring.consumed.load(Acquire);
        let now = Position { slots: word as u32, space: (word >> 32) as u32 };
        let before = std::mem::replace(&mut self.seen, now);
        now.slots.wrapping_sub(before.slots) as usize * size_of::<Slot<T>>()
            + now.space.wrapping_sub(before.space) as usize
    }

    /// Takes `bytes` of the space for the next value, and gives their offset. They are this end's to
    /// write if `fits` has said yes. The value may go by a baton instead of a slot.
    #[inline(always)]
    pub fn claim(&mut self, bytes: u32) -> usize {
        let (offset, after) = self.ring.place(self.at, bytes);
        self.at = after;
        offset
    }

    /// The offset that a claim of `bytes` would give now.
    #[inline(always)]
    pub fn next_offset(&self, bytes: u32) -> usize {
        self.ring.place(self.at, bytes).0
    }

    /// The slot of the value `ahead` after the next, to prefetch.
    #[inline(always)]
    pub fn upcoming(&self, ahead: u32) -> *const Slot<T> {
        self.ring.slot(self.at.slots.wrapping_add(ahead))
    }

    /// The place of the next value. It is this end's to write if `fits` has said yes.
    #[inline(always)]
    pub fn value(&self) -> *mut T {
        self.ring.slot(self.at.slots).value.with_mut(|value| value)
    }

    /// Publishes the next value.
    ///
    /// # Safety
    /// `fits` has said yes, and a valid `T` has been written to [`Self::value`].
    #[inline(always)]
    pub unsafe fn push(&mut self) {
        let slot = self.ring.slot(self.at.slots);
        self.at.slots = self.at.slots.wrapping_add(1);
        slot.stamp.store(self.at.slots, Release);
    }
}

/// The reading end.
pub struct Consumer<'a, T> {
    ring: Ring<'a, T>,
    at: Position,
}

impl<'a, T> Consumer<'a, T> {
    /// # Safety
    /// The ring is as its fields say, nothing has been taken from it, and this is its only consumer.
    pub unsafe fn new(ring: Ring<'a, T>) -> Self {
        Self { ring, at: Position::default() }
    }

    /// The next value. It stays in place until [`Self::advance`].
    #[inline(always)]
    pub fn peek(&self) -> Option<*const T> {
        let slot = self.ring.slot(self.at.slots);
        // Acquires `Producer::push`.
        (slot.stamp.load(Acquire) == self.at.slots.wrapping_add(1)).then(|| slot.value.with(|value| value))
    }

    /// The slot of the value `ahead` after the next, to prefetch.
    #[inline(always)]
    pub fn upcoming(&self, ahead: u32) -> *const Slot<T> {
        self.ring.slot(self.at.slots.wrapping_add(ahead))
    }

    /// The offset in the space of the `bytes` that the next value brought along.
    #[inline(always)]
    pub fn offset(&self, bytes: u32) -> usize {
        self.ring.place(self.at, bytes).0
    }

    /// Gives the `bytes` that the next value brought along back to the producer, and its slot if it
    /// came `in_slot`.
    ///
    /// # Safety
    /// That value has been seen, and nothing reads it or its bytes any more.
    #[inline(always)]
    pub unsafe fn advance(&mut self, bytes: u32, in_slot: bool) {
        self.at = self.ring.place(self.at, bytes).1;
        self.at.slots = self.at.slots.wrapping_add(in_slot.into());
        self.ring.consumed.store(u64::from(self.at.space) << 32 | u64::from(self.at.slots), Release);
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
