//! A receiver hears of every channel with a packet, whether it is new or has been rearmed.

use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::Arc;
use loom::thread;

use crate::doorbell::{Doorbell, DoorbellEntry, Silenced};
use crate::explore;
use crate::sync::{AtomicU32, delay};

/// Two channels, named 1 and 2, each an entry and a count of packets.
#[derive(Default)]
struct Receiver {
    doorbell: Doorbell,
    channels: [(DoorbellEntry, AtomicU32); 2],
}

impl Receiver {
    fn send(&self, name: u64) {
        let (entry, packets) = &self.channels[name as usize - 1];
        packets.fetch_add(1, Release);
        self.doorbell.ring(entry, name);
    }

    fn take(&self) -> (Vec<u64>, Vec<Silenced<'_>>) {
        let (mut next, mut names, mut channels) = (self.doorbell.take(), Vec::new(), Vec::new());
        while let Some(announced) = next {
            let (name, channel) = (announced.name(), &self.channels[announced.name() as usize - 1]);
            assert!(!names.contains(&name) && channel.1.load(Acquire) > 0);
            let silenced;
            (silenced, next) = announced.pop(&channel.0);
            names.push(name);
            channels.push(silenced);
        }
        (names, channels)
    }
}

fn sender(receiver: &Arc<Receiver>, names: &'static [u64]) -> thread::JoinHandle<()> {
    let receiver = receiver.clone();
    thread::spawn(move || names.iter().for_each(|&name| receiver.send(name)))
}

#[test]
fn new_channels_are_each_heard_once() {
    explore(|| {
        let receiver = Arc::new(Receiver::default());
        let senders = [sender(&receiver, &[1, 1]), sender(&receiver, &[2])];
        let theirs = receiver.clone();
        let mut heard = thread::spawn(move || theirs.take().0).join().unwrap();
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        heard.extend(receiver.take().0);
        heard.sort_unstable();
        assert_eq!(heard, [1, 2]);
    });
}

#[test]
fn a_packet_sent_as_its_channel_is_rearmed_is_seen_or_rings() {
    explore(|| {
        let receiver = Arc::new(Receiver::default());
        [2, 1].into_iter().for_each(|name| receiver.send(name));
        let sender = sender(&receiver, &[1]);
        let (names, channels) = receiver.take();
        assert_eq!(names, [1, 2]);
        channels.into_iter().for_each(Silenced::rearm);
        delay();
        let is_seen = receiver.channels[0].1.load(Acquire) == 2;
        sender.join().unwrap();
        let again = receiver.take().0;
        assert!(again == [1] || is_seen && again.is_empty(), "{again:?}");
    });
}
