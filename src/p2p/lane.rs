//! A lane: routes, match queues and requests under one lock, and the progress that moves them.
//!
//! Both ends choose the lane from the context, so threads on different lanes share nothing.

use rustc_hash::FxHashMap;

use super::matching::{MatchKey, Posted, Unexpected};
use super::receive::{Origin, Receiving, UnexpectedMessage, take_eager};
use super::send::{Endpoint, Sending};
use super::trim::Trimming;
use crate::base::Peer;
use crate::base::slab::{Id, Slab};
use crate::datatype::Buffer;
use crate::runtime::{Status, engine};
use crate::shm::Doorbell;
use crate::transport::ofi::channel as far;
use crate::transport::packet::{Arrival, Kind, PacketHeader};
use crate::transport::shm::poll_set::PollSet;
use crate::transport::shm::pool::{Chunk, Pool};
use crate::transport::shm::rx::look_ahead;

/// The most packets taken from one channel before anything else gets its turn.
const BATCH: usize = 32;

/// A request's state.
#[repr(u8)]
pub enum RequestState {
    Send(Sending),
    Receive(Receiving),
    Done(Status),
}

pub struct RequestSlot {
    pub state: RequestState,
    /// Nobody will ask for its status.
    pub abandoned: bool,
}

/// The requests of a lane.
#[derive(Default)]
pub struct Requests(pub Slab<RequestSlot>);

impl Requests {
    #[inline(always)]
    pub fn start(&mut self, work: impl FnOnce() -> RequestState) -> Id {
        self.0.insert_with(|| RequestSlot { state: work(), abandoned: false })
    }

    #[inline(always)]
    pub fn complete(&mut self, id: Id, status: Status) {
        let entry = &mut self.0[id];
        entry.state = RequestState::Done(status);
        if entry.abandoned {
            self.0.remove(id);
        }
    }

    /// Completes a receive with the status that `fill` gives for its buffer.
    #[inline(always)]
    pub fn complete_with(&mut self, id: Id, fill: impl FnOnce(&Buffer<'_>) -> Status) {
        let entry = &mut self.0[id];
        let RequestState::Receive(receiving) = &mut entry.state else {
            unreachable!("not a receive under way")
        };
        let status = fill(&std::mem::replace(&mut receiving.data, Buffer::empty()));
        // Without its buffer it has nothing to drop.
        std::mem::forget(std::mem::replace(&mut entry.state, RequestState::Done(status)));
        if entry.abandoned {
            self.0.remove(id);
        }
    }

    #[inline(always)]
    pub fn sending(&mut self, id: Id) -> &mut Sending {
        let RequestState::Send(sending) = &mut self.0[id].state else { unreachable!("not a send under way") };
        sending
    }

    #[inline(always)]
    pub fn receiving(&mut self, id: Id) -> &mut Receiving {
        let RequestState::Receive(receiving) = &mut self.0[id].state else {
            unreachable!("not a receive under way")
        };
        receiving
    }
}

pub struct Lane {
    pub number: usize,
    bell: &'static Doorbell,
    /// By peer.
    pub endpoints: Vec<Option<Box<Endpoint>>>,
    /// The peers whose ports hold packets that found no room.
    pub blocked: Vec<Peer>,
    pub pool: Option<Pool>,
    pub watch: PollSet,
    pub far_inlets: FxHashMap<Peer, far::OfiRx>,
    pub requests: Requests,
    pub posted: Posted,
    pub unexpected: Unexpected,
    pub messages: Slab<UnexpectedMessage>,
    pub trimming: Trimming,
}

impl Lane {
    /// Makes a lane, which allocates nothing before it is used.
    pub fn new(number: usize, bell: &'static Doorbell) -> Self {
        let (ports, blocked, pool, watch, far_inlets, requests, posted, unexpected, parcels, trimming) =
            Default::default();
        Self {
            number,
            bell,
            endpoints: ports,
            blocked,
            pool,
            watch,
            far_inlets,
            requests,
            posted,
            unexpected,
            messages: parcels,
            trimming,
        }
    }

    /// Finishes what is under way, then takes in a bounded number of arrivals. Says whether anything
    /// moved. With `thorough`, the caller has time for housekeeping.
    #[inline(always)]
    pub fn progress(&mut self, thorough: bool) -> bool {
        let mut moved = !self.blocked.is_empty() && self.unblock();
        if let Some(top) = self.bell.take() {
            self.watch.answer(top);
        }
        self.watch.tick(thorough);
        let mut at = 0;
        while let Some(&inlet) = self.watch.polled.get(at) {
            if self.watch.channels[inlet].has_packet() {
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
    pub fn drain(&mut self, such: impl Fn(Peer) -> bool) {
        if engine().spans_nodes() {
            crate::transport::ofi::drain(self);
        }
        if let Some(top) = self.bell.take() {
            self.watch.answer(top);
        }
        for index in 0..self.watch.channels.len() {
            while such(self.watch.channels[index].peer) && self.watch.channels[index].has_packet() {
                self.take_in(index);
            }
        }
    }

    #[inline(never)]
    fn take_in(&mut self, index: usize) {
        for taken in 0..BATCH {
            let inlet = &mut self.watch.channels[index];
            let Some(packet) = inlet.peek() else { break };
            look_ahead(&packet, taken);
            let (PacketHeader { kind, envelope }, len) = (packet.header(), packet.payload().len());
            let completed = if kind == Kind::EAGER
                && let Some(id) = self.posted.take(envelope)
            {
                self.requests.complete_with(
                    id,
                    #[inline(always)]
                    |data| take_eager(packet, data),
                );
                inlet.refund(len);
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
        let inlet = &mut self.watch.channels[index];
        let packet = inlet.arrival().expect("a packet stays until it is taken");
        let (target, peer, origin) = (packet.envelope.tag as Id, inlet.peer, Origin::Ring(index as u32));
        // SAFETY: the inlet advances only when the packet has been dealt with, and a chunk stays
        // until it is returned.
        unsafe {
            let completed = match packet.kind {
                Kind::EAGER => {
                    self.shelve_whole(origin, packet.envelope, packet.payload, packet.len);
                    false
                }
                Kind::RTS => self.on_rts(
                    origin,
                    packet.envelope,
                    std::slice::from_raw_parts(packet.payload, packet.len),
                    None,
                ),
                Kind::DATA => self.take_data(origin, target, packet.payload, packet.len),
                Kind::CHUNK | Kind::EAGER_CHUNK => {
                    let chunk = packet.read();
                    let data = engine().or_abort(inlet.chunk(chunk));
                    let completed = self.take_chunk(origin, &packet, data, chunk);
                    self.watch.channels[index].return_chunk();
                    self.reciprocate(peer);
                    completed
                }
                Kind::TRADED | Kind::EAGER_TRADED => {
                    let (chunk, hand) = (packet.read(), inlet.pair);
                    let data = engine().or_abort(hand.traded().data(&engine().job().memory, chunk));
                    let completed = self.take_chunk(origin, &packet, data, chunk);
                    hand.traded().gain(chunk);
                    self.reciprocate(peer);
                    completed
                }
                Kind::MOVED => {
                    let moved = packet.read();
                    inlet.advance();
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
            self.watch.channels[index].advance();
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
    pub fn intercept(&mut self, key: MatchKey, data: &Buffer<'_>) -> Interception {
        // Among several senders, a wildcard would always favour the first.
        let is_fair = !self.bell.has_rung() && (self.watch.polled.len() == 1 || key.names_source());
        if !(is_fair && self.posted.is_empty() && self.unexpected.is_empty() && self.blocked.is_empty()) {
            return Interception::Busy;
        }
        for &index in &self.watch.polled {
            let inlet = &mut self.watch.channels[index];
            let Some(packet) = inlet.peek() else { continue };
            let (PacketHeader { kind, envelope }, len) = (packet.header(), packet.payload().len());
            if kind != Kind::EAGER || !key.accepts(envelope) {
                return Interception::Busy;
            }
            let status = take_eager(packet, data);
            inlet.refund(len);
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
