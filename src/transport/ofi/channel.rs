//! A lane's two ends of the way to a far peer, and the credit between them.
//!
//! There is no budget to borrow from without asking, so each sender owns an equal part of it. Data that a grant
//! has asked for has an allowance of its own, so it flows however much credit unmatched messages hold.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::coalesce::SHORT;
use super::frame::{self, RecordHeader};
use super::network;
use crate::base::Peer;
use crate::base::slab::{Id, NONE};
use crate::datatype::Buffer;
use crate::net::{MemoryRegion, RemoteKey};
use crate::p2p::lane::Lane;
use crate::p2p::receive::{Origin, Sink};
use crate::p2p::send::Cts;
use crate::runtime::Envelope;
use crate::transport::packet::{Kind, MAX_PAYLOAD, unaddressed};
use crate::transport::reserve::Debt;
use crate::transport::shm::credit::{LEAST, cost};
use crate::transport::shm::token::Token;

/// The longest message that is one packet.
pub const EAGER_LIMIT: usize = frame::MAX_RECORD;
/// The longest that goes ahead of its receive. Past that, its copies cost more than the round trip of a read.
pub const AHEAD: usize = 256 << 10;
/// The allowance for granted data.
const STREAM: u64 = 2 << 20;

/// Bytes of the two kinds of credit. It is the payload of a `Kind::CREDIT` packet.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Credits {
    ahead: u64,
    granted: u64,
}

/// The credit that each sender owns. A quarter of it goes back at a time.
pub fn owned() -> u64 {
    let job = network().job;
    LEAST.max((job.settings.buffer_budget.bytes / job.size) as u64)
}

pub(super) fn packet_head(lane: usize, kind: Kind, envelope: Envelope, len: usize) -> RecordHeader {
    let source_and_tag = u64::from(envelope.source.0) << 32 | u64::from(envelope.tag as u32);
    let words = [bytemuck::cast(envelope.context), source_and_tag];
    RecordHeader { len: len as u32, lane: lane as u16, kind: bytemuck::cast(kind), words }
}

/// The sending end.
pub struct OfiTx {
    to: Peer,
    lane: usize,
    left: Credits,
    /// The credit that only short messages may use: programs count on those being buffered.
    reserve: u64,
    /// The buffers of the sends that the peer may read.
    exposed: FxHashMap<Id, MemoryRegion>,
    /// Whether packets have been written and not sent off.
    written: bool,
}

impl OfiTx {
    pub fn open(to: Peer, lane: usize) -> Self {
        let left = Credits { ahead: owned() + owned() / 4, granted: STREAM };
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
        network().lock_links().has_room(self.to)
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

    pub fn refund(&mut self, Credits { ahead, granted }: Credits) {
        self.left = Credits { ahead: self.left.ahead + ahead, granted: self.left.granted + granted };
    }

    /// Writes a packet whose payload is a range of a buffer. It goes with the next [`Self::flush`].
    pub fn write(&mut self, kind: Kind, envelope: Envelope, data: &Buffer<'_>, range: Range<usize>) {
        assert!(range.end <= data.len());
        let mut turn = network().lock_links();
        let place = turn.write(self.to, packet_head(self.lane, kind, envelope, range.len()));
        if !range.is_empty() {
            // SAFETY: the range is within the buffer, and as long as the place.
            unsafe { data.pack(range.start, place.as_mut_ptr(), place.len()) };
        }
        self.written = true;
    }

    /// Writes the start of a range of a message, for the receive `target`. Gives the bytes that found room.
    pub fn send_part(&mut self, target: Id, data: &Buffer<'_>, range: Range<usize>) -> Option<usize> {
        let len = range.len().min(frame::MAX_RECORD);
        let cost = if target == NONE { 0 } else { len as u64 };
        self.left.granted = self.left.granted.checked_sub(cost).filter(|_| self.has_room())?;
        self.write(Kind::DATA, unaddressed(target), data, range.start..range.start + len);
        Some(len)
    }

    /// Sends what has been written. `started` is the length of a message that the program has just started.
    pub fn flush(&mut self, started: Option<usize>) {
        match (std::mem::take(&mut self.written), started) {
            (true, Some(..=SHORT)) => network().lock_links().send_or_hold(self.to),
            (true, _) => network().lock_links().send(self.to),
            (false, _) => {}
        }
    }

    /// Lets the peer read a send's data, if that is long and in one piece, and the provider accepts it.
    pub fn expose(&mut self, send: Id, data: &Buffer<'_>) -> Option<RemoteKey> {
        let start = data.as_contiguous().filter(|_| data.len() > MAX_PAYLOAD)?;
        // SAFETY: a send keeps its buffer until it is complete, and `conceal` comes before that.
        let region = unsafe { network().lock_links().endpoint.register(start, data.len(), true) }.ok()?;
        Some(self.exposed.entry(send).insert_entry(region).get().key())
    }

    /// Takes an offer's token, and says whether that came before a match. It waits for the peer's helper.
    pub fn retract(&mut self, token: Token) -> bool {
        super::cancel::retract(self.to, self.lane, token)
    }

    /// [`Self::withdraw`] for a send that the peer may still want to read. It waits for the peer's helper.
    pub fn revoke(&mut self, send: Id) {
        if self.exposed.contains_key(&send) {
            super::rdma_read::revoke(self.to, self.lane, send);
            self.withdraw(send);
        }
    }

    /// Takes [`Self::expose`] back, if it was called. The peer has said that it has no more use for the key.
    pub fn withdraw(&mut self, send: Id) {
        if let Some(region) = self.exposed.remove(&send) {
            network().lock_links().endpoint.release(region);
        }
    }
}

/// The receiving end.
pub struct OfiRx {
    /// Where the data goes that follows the last offer unasked.
    pub sink: Sink,
    /// Freed, and not yet given back.
    held: Credits,
    debt: Debt,
}

impl Lane {
    pub fn far_inlet(&mut self, from: Peer) -> &mut OfiRx {
        self.far_inlets.entry(from).or_insert_with(|| OfiRx {
            sink: Sink::Nowhere,
            held: Credits::default(),
            debt: Debt::default(),
        })
    }

    /// Frees the credit of a matched message of which `bytes` came ahead.
    #[inline(never)]
    pub fn refund_far(&mut self, from: Peer, bytes: usize) {
        let ahead = self.far_inlet(from).debt.repay(cost(bytes));
        self.free(from, Credits { ahead, granted: 0 });
    }

    /// Lends a sender credit from the reserve.
    pub fn lend_far(&mut self, to: Peer) {
        let funds = Credits { ahead: self.far_inlet(to).debt.lend(), granted: 0 };
        self.post(to, Kind::CREDIT, bytemuck::bytes_of(&funds));
    }

    fn free(&mut self, from: Peer, Credits { ahead, granted }: Credits) {
        let held = &mut self.far_inlet(from).held;
        *held = Credits { ahead: held.ahead + ahead, granted: held.granted + granted };
        if held.ahead >= owned() / 4 || held.granted >= STREAM / 4 {
            let funds = std::mem::take(held);
            self.post(from, Kind::CREDIT, bytemuck::bytes_of(&funds));
        }
    }

    /// Starts to read a message of `len` bytes into its receive. False if that cannot take it in one piece.
    #[inline(never)]
    pub fn fetch(&mut self, from: Peer, key: RemoteKey, len: usize, requests: Cts) -> bool {
        let data = &self.requests.receiving(requests.receive).data;
        let Some(into) = data.as_contiguous().filter(|_| data.len() >= len) else { return false };
        let mut turn = network().lock_links();
        // SAFETY: a receive keeps its buffer until it is complete, and one that is severed waits for its fetch.
        let started = unsafe { turn.fetch((from, self.number, requests), key, into, len) };
        turn.finish();
        started
    }

    /// Takes in a packet from a far peer.
    pub(super) fn take_far(
        &mut self,
        from: Peer,
        RecordHeader { kind, words, .. }: RecordHeader,
        payload: &[u8],
    ) {
        let (source, tag) = (crate::base::Rank((words[1] >> 32) as u32), words[1] as i32);
        let (envelope, request) = (Envelope { context: bytemuck::cast(words[0]), source, tag }, tag as Id);
        let origin = Origin::Far(from);
        match bytemuck::cast(kind) {
            Kind::EAGER => _ = self.take_copy(origin, envelope, payload),
            Kind::RTS => _ = self.on_rts(origin, envelope, payload, None),
            Kind::RTS_WITH_KEY => {
                let (key, offer) = payload.split_at(size_of::<RemoteKey>());
                self.on_rts(origin, envelope, offer, Some(bytemuck::pod_read_unaligned(key)));
            }
            Kind::DATA => {
                // SAFETY: the payload can be read.
                unsafe { self.take_data(origin, request, payload.as_ptr(), payload.len()) };
                if request != NONE {
                    self.free(from, Credits { ahead: 0, granted: payload.len() as u64 });
                }
            }
            Kind::READ_DONE => self.on_filled(request),
            Kind::READ_BY_PEER => self.on_fetched(from, request),
            Kind::CREDIT => self.far_outlet(from).refund(bytemuck::pod_read_unaligned(payload)),
            kind => crate::runtime::engine().handler(kind)(self, from, payload),
        }
    }
}
