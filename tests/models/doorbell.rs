//! A receiver hears of every ring with a packet, whether it is new or has been forgotten.

use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::Arc;
use loom::thread;

use crate::bell::{Doorbell, DoorbellEntry};
use crate::explore;
use crate::sync::{AtomicU32, grace};

/// Two rings, named 1 and 2, each a tag and a count of packets.
#[derive(Default)]
struct Receiver {
    bell: Doorbell,
    rings: [(DoorbellEntry, AtomicU32); 2],
}

impl Receiver {
    fn send(&self, name: u64) {
        let (tag, packets) = &self.rings[name as usize - 1];
        packets.fetch_add(1, Release);
        self.bell.ring(tag, name);
    }

    fn answer(&self) -> Vec<u64> {
        std::iter::successors(self.bell.take(), |&name| self.rings[name as usize - 1].0.next())
            .take(3)
            .collect()
    }
}

#[test]
fn new_rings_are_each_heard_once() {
    explore(|| {
        let receiver = Arc::new(Receiver::default());
        let senders = [1, 2].map(|name| {
            let receiver = receiver.clone();
            thread::spawn(move || (0..2).for_each(|_| receiver.send(name)))
        });
        let mut heard = receiver.answer();
        assert!(heard.iter().all(|&name| receiver.rings[name as usize - 1].1.load(Acquire) > 0));
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        heard.extend(receiver.answer());
        heard.sort_unstable();
        assert_eq!(heard, [1, 2]);
    });
}

#[test]
fn a_packet_sent_as_its_ring_is_forgotten_is_seen_or_rings() {
    explore(|| {
        let receiver = Arc::new(Receiver::default());
        receiver.send(1);
        assert_eq!(receiver.answer(), [1]);
        let theirs = receiver.clone();
        let sender = thread::spawn(move || theirs.send(1));
        let (tag, packets) = &receiver.rings[0];
        tag.rearm();
        grace();
        let seen = packets.load(Acquire) == 2;
        sender.join().unwrap();
        assert!(seen || receiver.answer() == [1]);
    });
}
