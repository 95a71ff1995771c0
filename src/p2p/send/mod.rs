//! The sender's side of the protocols.
//!
//! A short message with credit is one packet. Any other is an *offer*, followed at once by as much
//! data as credit allows, up to 64 KiB. If that is not all, or if the sender must know of the match,
//! the receiver answers with a *grant*, and the rest follows. On another node it may read the data instead.

mod cancel;

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use super::buffered::Packed;
use super::lane::{Lane, RequestState, Requests};
use super::pending::PendingSend;
use super::piggyback::{Piggyback, inspector};
use crate::base::Peer;
use crate::base::counters::{Counter, event};
use crate::base::slab::{Id, NONE, Slab};
use crate::datatype::Buffer;
use crate::runtime::{Envelope, Status, engine};
use crate::transport::ofi::channel as far;
use crate::transport::packet::{Kind, MAX_PAYLOAD, unaddressed};
use crate::transport::shm::channel::Pair;
use crate::transport::shm::pool::Pool;
use crate::transport::shm::token::Token;
use crate::transport::shm::tx::ShmTx;
use crate::transport::tx::Tx;

/// The most chunks sent to one peer before arrivals get their turn.
const BATCH: usize = 8;
/// After a chunk from a peer, so many turns send it only one, in case another is about to come.
const IN_STEP: u8 = 8;

/// When a send is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// When its buffer may be reused.
    Standard,
    /// When a receive has matched it, too.
    Synchronous,
}

/// The payload of a `Kind::RTS` packet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rts {
    pub len: usize,
    /// The bytes that follow unasked.
    pub ahead: usize,
    /// Its word also names the send, while that waits for a grant.
    pub token: Token,
    pub payment: Payment,
}

impl Rts {
    /// That of a message which came with all its data.
    #[inline(always)]
    pub fn eager(len: usize) -> Self {
        Self { len, ahead: len, token: Token::NONE, payment: Payment::CREDIT }
    }

    #[inline(always)]
    pub fn awaits_cts(&self) -> bool {
        self.token.word != NONE
    }
}

/// How the bytes that go ahead of a receive are paid for.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Payment(u64);

impl Payment {
    /// None go ahead.
    pub const NONE: Self = Self(0);
    pub const CREDIT: Self = Self(1);
    /// None go ahead, and with credit the send would have been complete.
    pub const LACKING: Self = Self(2);
    /// The receiver has asked for all of such a message, and pays from its reserve.
    pub const RESERVE: Self = Self(3);
    /// [`Self::LACKING`], and the sender has had all credit that it has asked for, so more is of use.
    pub const ASKING: Self = Self(4);

    pub fn is_lacking(self) -> bool {
        matches!(self, Self::LACKING | Self::ASKING)
    }
}

/// The payload of a `Kind::GRANT` packet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cts {
    /// The word of the offer's token.
    pub send: Id,
    pub receive: Id,
}

/// A send under way.
pub struct Sending {
    to: Peer,
    envelope: Envelope,
    data: Buffer<'static>,
    mode: Mode,
    piggyback: Option<Box<Piggyback>>,
    rts: Option<Rts>,
    sent: usize,
    /// The receive that matched it, or `NONE`.
    receive: Id,
    /// Holds `data`, if the send goes on without its request.
    copy: Option<Box<Packed>>,
}

/// A route, and what waits for room on it, most urgent first.
pub struct Endpoint {
    tx: Tx,
    /// Whether it is on the lane's `blocked` list. If not, its queues are empty.
    blocked: bool,
    /// Whether a send may skip the queues: it is not blocked, and messages get no labels.
    direct: bool,
    /// What is left of [`IN_STEP`].
    in_step: u8,
    posts: VecDeque<(Kind, Box<[u8]>)>,
    /// Sends in the order in which they must match. The first may be part way through what goes ahead.
    messages: VecDeque<Id>,
    cleared: VecDeque<Id>,
    /// The sends that wait for a grant, by the words of their tokens.
    awaiting_cts: Slab<Id>,
    /// The word of the one among them that is [`Payment::ASKING`].
    asking: Option<Id>,
}

impl Endpoint {
    /// Its outlet, if the peer is on this node.
    pub fn outlet(&mut self) -> Option<&mut ShmTx> {
        if let Tx::Shm(outlet) = &mut self.tx { Some(outlet) } else { None }
    }

    /// Ends a send's wait for a grant, once its token has been taken. Gives that send.
    #[inline]
    fn conclude(&mut self, word: Id) -> Id {
        self.tx.withdraw(word);
        self.asking.take_if(|asking| *asking == word);
        self.awaiting_cts.remove(word)
    }

    /// Sends what waits, as far as there is room, and says whether anything went. `started` is the length of the
    /// message that the program has just added.
    fn flush(&mut self, requests: &mut Requests, pool: &mut Option<Pool>, started: Option<usize>) -> bool {
        let parts = if started.is_none() && self.in_step > 0 { 1 } else { BATCH };
        self.in_step = self.in_step.saturating_sub(1);
        let moved = self.write(requests, pool, parts);
        self.tx.flush(started);
        moved
    }

    fn write(&mut self, requests: &mut Requests, pool: &mut Option<Pool>, parts: usize) -> bool {
        let mut flow = Flow {
            tx: &mut self.tx,
            awaiting_cts: &mut self.awaiting_cts,
            asking: &mut self.asking,
            pool,
            moved: false,
            parts,
        };
        while let Some((kind, payload)) = self.posts.front() {
            if !flow.tx.has_room(payload.len()) {
                return flow.moved || flow.tx.overflow();
            }
            flow.tx.put(*kind, unaddressed(0), payload);
            self.posts.pop_front();
            flow.moved = true;
        }
        while let Some(&id) = self.messages.front() {
            let sending = requests.sending(id);
            let Some(awaits_grant) = flow.begin(id, sending) else {
                return flow.moved || flow.tx.overflow();
            };
            self.messages.pop_front();
            if !awaits_grant {
                let status = sending.status(false);
                requests.complete(id, status);
            } else if sending.receive != NONE {
                self.cleared.push_back(id);
            }
        }
        while let Some(&id) = self.cleared.front() {
            let sending = requests.sending(id);
            if !flow.data(sending, sending.receive, sending.data.len()) {
                break;
            }
            let status = sending.status(false);
            requests.complete(id, status);
            self.cleared.pop_front();
            flow.moved = true;
        }
        flow.moved
    }

    fn is_clear(&self) -> bool {
        self.posts.is_empty() && self.messages.is_empty() && self.cleared.is_empty()
    }
}

/// One run of [`Endpoint::flush`].
struct Flow<'a> {
    tx: &'a mut Tx,
    awaiting_cts: &'a mut Slab<Id>,
    asking: &'a mut Option<Id>,
    pool: &'a mut Option<Pool>,
    moved: bool,
    /// How many more it may send.
    parts: usize,
}

impl Flow<'_> {
    /// Sends a message's envelope and what goes ahead. If all that found room, says whether a grant will come.
    fn begin(&mut self, id: Id, sending: &mut Sending) -> Option<bool> {
        let len = sending.data.len();
        let offer = match sending.rts {
            Some(offer) => offer,
            None => {
                let is_standard = sending.mode == Mode::Standard;
                if len <= self.tx.eager_limit()
                    && is_standard
                    && sending.piggyback.is_none()
                    && self.tx.send_eager(self.pool, sending.envelope, &sending.data)?
                {
                    self.moved = true;
                    return Some(false);
                }
                let label = sending.piggyback.as_ref().map_or(&[][..], |label| &label.0);
                self.tx.has_room(size_of::<Rts>() + label.len()).then_some(())?;
                let wanted = self.tx.ahead(len);
                let ahead = wanted.filter(|&ahead| self.tx.spend(ahead));
                let (paid, ahead) = (ahead.is_some(), ahead.unwrap_or(0));
                let token = if !paid || ahead < len || !is_standard { self.issue(id) } else { Token::NONE };
                let payment = match paid {
                    true => Payment::CREDIT,
                    false if !is_standard || wanted != Some(len) => Payment::NONE,
                    false if *self.asking.get_or_insert(token.word) == token.word => Payment::ASKING,
                    false => Payment::LACKING,
                };
                let offer = Rts { len, ahead, token, payment };
                let key = if paid { None } else { self.tx.expose(token.word, &sending.data) };
                let mut put = |kind, payload: &[u8]| self.tx.put(kind, sending.envelope, payload);
                match (key, bytemuck::bytes_of(&offer), label) {
                    (None, offer, []) => put(Kind::RTS, offer),
                    (None, offer, label) => put(Kind::RTS, &[offer, label].concat()),
                    (Some(key), offer, label) => {
                        put(Kind::RTS_WITH_KEY, &[bytemuck::bytes_of(&key), offer, label].concat())
                    }
                }
                let fields = || [sending.envelope.tag.into(), len as i64];
                event(Counter::Offers, fields);
                if !paid && wanted.is_some() {
                    event(Counter::WithoutCredit, fields);
                }
                self.moved = true;
                *sending.rts.insert(offer)
            }
        };
        self.data(sending, NONE, offer.ahead).then_some(offer.awaits_cts())
    }

    /// Gives a send that will wait for a grant its token.
    #[inline]
    fn issue(&mut self, id: Id) -> Token {
        let token = Token::issue(self.awaiting_cts, id);
        if let Tx::Shm(outlet) = self.tx {
            outlet.word(token);
        }
        token
    }

    /// Sends a message's data up to byte `end`, and says whether it got there.
    fn data(&mut self, sending: &mut Sending, target: Id, end: usize) -> bool {
        while sending.sent < end {
            let part = (self.parts > 0)
                .then(|| self.tx.send_part(self.pool, target, &sending.data, sending.sent..end));
            let Some(len) = part.flatten() else { return false };
            sending.sent += len;
            self.parts -= 1;
            self.moved = true;
        }
        true
    }
}

impl Sending {
    fn status(&self, cancelled: bool) -> Status {
        Status::empty(self.envelope.context, cancelled)
    }

    /// Whether its receiver can know of it.
    pub fn is_announced(&self) -> bool {
        self.rts.is_some()
    }

    pub fn pending(&self) -> PendingSend {
        let &Self { to, envelope, mode, rts: offer, .. } = self;
        let over_budget = offer.is_some_and(|offer| offer.payment.is_lacking());
        PendingSend { to, envelope, bytes: self.data.len(), mode, over_budget }
    }
}

impl Lane {
    /// Sends a short message at once, if there is room and credit and nothing waits before it.
    #[inline(always)]
    pub fn try_send(&mut self, to: Peer, envelope: Envelope, data: &Buffer<'_>) -> bool {
        let Some(Some(port)) = self.endpoints.get_mut(to.index()) else { return false };
        let Tx::Shm(outlet) = &mut port.tx else { return false };
        data.len() <= MAX_PAYLOAD && port.direct && outlet.try_send(envelope, data)
    }

    /// Starts any send.
    #[inline(never)]
    pub fn start_send(&mut self, to: Peer, envelope: Envelope, data: Buffer<'static>, mode: Mode) -> Id {
        let label = inspector().and_then(|inspector| inspector.label(to, envelope)).map(Box::new);
        let len = data.len();
        let sending = || Sending {
            to,
            envelope,
            data,
            mode,
            piggyback: label,
            rts: None,
            sent: 0,
            receive: NONE,
            copy: None,
        };
        let id = self.requests.start(|| RequestState::Send(sending()));
        self.endpoint(to).messages.push_back(id);
        self.flush(to, Some(len));
        id
    }

    /// Sends a packet to its kind's handler on this lane of a peer. Such packets keep their order, but
    /// overtake messages that wait for room.
    pub fn post(&mut self, to: Peer, kind: Kind, payload: &[u8]) {
        assert!(payload.len() <= MAX_PAYLOAD);
        let port = self.endpoint(to);
        if port.posts.is_empty() && port.tx.has_room(payload.len()) {
            port.tx.put(kind, unaddressed(0), payload);
            return port.tx.flush(None);
        }
        port.posts.push_back((kind, payload.into()));
        self.block(to);
    }

    fn endpoint(&mut self, to: Peer) -> &mut Endpoint {
        if self.endpoints.len() <= to.index() {
            self.endpoints.resize_with(to.index() + 1, || None);
        }
        self.endpoints[to.index()].get_or_insert_with(|| {
            let engine = engine();
            engine.control.rx.open(self.number);
            let route = if engine.is_remote(to) {
                Tx::Ofi(far::OfiTx::open(to, self.number))
            } else {
                let hand = *self.watch.pairs.entry(to).or_insert_with(Pair::new);
                Tx::Shm(engine.or_abort(ShmTx::open(engine.peers.get(to), self.number, hand)))
            };
            let (posts, messages, granted, offered, asking) = Default::default();
            Box::new(Endpoint {
                tx: route,
                blocked: false,
                in_step: 0,
                direct: inspector().is_none(),
                posts,
                messages,
                cleared: granted,
                awaiting_cts: offered,
                asking,
            })
        })
    }

    /// The outlet to a peer on another node.
    pub fn far_outlet(&mut self, to: Peer) -> &mut far::OfiTx {
        let Tx::Ofi(outlet) = &mut self.endpoint(to).tx else { unreachable!("a near peer uses no network") };
        outlet
    }

    /// Makes the ports that are open already ask for labels.
    pub fn inspect_ports(&mut self) {
        self.endpoints.iter_mut().flatten().for_each(|port| port.direct = false);
    }

    fn flush(&mut self, to: Peer, started: Option<usize>) {
        let port = self.endpoints[to.index()].as_mut().expect("an open port");
        self.pool.iter_mut().for_each(Pool::look_again);
        port.flush(&mut self.requests, &mut self.pool, started);
        if !port.is_clear() {
            self.block(to);
        }
    }

    /// Leaves what waits at a port to later progress.
    fn block(&mut self, to: Peer) {
        let port = self.endpoint(to);
        port.direct = false;
        if !std::mem::replace(&mut port.blocked, true) {
            self.blocked.push(to);
        }
    }

    /// Sends what waited for room, and says whether anything went.
    #[inline(never)]
    pub fn unblock(&mut self) -> bool {
        let mut moved = false;
        self.pool.iter_mut().for_each(Pool::look_again);
        self.blocked.retain(|to| {
            let port = self.endpoints[to.index()].as_mut().expect("an open port");
            moved |= port.flush(&mut self.requests, &mut self.pool, None);
            port.blocked = !port.is_clear();
            if !port.blocked && port.outlet().is_some_and(|outlet| outlet.is_enlarged()) {
                self.trimming.note_enlarged(*to);
            }
            port.direct = !port.blocked && inspector().is_none();
            port.blocked
        });
        moved
    }

    /// Answers a chunk from a peer with one part of a long message to it, if one waits. In an exchange the two then
    /// pass a few chunks to and fro, which stay in their caches.
    #[inline]
    pub fn reciprocate(&mut self, to: Peer) {
        let Some(Some(port)) = self.endpoints.get_mut(to.index()) else { return };
        port.in_step = IN_STEP;
        if !port.cleared.is_empty() {
            port.write(&mut self.requests, &mut self.pool, 1);
        }
    }

    /// The handler of `Kind::GRANT`.
    pub fn on_cts(&mut self, from: Peer, payload: &[u8]) {
        let Cts { send, receive } = bytemuck::pod_read_unaligned(payload);
        let port = self.endpoint(from);
        let send = port.conclude(send);
        // One that is still sending what goes ahead moves on by itself.
        if port.messages.front() != Some(&send) {
            port.cleared.push_back(send);
        }
        self.requests.sending(send).receive = receive;
        self.flush(from, None);
    }

    /// Completes a send whose receiver has read its data. `word` is that of its token.
    pub fn on_fetched(&mut self, from: Peer, word: Id) {
        let send = self.endpoint(from).conclude(word);
        let status = self.requests.sending(send).status(false);
        self.requests.complete(send, status);
    }

    /// Whether a peer on this node that is still there may be waiting for something from this lane.
    pub fn owes_a_peer(&self) -> bool {
        let present = |to: Peer| {
            let port = self.endpoints[to.index()].as_deref();
            matches!(port, Some(Endpoint { tx: Tx::Shm(outlet), .. }) if !outlet.has_receiver_left())
        };
        self.sends_to(present)
    }

    /// Whether anything is under way to such a peer.
    pub fn sends_to(&self, such: impl Fn(Peer) -> bool) -> bool {
        let sends = self.requests.0.iter().filter_map(|(_, entry)| match &entry.state {
            RequestState::Send(sending) => Some(sending.to),
            _ => None,
        });
        sends.chain(self.blocked.iter().copied()).any(such)
    }

    /// Closes the way to a peer that has ended, if there is one. Nothing is under way to it.
    pub fn close_port(&mut self, to: Peer) {
        if let Some(port) = self.endpoints.get_mut(to.index()).and_then(Option::take)
            && let Tx::Shm(outlet) = port.tx
        {
            outlet.close(&mut self.pool);
        }
    }
}
