//! The ring hands over packets and their payloads in order, and reuses no place too early.

use loom::sync::Arc;
use loom::thread;

use crate::explore;
use crate::reply_slot::{PairSide, ReplySlot};
use crate::ring::{Consumer, Producer, Ring};
use crate::slot::{Slot, SlotContents};
use crate::sync::{AtomicU32, AtomicU64, Lines, PayloadArea, UnsafeCell};

struct Memory {
    slots: Vec<Slot<u8>>,
    area: Lines,
    consumed: AtomicU64,
}

fn slot() -> Slot<u8> {
    Slot {
        stamp: AtomicU32::new(0),
        contents: UnsafeCell::new(SlotContents { len: 0, header: 0, inline: [0; _] }),
    }
}

impl Memory {
    /// A ring of so many slots, and four lines for payloads.
    fn new(slots: usize) -> Self {
        Self {
            slots: (0..slots).map(|_| slot()).collect(),
            area: Lines::default(),
            consumed: AtomicU64::new(0),
        }
    }

    fn ring(&self) -> Ring<'_, u8> {
        Ring { slots: &self.slots, area: PayloadArea(&self.area), consumed: &self.consumed }
    }
}

/// Sends a packet whose header and payload are its number.
fn send(producer: &mut Producer<'_, u8>, len: usize) {
    while !producer.fits(len) {
        if producer.look() == 0 {
            thread::yield_now();
        }
    }
    let number = producer.sent() as u8;
    producer.reserve(len).unwrap().publish(number, |payload| payload.fill(number));
}

fn receive(consumer: &mut Consumer<'_, u8>, number: u8, len: usize) {
    while !consumer.has_packet() {
        thread::yield_now();
    }
    let packet = consumer.peek().unwrap();
    assert_eq!((packet.header(), packet.payload()), (number, &vec![number; len][..]));
    packet.release();
}

/// Passes one packet for each length through a ring of `slots` slots.
fn pass(slots: usize, lengths: &'static [usize]) {
    explore(move || {
        let memory = Arc::new(Memory::new(slots));
        let theirs = memory.clone();
        let sender = thread::spawn(move || {
            let reply = ReplySlot::default();
            // SAFETY: the ring is new, and has no other producer.
            let mut producer = unsafe { Producer::new(theirs.ring(), &reply) };
            lengths.iter().for_each(|&len| send(&mut producer, len));
            // The pages of a drained ring's area may be given back, which clears them.
            producer.look();
            if producer.is_drained() {
                theirs.ring().area.for_writing(0, 256);
            }
        });
        let reply = ReplySlot::default();
        // SAFETY: the ring has no other consumer.
        let mut consumer = unsafe { Consumer::new(memory.ring(), &reply) };
        (0..).zip(lengths).for_each(|(number, &len)| receive(&mut consumer, number, len));
        sender.join().unwrap();
        assert!(!consumer.has_packet());
    });
}

#[test]
fn slots_are_reused_only_after_they_are_read() {
    pass(2, &[0, 40, 1]);
}

#[test]
fn payloads_wrap_without_straddling_the_end() {
    pass(4, &[64, 100, 128, 41]);
}

#[test]
fn payloads_go_from_the_top_down_and_the_last_slot_announces_a_move() {
    explore(|| {
        let (memory, next, replies) = (Memory::new(2), Memory::new(2), <[ReplySlot<'_, u8>; 2]>::default());
        // SAFETY: each ring has these two ends, which move together.
        unsafe {
            let mut producer = Producer::new(memory.ring(), &replies[0]);
            let mut consumer = Consumer::new(memory.ring(), &replies[1]);
            for (number, (len, offset)) in (0..).zip([(64, 192), (100, 64), (128, 128), (128, 0), (41, 192)])
            {
                assert_eq!(producer.upcoming_payload(len), memory.ring().area.address(offset));
                send(&mut producer, len);
                let ahead = consumer.peek().unwrap().upcoming(1);
                assert_eq!(ahead, &raw const memory.slots[usize::from(number + 1) % 2]);
                receive(&mut consumer, number, len);
            }
            producer.look();
            assert!([257, 1 << 32].into_iter().all(|len| !producer.fits(len)));
            send(&mut producer, 0);
            assert!(producer.reserve(0).is_none() && producer.reserve_last(41).is_none());
            producer.reserve_last(0).unwrap().publish(6, |_| {});
            assert!(producer.reserve_last(0).is_none());
            producer.move_to(next.ring());
            send(&mut producer, 64);
            (5..7).for_each(|number| receive(&mut consumer, number, 0));
            consumer.move_to(next.ring());
            receive(&mut consumer, 7, 64);
        }
    });
}

/// Sends (`true`) and receives (`false`) as a script says.
fn converse((rings, slot): &([Memory; 2], Slot<u8>), side: PairSide, script: &[bool]) {
    let (mine, reply, mut numbers) = (usize::from(side == PairSide::Second), ReplySlot::default(), 0..);
    // SAFETY: each side makes its own ends.
    let (mut producer, mut consumer) = unsafe {
        reply.attach(slot, side);
        (Producer::new(rings[mine].ring(), &reply), Consumer::new(rings[1 - mine].ring(), &reply))
    };
    for &sends in script {
        if sends { send(&mut producer, 1) } else { receive(&mut consumer, numbers.next().unwrap(), 1) }
    }
}

#[test]
fn packets_keep_their_order_between_reply_slot_and_ring() {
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
