//! A lane's two ends of the way to a far peer, and the credit between them.
//!
//! There is no budget to borrow from without asking, so each sender owns an equal part of it. Data that a grant
//! has asked for has an allowance of its own, so it flows however much credit unmatched messages hold.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::burst::SHORT;
use super::frame::{self, Head};
use super::network;
use crate::base::Peer;
use crate::datatype::Buffer;
use crate::net::{Key, Region};
use crate::p2p::Envelope;
use crate::p2p::credit::{LEAST, cost};
use crate::p2p::lane::Lane;
use crate::p2p::packet::{Kind, MAX_PAYLOAD, unaddressed};
use crate::p2p::receive::{Origin, Sink};
use crate::p2p::reserve::Debt;
use crate::p2p::send::Grant;
use crate::p2p::slab::{Id, NONE};
use crate::p2p::token::Token;

/// The longest message that is one packet.
pub const WHOLE: usize = frame::MOST;
/// The longest that goes ahead of its receive. Past that, its copies cost more than the round trip of a read.
pub const AHEAD: usize = 256 << 10;
/// The allowance for granted data.
const STREAM: u64 = 2 << 20;

/// Bytes of the two kinds of credit. It is the payload of a `Kind::REFUND` packet.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Funds {
    ahead: u64,
    granted: u64,
}

/// The credit that each sender owns. A quarter of it goes back at a time.
pub fn owned() -> u64 {
    let job = network().job;
    LEAST.max((job.settings.buffer_budget.bytes / job.size) as u64)
}

pub(super) fn packet_head(lane: usize, kind: Kind, envelope: Envelope, len: usize) -> Head {
    let source_and_tag = u64::from(envelope.source.0) << 32 | u64::from(envelope.tag as u32);
    let words = [bytemuck::cast(envelope.context), source_and_tag];
    Head { len: len as u32, lane: lane as u16, kind: bytemuck::cast(kind), words }
}

/// The sending end.
pub struct Outlet {
    to: Peer,
    lane: usize,
    left: Funds,
    /// The credit that only short messages may use: programs count on those being buffered.
    reserve: u64,
    /// The buffers of the sends that the peer may read.
    exposed: FxHashMap<Id, Region>,
    /// Whether packets have been written and not sent off.
    written: bool,
}

impl Outlet {
    pub fn open(to: Peer, lane: usize) -> Self {
        let left = Funds { ahead: owned() + owned() / 4, granted: STREAM };
        Self {
            to,
            lane,
            left,
            reserve: (owned() / 2).max(LEAST),
            exposed: FxHashMap::default(),
            written: false,
        }
    }

    pub fn has_room(&self) -> bool {
        network().turn().has_room(self.to)
    }

    /// Pays for a message of which `bytes` go ahead of its receive, if there is credit for it.
    pub fn spend(&mut self, bytes: usize) -> bool {
        let cost = cost(bytes);
        let enough = self.left.ahead >= cost + if bytes > MAX_PAYLOAD { self.reserve } else { 0 };
        if enough {
            self.left.ahead -= cost;
        }
        enough
    }

    pub fn refund(&mut self, Funds { ahead, granted }: Funds) {
        self.left = Funds { ahead: self.left.ahead + ahead, granted: self.left.granted + granted };
    }

    /// Writes a packet whose payload is a range of a buffer. It goes with the next [`Self::send_off`].
    pub fn write(&mut self, kind: Kind, envelope: Envelope, data: &Buffer<'_>, range: Range<usize>) {
        assert!(range.end <= data.len());
        let mut turn = network().turn();
        let place = turn.write(self.to, packet_head(self.lane, kind, envelope, range.len()));
        if !range.is_empty() {
            // SAFETY: the range is within the buffer, and as long as the place.
            unsafe { data.pack(range.start, place.as_mut_ptr(), place.len()) };
        }
        self.written = true;
    }

    /// Writes the start of a range of a message, for the receive `target`. Gives the bytes that found room.
    pub fn send_part(&mut self, target: Id, data: &Buffer<'_>, range: Range<usize>) -> Option<usize> {
        let len = range.len().min(frame::MOST);
        let cost = if target == NONE { 0 } else { len as u64 };
        self.left.granted = self.left.granted.checked_sub(cost).filter(|_| self.has_room())?;
        self.write(Kind::PIECE, unaddressed(target), data, range.start..range.start + len);
        Some(len)
    }

    /// Sends what has been written. `started` is the length of a message that the program has just started.
    pub fn send_off(&mut self, started: Option<usize>) {
        match (std::mem::take(&mut self.written), started) {
            (true, Some(..=SHORT)) => network().turn().send_or_hold(self.to),
            (true, _) => network().turn().send(self.to),
            (false, _) => {}
        }
    }

    /// Lets the peer read a send's data, if that is long and in one piece, and the provider accepts it.
    pub fn expose(&mut self, send: Id, data: &Buffer<'_>) -> Option<Key> {
        let start = data.as_contiguous().filter(|_| data.len() > MAX_PAYLOAD)?;
        // SAFETY: a send keeps its buffer until it is complete, and `conceal` comes before that.
        let region = unsafe { network().turn().endpoint.register(start, data.len(), true) }.ok()?;
        Some(self.exposed.entry(send).insert_entry(region).get().key())
    }

    /// Takes an offer's token, and says whether that came before a match. It waits for the peer's helper.
    pub fn retract(&mut self, token: Token) -> bool {
        super::retract::retract(self.to, self.lane, token)
    }

    /// [`Self::conceal`] for a send that the peer may still want to read. It waits for the peer's helper.
    pub fn revoke(&mut self, send: Id) {
        if self.exposed.contains_key(&send) {
            super::fetch::revoke(self.to, self.lane, send);
            self.conceal(send);
        }
    }

    /// Takes [`Self::expose`] back, if it was called. The peer has said that it has no more use for the key.
    pub fn conceal(&mut self, send: Id) {
        if let Some(region) = self.exposed.remove(&send) {
            network().turn().endpoint.release(region);
        }
    }
}

/// The receiving end.
pub struct Inlet {
    /// Where the data goes that follows the last offer unasked.
    pub sink: Sink,
    /// Freed, and not yet given back.
    held: Funds,
    debt: Debt,
}

impl Lane {
    pub(in crate::p2p) fn far_inlet(&mut self, from: Peer) -> &mut Inlet {
        self.far_inlets.entry(from).or_insert_with(|| Inlet {
            sink: Sink::Nowhere,
            held: Funds::default(),
            debt: Debt::default(),
        })
    }

    /// Frees the credit of a matched message of which `bytes` came ahead.
    #[inline(never)]
    pub(in crate::p2p) fn refund_far(&mut self, from: Peer, bytes: usize) {
        let ahead = self.far_inlet(from).debt.repay(cost(bytes));
        self.free(from, Funds { ahead, granted: 0 });
    }

    /// Lends a sender credit from the reserve.
    pub(in crate::p2p) fn lend_far(&mut self, to: Peer) {
        let funds = Funds { ahead: self.far_inlet(to).debt.lend(), granted: 0 };
        self.post(to, Kind::REFUND, bytemuck::bytes_of(&funds));
    }

    fn free(&mut self, from: Peer, Funds { ahead, granted }: Funds) {
        let held = &mut self.far_inlet(from).held;
        *held = Funds { ahead: held.ahead + ahead, granted: held.granted + granted };
        if held.ahead >= owned() / 4 || held.granted >= STREAM / 4 {
            let funds = std::mem::take(held);
            self.post(from, Kind::REFUND, bytemuck::bytes_of(&funds));
        }
    }

    /// Starts to read a message of `len` bytes into its receive. False if that cannot take it in one piece.
    #[inline(never)]
    pub(in crate::p2p) fn fetch(&mut self, from: Peer, key: Key, len: usize, requests: Grant) -> bool {
        let data = &self.requests.receiving(requests.receive).data;
        let Some(into) = data.as_contiguous().filter(|_| data.len() >= len) else { return false };
        let mut turn = network().turn();
        // SAFETY: a receive keeps its buffer until it is complete, and one that is severed waits for its fetch.
        let started = unsafe { turn.fetch((from, self.number, requests), key, into, len) };
        turn.finish();
        started
    }

    /// Takes in a packet from a far peer.
    pub(super) fn take_far(&mut self, from: Peer, Head { kind, words, .. }: Head, payload: &[u8]) {
        let (source, tag) = (crate::base::Rank((words[1] >> 32) as u32), words[1] as i32);
        let (envelope, request) = (Envelope { context: bytemuck::cast(words[0]), source, tag }, tag as Id);
        let origin = Origin::Far(from);
        match bytemuck::cast(kind) {
            Kind::WHOLE => _ = self.take_copy(origin, envelope, payload),
            Kind::OFFER => _ = self.take_offer(origin, envelope, payload, None),
            Kind::EXPOSED => {
                let (key, offer) = payload.split_at(size_of::<Key>());
                self.take_offer(origin, envelope, offer, Some(bytemuck::pod_read_unaligned(key)));
            }
            Kind::PIECE => {
                // SAFETY: the payload can be read.
                unsafe { self.take_data(origin, request, payload.as_ptr(), payload.len()) };
                if request != NONE {
                    self.free(from, Funds { ahead: 0, granted: payload.len() as u64 });
                }
            }
            Kind::FILLED => self.on_filled(request),
            Kind::FETCHED => self.on_fetched(from, request),
            Kind::REFUND => self.far_outlet(from).refund(bytemuck::pod_read_unaligned(payload)),
            kind => crate::p2p::engine().handler(kind)(self, from, payload),
        }
    }
}
