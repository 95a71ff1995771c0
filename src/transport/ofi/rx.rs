//! Takes frames off the wire and hands their records on, one thread at a time.
//!
//! Completions come first: the queue is drained, its frames are dealt with, and their buffers are posted again,
//! before any receipt lets a peer send more.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use super::bounce::BounceBuffer;
use super::fabric::RemotePacket;
use super::frame::{self, FrameHeader, RecordHeader};
use super::{Network, am, lock};
use crate::base::Peer;
use crate::base::slab::Id;
use crate::job::LANES;
use crate::transport::packet::{HeaderWords, Kind};

/// Has a lane take what its inbox holds, and then a new packet, if there is one. False if another thread has the lane.
pub type Deliver<'a> = &'a dyn Fn(usize, Option<RemotePacket<'_>>) -> bool;

/// What stands before a packet's payload in a frame.
pub(super) fn packet_head(lane: usize, kind: Kind, words: HeaderWords, len: usize) -> RecordHeader {
    RecordHeader {
        len: len as u32,
        lane: lane as u16,
        kind: bytemuck::cast(kind),
        words: bytemuck::cast(words),
    }
}

fn packet(from: Peer, RecordHeader { kind, words, .. }: RecordHeader, payload: &[u8]) -> RemotePacket<'_> {
    RemotePacket { from, kind: bytemuck::cast(kind), header: bytemuck::cast(words), payload }
}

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
    /// Gives a packet to its lane if that is allowed, and otherwise keeps it.
    fn deliver(&self, from: Peer, head: RecordHeader, payload: &[u8], lanes: Option<Deliver<'_>>) {
        let number = usize::from(head.lane);
        if lanes.is_some_and(|deliver| deliver(number, Some(packet(from, head, payload)))) {
            return;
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
    pub fn empty(&self, deliver: Deliver<'_>) -> bool {
        let filled = self.filled.load(Acquire);
        (0..LANES).filter(|&lane| filled & 1 << lane != 0 && deliver(lane, None)).count() > 0
    }

    /// Hands out what was kept for a lane, which the caller holds.
    pub fn take(&self, lane: usize, take: &mut dyn FnMut(RemotePacket<'_>)) {
        if self.filled.load(Acquire) & 1 << lane == 0 {
            return;
        }
        let runs = {
            let mut runs = lock(&self.runs[lane]);
            self.filled.fetch_and(!(1 << lane), Release);
            std::mem::take(&mut *runs)
        };
        for (from, run) in runs {
            frame::records(&run).for_each(|(head, payload)| take(packet(from, head, payload)));
        }
    }
}

impl Network {
    /// Like [`Self::pump`], unless a thread is at it already. That may be the caller itself.
    pub(super) fn try_pump(&self, lanes: Option<Deliver<'_>>) -> bool {
        self.intake.try_lock().is_ok_and(|mut intake| self.pump(&mut intake, lanes))
    }

    /// Sends what is held, and deals with what has arrived. Says whether anything moved.
    /// With `lanes`, the calling thread may enter the lanes.
    pub(super) fn pump(
        &self,
        Completions { frames, fetched }: &mut Completions,
        lanes: Option<Deliver<'_>>,
    ) -> bool {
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
            let ((from, lane, send), receive) = wire.end_fetch(fetch);
            let head = |kind, request| packet_head(lane, kind, HeaderWords::of(request), 0);
            wire.write(from, head(Kind::READ_BY_PEER, send));
            drop(wire);
            self.inboxes.deliver(from, head(Kind::READ_DONE, receive), &[], lanes);
            (wire, ended) = (lock(&self.wire), ended + 1);
        }
        while let Some(sheet) = frames.pop_front() {
            let mut due = wire.admit(sheet);
            while let Some((from, sheet)) = due {
                drop(wire);
                for (head, payload) in frame::records(&sheet.bytes()[size_of::<FrameHeader>()..]) {
                    match head.lane {
                        RecordHeader::CALL => am::take(from, head, payload),
                        _ => self.inboxes.deliver(from, head, payload, lanes),
                    }
                }
                (wire, ended) = (lock(&self.wire), ended + 1);
                due = wire.dismiss(from, sheet).map(|next| (from, next));
            }
        }
        if ended > 0 {
            self.job.memory.control_blocks()[self.job.rank].wakeup.wake();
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
