//! Drains the completion queue, and hands on the records of the frames that have arrived, one thread at a time.
//!
//! Completions come first: the queue is drained, its frames are dealt with, and their buffers are posted again,
//! before any acknowledgment lets a peer send more.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use super::am;
use super::bounce::BounceBuffer;
use super::frame::{self, FrameHeader, RecordHeader};
use super::inbox::Deliver;
use super::links::Links;
use super::links::PostedOperation::{Read, Receive, Send};
use super::network::{Completions, OfiNetwork, network};
use crate::base::Peer;
use crate::base::counters::{Counter, count};
use crate::base::lock::lock;
use crate::base::slab::Id;
use crate::transport::{HeaderWords, Kind, abort_for_malformed};

/// So many completions at once suggest that there are more.
const MANY: usize = 8;
/// Polling the network is a system call with some providers. After so many idle rounds, a spinning rank probably waits
/// for its own node, and polls only in one round of [`SPARING`].
const QUIET: u32 = 1024;
const SPARING: u32 = 8;

/// Sends what is held back and takes in a bounded number of arrivals. Says whether anything moved.
/// With `spinning`, the caller will be back within nanoseconds.
#[inline(never)]
pub fn progress(spinning: bool, deliver: Deliver<'_>) -> bool {
    let network = network();
    network.helper.is_spared.store(true, Relaxed);
    let idle = network.idle_rounds.load(Relaxed);
    let polls = !spinning || idle < QUIET || idle.is_multiple_of(SPARING);
    let moved = network.inboxes.empty(deliver) || polls && network.try_advance(Some(deliver));
    network.idle_rounds.store(if moved { 0 } else { idle.wrapping_add(1) }, Relaxed);
    moved
}

impl OfiNetwork {
    /// Like [`Self::advance`], unless a thread is at it already. That may be the caller itself.
    pub(super) fn try_advance(&self, lanes: Option<Deliver<'_>>) -> bool {
        self.completions.try_lock().is_ok_and(|mut completions| self.advance(&mut completions, lanes))
    }

    /// Sends what is held, and deals with what has arrived. Says whether anything moved.
    /// With `lanes`, the calling thread may enter the lanes.
    pub(super) fn advance(&self, completions: &mut Completions, lanes: Option<Deliver<'_>>) -> bool {
        let mut links = lock(&self.links);
        let has_sent = links.push_all();
        links.poll(completions);
        let (has_news, mut ended) = (!completions.frames.is_empty() || !completions.reads.is_empty(), 0);
        if !has_news && !links.status.is_refused {
            return has_sent;
        }
        links.status.is_serving = true;
        for id in completions.reads.drain(..) {
            let (read, region) = links.posted.reads.remove(id);
            let (from, lane, send) = read.message;
            links.endpoint.release(region);
            // Both ends hear of it now, so the sender does not depend on this rank's next call.
            let header = |kind, id| RecordHeader::of_packet(lane, kind, HeaderWords::of(id), 0);
            links.write(from, header(Kind::READ_BY_PEER, send));
            drop(links);
            self.inboxes.deliver(from, header(Kind::READ_DONE, read.receive), &[], lanes);
            (links, ended) = (lock(&self.links), ended + 1);
        }
        while let Some(buffer) = completions.frames.pop_front() {
            let mut due = links.accept(buffer);
            while let Some((from, buffer)) = due {
                drop(links);
                for (header, payload) in frame::records(&buffer.frame()[size_of::<FrameHeader>()..]) {
                    match header.lane {
                        RecordHeader::REQUEST => am::on_request(from, header, payload),
                        RecordHeader::REPLY => am::on_reply(from, header.words[0] as Id, payload)
                            .unwrap_or_else(|fault| abort_for_malformed(self.engine, from, fault)),
                        _ => self.inboxes.deliver(from, header, payload, lanes),
                    }
                }
                (links, ended) = (lock(&self.links), ended + 1);
                due = links.finish_frame(from, buffer).map(|next| (from, next));
            }
        }
        if ended > 0 {
            self.engine.control.wakeup.wake();
            self.engine.control.transfers.ended.fetch_add(ended, SeqCst);
        }
        links.status.is_serving = false;
        self.engine.or_abort(links.post_receives());
        let moved = links.push_all() || has_sent || has_news;
        if links.status.is_refused && std::mem::take(&mut links.status.helper_sleeps) {
            self.wake_helper();
        }
        moved
    }
}

impl Links {
    /// Drains the completion queue, and lists the frames that have arrived and the messages that have been read.
    fn poll(&mut self, Completions { events, frames, reads }: &mut Completions) {
        while self.endpoint.poll(events) >= MANY {}
        if !self.held.is_empty() {
            self.status.polled = Some(Instant::now());
        }
        for (id, outcome) in events.drain(..) {
            match (id.map(|id| self.posted.all.remove(id)), outcome) {
                // If a frame was lost with it, its link stands still.
                (None, outcome) => self.status.last_failure = outcome.err(),
                (Some(Send(to, buffer)), outcome) => {
                    self.recycle(buffer);
                    outcome.map_or_else(|why| self.fail(to, why), drop);
                }
                (Some(Receive(mut buffer)), outcome) => {
                    buffer.len = outcome.unwrap_or(0);
                    frames.push_back(buffer);
                    self.posted.receives -= 1;
                    if self.posted.receives == 0 {
                        count(Counter::ReceivesExhausted);
                    }
                }
                (Some(Read(id)), Err(why)) => self.fail(self.posted.reads[id].0.message.0, why),
                (Some(Read(id)), Ok(_)) => {
                    self.link(self.posted.reads[id].0.message.0).note_contact(true);
                    if self.posted.reads[id].0.into.is_empty() {
                        reads.push(id);
                    } else {
                        // Each part counts as a transfer, so that the launcher sees a long message move.
                        self.engine.control.transfers.begun.fetch_add(1, SeqCst);
                        self.engine.control.transfers.ended.fetch_add(1, SeqCst);
                        self.posted.due_reads.push_back(id);
                    }
                }
            }
        }
    }

    /// Checks a frame that has arrived. Gives it back with its sender if its records are due.
    fn accept(&mut self, buffer: BounceBuffer) -> Option<(Peer, BounceBuffer)> {
        let frame = FrameHeader::split(buffer.frame()).filter(|(header, _)| header.secret == self.secret());
        if let Some((header @ FrameHeader { kind, number, taken, .. }, body)) = frame {
            let (engine, from) = (self.engine, Peer(header.from));
            let abort = |fault| abort_for_malformed(engine, from, fault);
            header.check(body).unwrap_or_else(abort);
            if !engine.is_remote(from) {
                abort("no other node has such a rank");
            }
            let link = self.link(from);
            let is_due = kind == FrameHeader::RECORDS && link.flow.is_due(number);
            let is_news = link.flow.confirm(taken);
            link.note_contact(is_due || is_news);
            match kind {
                _ if is_due => return Some((from, buffer)),
                FrameHeader::RECORDS if !link.flow.is_expected(number) => abort("its number is out of order"),
                FrameHeader::RECORDS => {
                    link.early.push((number, buffer));
                    return None;
                }
                FrameHeader::PROBE => {
                    link.flow.is_ack_wanted = true;
                    self.hold(from);
                }
                _ => {}
            }
        }
        self.recycle(buffer);
        None
    }

    /// Notes that a frame has been dealt with, and gives the next if that came early.
    fn finish_frame(&mut self, from: Peer, buffer: BounceBuffer) -> Option<BounceBuffer> {
        self.recycle(buffer);
        let link = self.link(from);
        link.flow.count_taken();
        let next = link.early.extract_if(.., |(number, _)| link.flow.is_due(*number)).next();
        if link.flow.owes_ack() {
            self.hold(from);
        }
        next.map(|(_, buffer)| buffer)
    }
}
