//! The receiver's side of the protocols, which `send` describes.

mod cancel;
mod pull;

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use self::pull::{attend_backlog, grow_aloud, grow_budget, lacks_budget};
use super::lane::{Lane, RequestState};
use super::matching::MatchKey;
use super::pending::Pending;
use super::piggyback::Piggyback;
use super::send::{Cts, Payment, Rts};
use crate::base::Peer;
use crate::base::copy::copy;
use crate::base::counters::{Counter, event};
use crate::base::slab::{Id, NONE};
use crate::datatype::Buffer;
use crate::job::LANES;
use crate::net;
use crate::runtime::{Envelope, Status};
use crate::shm::Padded;
use crate::transport::packet::{INLINE, Kind};
use crate::transport::reserve;
use crate::transport::shm::credit::cost;
use crate::transport::shm::rx::Packet;
use crate::transport::shm::token::Token;

/// Each lane's number of parcels, where any thread can read it. Only the lane's holder writes.
static PARCELS: [Padded<AtomicUsize>; LANES] = [const { Padded(AtomicUsize::new(0)) }; LANES];

/// An idle lane keeps its tables for so many parcels.
const FEW_PARCELS: usize = 1024;
/// A flood is over when fewer messages than this wait.
const STRAGGLERS: usize = 64;

/// The number of messages that have arrived, and that no receive has taken.
pub fn unreceived() -> usize {
    PARCELS.iter().map(|parcels| parcels.load(Relaxed)).sum()
}

/// A receive under way.
pub struct Receiving {
    pub data: Buffer<'static>,
    stage: Stage,
}

enum Stage {
    Posted(MatchKey),
    /// Matched to a message of `len` bytes, of which `arrived` have come.
    Matched {
        envelope: Envelope,
        len: usize,
        arrived: usize,
    },
}

impl Receiving {
    pub fn pending(&self) -> Pending {
        match self.stage {
            Stage::Posted(key) => Pending::Receive(key.pattern()),
            Stage::Matched { envelope, .. } => Pending::Rest(envelope),
        }
    }
}

/// The way by which a message came.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The inlet with this number.
    Ring(u32),
    Far(Peer),
}

/// A message that came before its receive.
pub struct UnexpectedMessage {
    envelope: Envelope,
    pub origin: Origin,
    rts: Rts,
    pub piggyback: Option<Box<Piggyback>>,
    /// So many of the bytes that go ahead are in `store`.
    arrived: usize,
    store: Store,
}

enum Store {
    Inline([MaybeUninit<u8>; INLINE]),
    Heap(Box<[MaybeUninit<u8>]>),
    /// Nothing goes ahead, and this is the key to its sender's buffer.
    Exposed(net::RemoteKey),
    /// It has been matched by this receive, while data that the reserve pays for is still addressed to the parcel.
    Forwarded(Id),
}

impl UnexpectedMessage {
    #[inline(always)]
    fn new(envelope: Envelope, origin: Origin, offer: Rts) -> Self {
        let store = match offer.ahead {
            ..=INLINE => Store::Inline([MaybeUninit::uninit(); INLINE]),
            len => Store::Heap(Box::new_uninit_slice(len)),
        };
        Self { envelope, origin, rts: offer, piggyback: None, arrived: 0, store }
    }

    fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        match &mut self.store {
            Store::Inline(bytes) => bytes,
            Store::Heap(bytes) => bytes,
            Store::Exposed(_) | Store::Forwarded(_) => &mut [],
        }
    }

    /// # Safety
    /// `len` bytes at `from` can be read.
    #[inline(always)]
    unsafe fn append(&mut self, from: *const u8, len: usize) {
        let at = self.arrived;
        // SAFETY: the target was just indexed.
        unsafe { copy(self.bytes()[at..][..len].as_mut_ptr().cast(), from, len) };
        self.arrived += len;
    }

    /// Whether all of it is here, and nobody needs to hear of its match.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        !self.rts.awaits_cts() && self.arrived == self.rts.len && self.piggyback.is_none()
    }

    /// The status of a receive that it fits.
    pub fn status(&self) -> Status {
        Status::of(self.envelope, self.rts.len, self.rts.len)
    }
}

/// Where data goes.
#[derive(Clone, Copy)]
pub enum Sink {
    Receive(Id),
    UnexpectedMessage(Id),
    Nowhere,
}

/// Unpacks `len` bytes of a message, from byte `at` on, as far as the buffer reaches.
///
/// # Safety
/// `len` bytes at `from` can be read.
#[inline(always)]
unsafe fn deliver(data: &Buffer<'_>, at: usize, from: *const u8, len: usize) {
    let len = len.min(data.len().saturating_sub(at));
    // SAFETY: the range is within the buffer, whose maker vouched for it.
    unsafe {
        match data.as_contiguous() {
            Some(to) => copy(to.wrapping_add(at), from, len),
            None if len > 0 => data.unpack(at, from, len),
            None => {}
        }
    }
}

/// Receives an eager message into a buffer, and releases its packet. Its credit is still to be refunded.
#[inline(always)]
pub fn take_eager(packet: Packet<'_>, data: &Buffer<'_>) -> Status {
    let (envelope, payload) = (packet.header().envelope, packet.payload());
    let len = payload.len();
    // SAFETY: the payload can be read.
    unsafe { deliver(data, 0, payload.as_ptr(), len) };
    packet.release();
    Status::of(envelope, len, data.len())
}

impl Lane {
    /// Starts a receive.
    #[inline(always)]
    pub fn start_receive(&mut self, key: MatchKey, data: &Buffer<'static>) -> Id {
        if let Some(parcel) = self.claim(key) {
            return self.receive_unexpected(parcel, data.clone());
        }
        self.post_receive(key, data)
    }

    /// Starts a receive that no waiting message fits.
    #[inline(always)]
    pub fn post_receive(&mut self, key: MatchKey, data: &Buffer<'static>) -> Id {
        let id = self
            .requests
            .start(|| RequestState::Receive(Receiving { data: data.clone(), stage: Stage::Posted(key) }));
        self.posted.push(key, id);
        id
    }

    /// Takes the oldest waiting message that a key accepts out of matching.
    #[inline(always)]
    pub fn claim(&mut self, key: MatchKey) -> Option<Id> {
        let id = self.unexpected.take(key)?;
        if self.messages[id].rts.awaits_cts() { self.claim_offer(key, id) } else { Some(id) }
    }

    /// Receives a claimed message that [is whole](Parcel::is_whole), with no request.
    #[inline(always)]
    pub fn receive_complete(&mut self, id: Id, data: &Buffer<'_>) -> Status {
        let parcel = &mut self.messages[id];
        let UnexpectedMessage { envelope, origin, arrived, rts: Rts { payment, .. }, .. } = *parcel;
        // SAFETY: so many bytes were appended.
        unsafe { deliver(data, 0, parcel.bytes().as_ptr().cast(), arrived) };
        self.messages.remove(id);
        self.count_parcels(-1);
        self.refund(origin, payment, arrived);
        Status::of(envelope, arrived, data.len())
    }

    /// Starts the receive of a claimed message.
    #[inline(never)]
    pub fn receive_unexpected(&mut self, number: Id, data: Buffer<'static>) -> Id {
        let parcel = &mut self.messages[number];
        let UnexpectedMessage { envelope, origin, rts: offer, arrived, .. } = *parcel;
        let key = if let Store::Exposed(key) = parcel.store { Some(key) } else { None };
        // SAFETY: so many bytes were appended.
        unsafe { deliver(&data, 0, parcel.bytes().as_ptr().cast(), arrived) };
        if let Some(label) = parcel.piggyback.take() {
            self.show_match(origin, label, Status::of(envelope, offer.len, data.len()), &data);
        }
        let id = self.requests.start(|| {
            if arrived == offer.len {
                RequestState::Done(Status::of(envelope, offer.len, data.len()))
            } else {
                RequestState::Receive(Receiving {
                    data,
                    stage: Stage::Matched { envelope, len: offer.len, arrived },
                })
            }
        });
        if offer.payment == Payment::RESERVE && arrived < offer.len {
            self.messages[number].store = Store::Forwarded(id);
        } else {
            self.messages.remove(number);
            self.count_parcels(-1);
            self.accept(origin, offer, key, arrived, id);
        }
        id
    }

    /// Tells an offer's channel and sender that `receive` has matched it.
    #[inline]
    fn accept(
        &mut self,
        origin: Origin,
        offer: Rts,
        key: Option<net::RemoteKey>,
        arrived: usize,
        receive: Id,
    ) {
        self.settle(origin, offer, arrived, Sink::Receive(receive));
        if offer.awaits_cts() {
            let (peer, grant) = (self.sender(origin), Cts { send: offer.token.word, receive });
            if !key.is_some_and(|key| self.fetch(peer, key, offer.len, grant)) {
                self.post(peer, Kind::CTS, bytemuck::bytes_of(&grant));
            }
        }
    }

    pub fn sender(&self, origin: Origin) -> Peer {
        match origin {
            Origin::Ring(inlet) => self.watch.channels[inlet as usize].peer,
            Origin::Far(peer) => peer,
        }
    }

    /// Where the data goes that follows a channel's last offer unasked.
    #[inline]
    fn sink(&mut self, origin: Origin) -> &mut Sink {
        match origin {
            Origin::Ring(inlet) => &mut self.watch.channels[inlet as usize].sink,
            Origin::Far(peer) => &mut self.far_inlet(peer).sink,
        }
    }

    /// Frees what was paid for a message of which `bytes` came ahead.
    #[inline]
    fn refund(&mut self, origin: Origin, payment: Payment, bytes: usize) {
        match (payment, origin) {
            (Payment::CREDIT, Origin::Ring(inlet)) => self.watch.channels[inlet as usize].refund(bytes),
            (Payment::CREDIT, Origin::Far(peer)) => self.refund_far(peer, bytes),
            (Payment::RESERVE, _) => reserve::give_back(cost(bytes)),
            _ => {}
        }
    }

    /// Frees an offer's credit, and points what is still to come ahead at `sink`.
    #[inline]
    fn settle(&mut self, origin: Origin, offer: Rts, arrived: usize, sink: Sink) {
        self.refund(origin, offer.payment, offer.ahead);
        if arrived < offer.ahead {
            *self.sink(origin) = sink;
        }
    }

    /// Takes in a whole message that lies in no ring, and says whether that completed a receive.
    pub fn take_copy(&mut self, origin: Origin, envelope: Envelope, payload: &[u8]) -> bool {
        let (from, len) = (payload.as_ptr(), payload.len());
        // SAFETY: the payload can be read.
        unsafe {
            let Some(id) = self.posted.take(envelope) else {
                self.shelve_whole(origin, envelope, from, len);
                return false;
            };
            self.requests.complete_with(id, |data| {
                deliver(data, 0, from, len);
                Status::of(envelope, len, data.len())
            });
        }
        self.refund(origin, Payment::CREDIT, len);
        true
    }

    /// Keeps a whole message for which no receive is posted.
    ///
    /// # Safety
    /// `len` bytes at `payload` can be read.
    #[inline(always)]
    pub unsafe fn shelve_whole(
        &mut self,
        origin: Origin,
        envelope: Envelope,
        payload: *const u8,
        len: usize,
    ) {
        let parcel = self.shelve(origin, envelope, Rts::eager(len));
        // SAFETY: the caller's promise.
        unsafe { self.messages[parcel].append(payload, len) };
    }

    #[inline(always)]
    fn shelve(&mut self, origin: Origin, envelope: Envelope, offer: Rts) -> Id {
        let parcel = self.messages.insert_with(|| UnexpectedMessage::new(envelope, origin, offer));
        self.unexpected.push(envelope, parcel);
        self.count_parcels(1);
        event(Counter::Unexpected, || [envelope.source.0.into(), envelope.tag.into(), offer.len as i64]);
        parcel
    }

    fn count_parcels(&self, change: isize) {
        let parcels = &PARCELS[self.number % LANES];
        parcels.store(parcels.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }

    /// Takes in an offer, and says whether that completed a receive.
    pub fn on_rts(
        &mut self,
        origin: Origin,
        envelope: Envelope,
        payload: &[u8],
        key: Option<net::RemoteKey>,
    ) -> bool {
        let (offer, label) = payload.split_at(size_of::<Rts>());
        let offer: Rts = bytemuck::pod_read_unaligned(offer);
        let label = (!label.is_empty()).then(|| Box::new(Piggyback(label.to_vec())));
        let inlets = &mut self.watch.channels;
        let stands =
            || !offer.awaits_cts() || origin.with_word(self.number, inlets, offer.token, Token::take);
        // One that has been cancelled waits too, for its `Kind::RETRACT`, but nothing matches it.
        let Some(id) = self.posted.take_if(envelope, stands) else {
            let parcel = self.shelve(origin, envelope, offer);
            *self.sink(origin) = Sink::UnexpectedMessage(parcel);
            self.messages[parcel].piggyback = label;
            if let Some(key) = key {
                self.messages[parcel].store = Store::Exposed(key);
            }
            if offer.payment.is_lacking() {
                self.pull(parcel);
            }
            return false;
        };
        if let Some(label) = label {
            let data = self.requests.receiving(id).data.clone();
            self.show_match(origin, label, Status::of(envelope, offer.len, data.len()), &data);
        }
        self.requests.receiving(id).stage = Stage::Matched { envelope, len: offer.len, arrived: 0 };
        self.accept(origin, offer, key, 0, id);
        // SAFETY: no bytes are read. An empty message is complete with its offer.
        unsafe { self.fill(id, std::ptr::null(), 0) }
    }

    /// Takes in data for the receive `target`, or with `NONE` for the last offer. Says whether that
    /// completed a receive.
    ///
    /// # Safety
    /// `len` bytes at `from` can be read.
    pub unsafe fn take_data(&mut self, origin: Origin, target: Id, from: *const u8, len: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let sink = match target {
                NONE => *self.sink(origin),
                pull::PARCELS.. => return self.take_pulled(target - pull::PARCELS, from, len),
                receive => Sink::Receive(receive),
            };
            match sink {
                Sink::Receive(id) => return self.fill(id, from, len),
                Sink::UnexpectedMessage(parcel) => self.messages[parcel].append(from, len),
                Sink::Nowhere => {}
            }
        }
        false
    }

    /// Adds bytes to a matched receive, and says whether they were the last.
    ///
    /// # Safety
    /// `more` bytes at `from` can be read.
    unsafe fn fill(&mut self, id: Id, from: *const u8, more: usize) -> bool {
        let Receiving { data, stage: Stage::Matched { envelope, len, arrived } } =
            self.requests.receiving(id)
        else {
            unreachable!("data follows a match")
        };
        // SAFETY: the caller's promise.
        unsafe { deliver(data, *arrived, from, more) };
        *arrived += more;
        let completed = arrived == len;
        if completed {
            let status = Status::of(*envelope, *len, data.len());
            self.requests.complete(id, status);
        }
        completed
    }

    /// Completes a receive whose data has been read from its sender.
    pub fn on_filled(&mut self, id: Id) {
        let Receiving { stage: Stage::Matched { len, arrived, .. }, .. } = self.requests.receiving(id) else {
            unreachable!("a fetch follows a match")
        };
        *arrived = *len;
        // SAFETY: no bytes are read.
        unsafe { self.fill(id, std::ptr::null(), 0) };
    }

    /// Cancels a receive unless it has been matched.
    pub fn cancel_receive(&mut self, id: Id) {
        if let Stage::Posted(key) = self.requests.receiving(id).stage {
            self.posted.remove(key, id);
            self.requests.complete(id, Status::empty(key.pattern().context, true));
        }
    }

    /// Cancels a receive, or has it discard the rest of its message.
    pub fn sever_receive(&mut self, id: Id) {
        self.requests.receiving(id).data = Buffer::empty();
        self.cancel_receive(id);
    }

    /// Drops the messages of peers that have ended, which no communicator can receive any more. False if
    /// one has been claimed.
    pub fn discard_parcels(&mut self, ended: impl Fn(Peer) -> bool) -> bool {
        let theirs = |lane: &Self, parcel: &UnexpectedMessage| ended(lane.sender(parcel.origin));
        for id in self.unexpected.iter().filter(|&id| theirs(self, &self.messages[id])).collect::<Vec<_>>() {
            self.unexpected.remove(id);
            let UnexpectedMessage { rts: offer, .. } = self.messages.remove(id);
            self.count_parcels(-1);
            if offer.payment == Payment::RESERVE {
                reserve::give_back(cost(offer.len));
            }
        }
        !self.messages.iter().any(|(_, parcel)| theirs(self, parcel))
    }

    /// Frees the memory of a deep backlog that has been received.
    pub fn trim_parcels(&mut self) {
        if self.messages.capacity() > FEW_PARCELS && PARCELS[self.number].load(Relaxed) == 0 {
            (self.messages, self.unexpected) = Default::default();
        }
        if unreceived() < STRAGGLERS {
            reserve::release_pages();
        }
    }

    /// Follows an inlet to its new number.
    pub fn renumber_parcels(&mut self, from: usize, to: usize) {
        let [from, to] = [from, to].map(|inlet| Origin::Ring(inlet as u32));
        let moved = self.messages.iter().filter(|(_, parcel)| parcel.origin == from).map(|(id, _)| id);
        for id in moved.collect::<Vec<_>>() {
            self.messages[id].origin = to;
        }
    }
}
