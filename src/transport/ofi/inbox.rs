//! Keeps the packets that arrive while their lane cannot be taken. The helper thread never takes one.
//!
//! Credit bounds them, as it does the messages that wait for a receive.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::fabric::RemotePacket;
use super::frame::{self, MAX_RECORD, RecordHeader};
use crate::base::Peer;
use crate::base::lock::lock;
use crate::job::LANES;

/// Has a lane take what its inbox holds, and then a new packet, if there is one. False if another thread has the lane.
pub type Deliver<'a> = &'a dyn Fn(usize, Option<RemotePacket<'_>>) -> bool;

#[derive(Default)]
pub struct Inboxes {
    /// A bit for each lane that has any.
    filled: AtomicU32,
    runs: [Mutex<Vec<RecordRun>>; LANES],
}

/// Records in a row, and their sender.
type RecordRun = (Peer, Vec<u8>);

impl Inboxes {
    /// Gives a packet to its lane if that is allowed, and otherwise keeps it.
    pub fn deliver(&self, from: Peer, header: RecordHeader, payload: &[u8], lanes: Option<Deliver<'_>>) {
        let number = usize::from(header.lane);
        if lanes.is_some_and(|deliver| deliver(number, Some(header.packet(from, payload)))) {
            return;
        }
        let mut runs = lock(&self.runs[number]);
        if !runs.last().is_some_and(|(peer, run)| *peer == from && run.len() + header.size() <= MAX_RECORD) {
            runs.push((from, Vec::new()));
        }
        frame::append(&mut runs.last_mut().expect("an open run").1, header, payload);
        self.filled.fetch_or(1 << number, Release);
    }

    /// Gives the lanes what was kept for them, and says whether there was any.
    pub fn empty(&self, deliver: Deliver<'_>) -> bool {
        let filled = self.filled.load(Acquire);
        (0..LANES).filter(|&lane| filled & 1 << lane != 0 && deliver(lane, None)).count() > 0
    }

    /// Hands out what was kept for a lane, which the caller holds.
    pub fn take(&self, lane: usize, take: &mut dyn FnMut(RemotePacket<'_>)) {
        if self.filled.load(Acquire) & 1 << lane == 0 {
            return;
        }
        let mut kept = lock(&self.runs[lane]);
        self.filled.fetch_and(!(1 << lane), Release);
        let runs = std::mem::take(&mut *kept);
        drop(kept);
        for (from, run) in runs {
            frame::records(&run).for_each(|(header, payload)| take(header.packet(from, payload)));
        }
    }
}
