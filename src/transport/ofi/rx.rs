//! Takes frames off the wire and hands their records on, one thread at a time.
//!
//! Completions come first: the queue is drained, its frames are dealt with, and their buffers are posted again,
//! before any receipt lets a peer send more.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use super::bounce::BounceBuffer;
use super::channel::packet_head;
use super::frame::{self, FrameHeader, RecordHeader};
use super::{Network, am, lock};
use crate::base::Peer;
use crate::base::slab::Id;
use crate::job::LANES;
use crate::p2p::lane::Lane;
use crate::runtime::engine;
use crate::transport::packet::{Kind, unaddressed};

/// Room for what one look at the completion queue gives.
#[derive(Default)]
pub struct Completions {
    frames: VecDeque<BounceBuffer>,
    fetched: Vec<Id>,
}

/// The packets that came while their lanes could not be had: the helper never has one.
///
/// Credit bounds them, as it does the messages that wait for a receive.
#[derive(Default)]
pub struct Inboxes {
    /// A bit for each lane that has any.
    filled: AtomicU32,
    runs: [Mutex<Vec<Run>>; LANES],
}

/// Records in a row, and their sender.
type Run = (Peer, Vec<u8>);

impl Inboxes {
    /// Gives a packet to its lane if that is allowed and keeps the order, and otherwise keeps it.
    fn deliver(&self, from: Peer, head: RecordHeader, payload: &[u8], has_lanes: bool) {
        let number = usize::from(head.lane);
        if has_lanes
            && let Some(mut lane) = engine().try_lane(number)
            && self.filled.load(Acquire) & 1 << number == 0
        {
            return lane.take_far(from, head, payload);
        }
        let mut runs = lock(&self.runs[number]);
        if !runs
            .last()
            .is_some_and(|(peer, run)| *peer == from && run.len() + head.size() <= frame::MAX_RECORD)
        {
            runs.push((from, Vec::new()));
        }
        frame::append(&mut runs.last_mut().expect("an open run").1, head, payload);
        self.filled.fetch_or(1 << number, Release);
    }

    /// Gives the lanes what was kept for them, and says whether there was any.
    pub fn empty(&self) -> bool {
        let filled = self.filled.load(Acquire);
        let lanes =
            (0..LANES).filter(|number| filled & 1 << number != 0).filter_map(|n| engine().try_lane(n));
        lanes.map(|mut lane| self.empty_into(&mut lane)).count() > 0
    }

    pub fn empty_into(&self, lane: &mut Lane) {
        let runs = {
            let mut runs = lock(&self.runs[lane.number]);
            self.filled.fetch_and(!(1 << lane.number), Release);
            std::mem::take(&mut *runs)
        };
        for (from, run) in runs {
            frame::records(&run).for_each(|(head, payload)| lane.take_far(from, head, payload));
        }
    }
}

impl Network {
    /// Like [`Self::pump`], unless a thread is at it already. That may be the caller itself.
    pub(super) fn try_pump(&self, has_lanes: bool) -> bool {
        self.intake.try_lock().is_ok_and(|mut intake| self.pump(&mut intake, has_lanes))
    }

    /// Sends what is held, and deals with what has arrived. Says whether anything moved.
    /// With `has_lanes`, the calling thread may enter the lanes.
    pub(super) fn pump(&self, Completions { frames, fetched }: &mut Completions, has_lanes: bool) -> bool {
        let mut wire = lock(&self.wire);
        let moved = wire.push_all();
        wire.poll(frames, fetched);
        if frames.is_empty() && fetched.is_empty() && !wire.refused {
            return moved;
        }
        let (moved, mut ended) = (moved || !frames.is_empty() || !fetched.is_empty(), 0);
        wire.serving = true;
        for fetch in fetched.drain(..) {
            // Both ends hear of it now, so the sender does not depend on this rank's next call.
            let (from, lane, requests) = wire.end_fetch(fetch);
            let head = |kind, request| packet_head(lane, kind, unaddressed(request), 0);
            wire.write(from, head(Kind::READ_BY_PEER, requests.send));
            drop(wire);
            self.inboxes.deliver(from, head(Kind::READ_DONE, requests.receive), &[], has_lanes);
            (wire, ended) = (lock(&self.wire), ended + 1);
        }
        while let Some(sheet) = frames.pop_front() {
            let mut due = wire.admit(sheet);
            while let Some((from, sheet)) = due {
                drop(wire);
                for (head, payload) in frame::records(&sheet.bytes()[size_of::<FrameHeader>()..]) {
                    match head.lane {
                        RecordHeader::CALL => am::take(from, head, payload),
                        _ => self.inboxes.deliver(from, head, payload, has_lanes),
                    }
                }
                (wire, ended) = (lock(&self.wire), ended + 1);
                due = wire.dismiss(from, sheet).map(|next| (from, next));
            }
        }
        if ended > 0 {
            engine().control.wakeup.wake();
            wire.traffic().ended.fetch_add(ended, SeqCst);
        }
        wire.serving = false;
        let posted = wire.post();
        wire.or_abort(posted);
        let moved = wire.push_all() || moved;
        if wire.refused && std::mem::take(&mut wire.unwatched) {
            self.helper.wake();
        }
        moved
    }
}
