//! A lane: routes, match queues and requests under one lock, and the progress that moves them.
//!
//! Both ends choose the lane from the context, so threads on different lanes share nothing.

use rustc_hash::FxHashMap;

use super::far::channel as far;
use super::matching::{Key, Posted, Unexpected};
use super::packet::{Arrival, Kind};
use super::pool::{Chunk, Pool};
use super::receive::{Origin, Parcel, Receiving, take_whole};
use super::send::{Port, Sending};
use super::slab::{Id, Slab};
use super::trim::Trimming;
use super::watch::Watch;
use super::{Status, engine};
use crate::base::Peer;
use crate::datatype::Buffer;
use crate::shm::Bell;

/// The most packets taken from one channel before anything else gets its turn.
const BATCH: usize = 32;

/// A request's state.
#[repr(u8)]
pub enum Work {
    Send(Sending),
    Receive(Receiving),
    Done(Status),
}

pub struct Entry {
    pub work: Work,
    /// Nobody will ask for its status.
    pub abandoned: bool,
}

/// The requests of a lane.
#[derive(Default)]
pub struct Requests(pub Slab<Entry>);

impl Requests {
    #[inline(always)]
    pub fn start(&mut self, work: impl FnOnce() -> Work) -> Id {
        self.0.insert_with(|| Entry { work: work(), abandoned: false })
    }

    #[inline(always)]
    pub fn complete(&mut self, id: Id, status: Status) {
        let entry = &mut self.0[id];
        entry.work = Work::Done(status);
        if entry.abandoned {
            self.0.remove(id);
        }
    }

    /// Completes a receive with the status that `fill` gives for its buffer.
    #[inline(always)]
    pub fn complete_with(&mut self, id: Id, fill: impl FnOnce(&Buffer<'_>) -> Status) {
        let entry = &mut self.0[id];
        let Work::Receive(receiving) = &mut entry.work else { unreachable!("not a receive under way") };
        let status = fill(&std::mem::replace(&mut receiving.data, Buffer::empty()));
        // Without its buffer it has nothing to drop.
        std::mem::forget(std::mem::replace(&mut entry.work, Work::Done(status)));
        if entry.abandoned {
            self.0.remove(id);
        }
    }

    #[inline(always)]
    pub fn sending(&mut self, id: Id) -> &mut Sending {
        let Work::Send(sending) = &mut self.0[id].work else { unreachable!("not a send under way") };
        sending
    }

    #[inline(always)]
    pub fn receiving(&mut self, id: Id) -> &mut Receiving {
        let Work::Receive(receiving) = &mut self.0[id].work else { unreachable!("not a receive under way") };
        receiving
    }
}

pub struct Lane {
    pub(super) number: usize,
    bell: &'static Bell,
    /// By peer.
    pub(super) ports: Vec<Option<Box<Port>>>,
    /// The peers whose ports hold packets that found no room.
    pub(super) blocked: Vec<Peer>,
    pub(super) pool: Option<Pool>,
    pub(super) watch: Watch,
    pub(super) far_inlets: FxHashMap<Peer, far::Inlet>,
    pub(super) requests: Requests,
    pub(super) posted: Posted,
    pub(super) unexpected: Unexpected,
    pub(super) parcels: Slab<Parcel>,
    pub(super) trimming: Trimming,
}

impl Lane {
    /// Makes a lane, which allocates nothing before it is used.
    pub(super) fn new(number: usize, bell: &'static Bell) -> Self {
        let (ports, blocked, pool, watch, far_inlets, requests, posted, unexpected, parcels, trimming) =
            Default::default();
        Self {
            number,
            bell,
            ports,
            blocked,
            pool,
            watch,
            far_inlets,
            requests,
            posted,
            unexpected,
            parcels,
            trimming,
        }
    }

    /// Finishes what is under way, then takes in a bounded number of arrivals. Says whether anything
    /// moved. With `thorough`, the caller has time for housekeeping.
    #[inline(always)]
    pub(super) fn progress(&mut self, thorough: bool) -> bool {
        let mut moved = !self.blocked.is_empty() && self.unblock();
        if let Some(top) = self.bell.answer() {
            self.watch.answer(top);
        }
        self.watch.tick(thorough);
        let mut at = 0;
        while let Some(&inlet) = self.watch.polled.get(at) {
            if self.watch.inlets[inlet].has_packet() {
                self.take_in(inlet);
                moved = true;
            }
            at += 1;
        }
        if thorough && !moved {
            self.trim();
        }
        moved
    }

    /// Takes in all that some peers have sent.
    pub(super) fn drain(&mut self, such: impl Fn(Peer) -> bool) {
        if engine().spans_nodes() {
            super::far::drain(self);
        }
        if let Some(top) = self.bell.answer() {
            self.watch.answer(top);
        }
        for index in 0..self.watch.inlets.len() {
            while such(self.watch.inlets[index].peer) && self.watch.inlets[index].has_packet() {
                self.take_in(index);
            }
        }
    }

    #[inline(never)]
    fn take_in(&mut self, index: usize) {
        for taken in 0..BATCH {
            let inlet = &mut self.watch.inlets[index];
            let Some(packet) = inlet.peek() else { break };
            inlet.look_ahead(taken);
            let completed = if packet.kind == Kind::WHOLE
                && let Some(id) = self.posted.take(packet.envelope)
            {
                // SAFETY: the packet was just peeked.
                self.requests.complete_with(
                    id,
                    #[inline(always)]
                    |data| unsafe { take_whole(inlet, packet, data) },
                );
                true
            } else {
                self.take_other(index)
            };
            // The caller gets its completion before more is taken in that no receive waits for.
            if completed && self.posted.is_empty() {
                break;
            }
        }
        self.watch.touch(index);
    }

    /// Takes in the next packet, unless it is a whole message for a posted receive. Says whether it
    /// completed a receive.
    #[inline(never)]
    fn take_other(&mut self, index: usize) -> bool {
        let inlet = &mut self.watch.inlets[index];
        let packet = inlet.peek().expect("a packet stays until it is taken");
        let (target, peer, origin) = (packet.envelope.tag as Id, inlet.peer, Origin::Ring(index as u32));
        // SAFETY: the inlet advances only when the packet has been dealt with, and a chunk stays
        // until it is returned.
        unsafe {
            let completed = match packet.kind {
                Kind::WHOLE => {
                    self.shelve_whole(origin, packet.envelope, packet.payload, packet.len);
                    false
                }
                Kind::OFFER => self.take_offer(
                    origin,
                    packet.envelope,
                    std::slice::from_raw_parts(packet.payload, packet.len),
                    None,
                ),
                Kind::PIECE => self.take_data(origin, target, packet.payload, packet.len),
                Kind::CHUNK | Kind::WHOLE_CHUNK => {
                    let chunk = packet.read();
                    let data = engine().or_abort(inlet.chunk(chunk));
                    let completed = self.take_chunk(origin, &packet, data, chunk);
                    self.watch.inlets[index].return_chunk();
                    self.reciprocate(peer);
                    completed
                }
                Kind::TRADED | Kind::WHOLE_TRADED => {
                    let (chunk, hand) = (packet.read(), inlet.hand);
                    let data = engine().or_abort(hand.till().data(&engine().job().memory, chunk));
                    let completed = self.take_chunk(origin, &packet, data, chunk);
                    hand.till().gain(chunk);
                    self.reciprocate(peer);
                    completed
                }
                Kind::MOVED => {
                    let moved = packet.read();
                    inlet.advance(&packet);
                    engine().or_abort(inlet.follow(moved));
                    return false;
                }
                kind => {
                    engine().handler(kind)(
                        self,
                        peer,
                        std::slice::from_raw_parts(packet.payload, packet.len),
                    );
                    false
                }
            };
            self.watch.inlets[index].advance(&packet);
            completed
        }
    }

    /// Takes in the part or the whole message that a packet has in a chunk. Says whether it completed a receive.
    ///
    /// # Safety
    /// The chunk's bytes at `data` can be read.
    #[inline(always)]
    unsafe fn take_chunk(&mut self, origin: Origin, packet: &Arrival, data: *const u8, chunk: Chunk) -> bool {
        let (envelope, len) = (packet.envelope, chunk.len as usize);
        // SAFETY: the caller's promise.
        unsafe {
            match packet.kind {
                Kind::CHUNK | Kind::TRADED => self.take_data(origin, envelope.tag as Id, data, len),
                _ => self.take_copy(origin, envelope, std::slice::from_raw_parts(data, len)),
            }
        }
    }

    /// Receives the next packet straight into a buffer, if it is a whole message that a key accepts and
    /// the lane has nothing else to do. Such a receive needs no request and no queue.
    #[inline(always)]
    pub(super) fn intercept(&mut self, key: Key, data: &Buffer<'_>) -> Interception {
        // Among several senders, a wildcard would always favour the first.
        let is_fair = !self.bell.has_rung() && (self.watch.polled.len() == 1 || key.names_source());
        if !(is_fair && self.posted.is_empty() && self.unexpected.is_empty() && self.blocked.is_empty()) {
            return Interception::Busy;
        }
        for &index in &self.watch.polled {
            let inlet = &mut self.watch.inlets[index];
            let Some(packet) = inlet.peek() else { continue };
            if packet.kind != Kind::WHOLE || !key.accepts(packet.envelope) {
                return Interception::Busy;
            }
            // SAFETY: the packet was just peeked.
            let status = unsafe { take_whole(inlet, packet, data) };
            self.watch.touch(index);
            return Interception::Received(status);
        }
        Interception::Nothing
    }
}

/// What came of [`Lane::intercept`].
pub enum Interception {
    Received(Status),
    /// No packet has come.
    Nothing,
    /// The receive must be posted.
    Busy,
}
