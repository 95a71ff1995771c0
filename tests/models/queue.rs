//! The ring hands over values and their space in order, and reuses neither too early.

use loom::sync::Arc;
use loom::thread;

use crate::baton::{PairSide, ReplySlot};
use crate::explore;
use crate::ring::{Consumer, Producer, Ring, Slot};
use crate::sync::{AtomicU32, AtomicU64, UnsafeCell};

const LINE: usize = 64;

struct Memory {
    slots: Vec<Slot<u32>>,
    /// A cell for each line of the space. Loom reports any access to one that races.
    space: Vec<UnsafeCell<u32>>,
    consumed: AtomicU64,
}

fn slot() -> Slot<u32> {
    Slot { stamp: AtomicU32::new(0), value: UnsafeCell::new(0) }
}

impl Memory {
    /// A ring of so many slots, and four lines of space.
    fn new(slots: usize) -> Self {
        let space = (0..4).map(|_| UnsafeCell::new(0)).collect();
        Self { slots: (0..slots).map(|_| slot()).collect(), space, consumed: AtomicU64::new(0) }
    }

    fn ring(&self) -> Ring<'_, u32> {
        Ring { slots: &self.slots, space: (self.space.len() * LINE) as u32, consumed: &self.consumed }
    }

    fn lines(&self, offset: usize, bytes: u32) -> &[UnsafeCell<u32>] {
        &self.space[offset / LINE..][..(bytes as usize).div_ceil(LINE)]
    }
}

/// Passes one value for each length through a ring of `slots` slots.
fn pass(slots: usize, lengths: &'static [u32]) {
    explore(move || {
        let memory = Arc::new(Memory::new(slots));
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            // SAFETY: the ring is new, and has no other producer.
            let mut producer = unsafe { Producer::new(theirs.ring()) };
            for (number, &bytes) in (1..).zip(lengths) {
                while !producer.fits(1, bytes) {
                    if producer.look() == 0 {
                        thread::yield_now();
                    }
                }
                let (foretold, offset) = (producer.next_offset(bytes), producer.claim(bytes));
                assert_eq!(foretold, offset);
                let (lines, next) = (theirs.lines(offset, bytes), producer.upcoming(1));
                // SAFETY: it fits, and loom checks that nobody else is at these cells.
                unsafe {
                    lines.iter().for_each(|line| line.with_mut(|line| *line = number));
                    *producer.value() = number;
                    producer.push();
                }
                assert!(producer.upcoming(0) == next && theirs.slots.as_ptr_range().contains(&next));
            }
            // The space of a drained ring may be given back, which clears it.
            producer.look();
            if producer.is_drained() {
                // SAFETY: loom checks that the consumer has done with these cells.
                unsafe { theirs.lines(0, 256).iter().for_each(|line| line.with_mut(|line| *line = 0)) };
            }
        });
        // SAFETY: the ring has no other consumer.
        let mut consumer = unsafe { Consumer::new(memory.ring()) };
        for (number, &bytes) in (1..).zip(lengths) {
            let value = loop {
                match consumer.peek() {
                    Some(value) => break value,
                    None => thread::yield_now(),
                }
            };
            // SAFETY: the value has been peeked, and loom checks that nobody writes these cells.
            unsafe {
                assert_eq!(*value, number);
                for line in memory.lines(consumer.offset(bytes), bytes) {
                    assert_eq!(line.with(|line| *line), number);
                }
                consumer.advance(bytes, true);
            }
        }
        sender.join().unwrap();
        assert!(consumer.peek().is_none());
        assert_eq!(consumer.upcoming(0), &raw const memory.slots[lengths.len() % slots]);
    });
}

#[test]
fn slots_are_reused_only_after_they_are_read() {
    pass(2, &[0, 0, 0, 0]);
}

#[test]
fn space_wraps_without_straddling_its_end() {
    pass(4, &[64, 100, 128, 1]);
}

#[test]
fn space_goes_from_the_top_down_and_skips_what_is_too_short() {
    explore(|| {
        let memory = Memory::new(2);
        // SAFETY: the ring is new, and has no other producer.
        let mut producer = unsafe { Producer::new(memory.ring()) };
        let offsets = [64, 100, 128, 128, 1].map(|bytes| producer.claim(bytes));
        assert_eq!(offsets, [192, 64, 128, 0, 192]);
    });
}

/// Sends (`true`) and receives (`false`) as a script says, by the baton where it can.
fn converse((rings, baton): &([Memory; 2], Slot<u32>), side: PairSide, script: &[bool]) {
    let mine = usize::from(side == PairSide::Second);
    let (mut sent, mut taken) = (0, 0);
    // SAFETY: each side makes its own ends, the rings are never full, and loom checks the cells.
    unsafe {
        let (mut producer, mut consumer) =
            (Producer::new(rings[mine].ring()), Consumer::new(rings[1 - mine].ring()));
        let baton = ReplySlot::new(baton, side);
        for &sends in script {
            if sends {
                if baton.is_held() {
                    *baton.value() = sent;
                    baton.pass(sent);
                } else {
                    *producer.value() = sent;
                    producer.push();
                }
                sent += 1;
                continue;
            }
            let (value, in_slot) = loop {
                match (consumer.peek(), baton.peek(taken)) {
                    (_, Some(value)) => break (value, false),
                    (Some(value), None) => break (value, true),
                    (None, None) => thread::yield_now(),
                }
            };
            assert_eq!(*value, taken);
            consumer.advance(0, in_slot);
            if !in_slot {
                baton.take();
            }
            taken += 1;
        }
    }
}

#[test]
fn values_keep_their_order_between_baton_and_ring() {
    explore(|| {
        let pair = Arc::new(([Memory::new(4), Memory::new(4)], slot()));
        let theirs = pair.clone();
        let second = thread::spawn(move || {
            converse(&theirs, PairSide::Second, &[true, false, true, true, false, false])
        });
        converse(&pair, PairSide::First, &[true, true, false, false, true, false]);
        second.join().unwrap();
    });
}
