//! All that one lane has under way with one peer: what waits for room, and the sender's side of the protocols.

use std::collections::VecDeque;

use bytemuck::bytes_of;

use super::protocol::{Payment, Rts};
use super::status::Mode;
use super::transfer::{RequestTable, Sending};
use crate::base::counters::{Counter, event};
use crate::base::slab::{Id, NONE, Slab};
use crate::base::{Error, Result};
use crate::transport::direct::{DescriptorId, Incoming, Outgoing, Puller, Step};
use crate::transport::{AHEAD, Channels, HeaderWords, Kind, OfiTx, ShmTx, Token, Tx};

/// The most chunks sent to one peer before arrivals get their turn.
const BATCH: usize = 8;
/// The same as a send starts. All that goes ahead fits, however it is packed, since the program may now leave MPI.
const FIRST_BATCH: usize = 20;
/// After a chunk from a peer, so many rounds send it only one, in case another is about to come.
const IN_STEP: u8 = 8;

/// Its three queues are served in the order in which they stand here.
#[derive(Default)]
pub struct Endpoint {
    /// `None` if it could not be opened.
    pub tx: Option<Tx>,
    /// Why nothing goes to the peer any more.
    pub failure: Option<Error>,
    /// Whether it is on the lane's `blocked` list. If not, its queues are empty.
    pub blocked: bool,
    /// Whether a send may skip the queues: it is not blocked, has not failed, and messages get no piggybacks.
    pub direct: bool,
    /// What is left of [`IN_STEP`].
    in_step: u8,
    /// Packets that are no messages.
    pub controls: VecDeque<(Kind, Box<[u8]>)>,
    /// Sends in the order in which they must match. The first may be part way through the data sent before the CTS.
    pub messages: VecDeque<Id>,
    /// Sends that have had their CTS.
    pub cleared: VecDeque<Id>,
    /// Those that wait for it, by the words of their tokens.
    pub awaiting_cts: Slab<Id>,
    /// The word of the one among them that is [`Payment::ASKING`].
    asking: Option<Id>,
    /// The receives from the peer that have descriptors, in the order of their CTSs.
    pub incoming: VecDeque<(Id, Incoming)>,
    pub puller: Puller,
}

impl Endpoint {
    pub fn new(tx: Result<Tx>, direct: bool) -> Self {
        match tx {
            Ok(tx) => Self { tx: Some(tx), direct, ..Self::default() },
            Err(error) => Self { failure: Some(error), ..Self::default() },
        }
    }

    /// Its sending end, if the peer is on this node.
    #[inline(always)]
    pub fn shm(&mut self) -> Option<&mut ShmTx> {
        self.tx.as_mut()?.shm()
    }

    /// The same for a peer on another node.
    #[inline(always)]
    pub fn ofi(&mut self) -> Option<&mut OfiTx> {
        self.tx.as_mut()?.ofi()
    }

    /// Ends a send's wait for a CTS, once its token has been taken and the peer has no use for its key. Gives that send.
    #[inline]
    pub fn conclude(&mut self, word: Id) -> Id {
        self.ofi().into_iter().for_each(|tx| tx.withdraw(word));
        self.asking.take_if(|asking| *asking == word);
        self.awaiting_cts.remove(word)
    }

    /// Takes a token, and says whether that came before a match.
    pub fn take_token(&mut self, token: Token) -> bool {
        self.tx.as_mut().is_some_and(|tx| tx.take_token(token))
    }

    pub fn is_clear(&self) -> bool {
        self.controls.is_empty() && self.messages.is_empty() && self.cleared.is_empty()
    }

    /// Sends a packet that is no message at once, and says whether it could.
    pub fn try_send_control(&mut self, kind: Kind, payload: &[u8]) -> bool {
        let (Some(tx), None) = (&mut self.tx, &self.failure) else { return false };
        let goes = self.controls.is_empty() && tx.has_room(payload.len());
        if goes {
            tx.put(kind, HeaderWords::default(), payload);
            tx.flush(None);
        }
        goes
    }

    /// Sends what waits, as far as there is room, and says whether anything went. `started` is the length of the
    /// message that the program has just added.
    pub fn flush(
        &mut self,
        requests: &mut RequestTable,
        channels: &mut Channels,
        started: Option<usize>,
    ) -> bool {
        let parts = started.map_or(if self.in_step > 0 { 1 } else { BATCH }, |_| FIRST_BATCH);
        self.in_step = self.in_step.saturating_sub(1);
        let moved = self.write(requests, channels, parts);
        if let (Some(tx), None) = (&mut self.tx, &self.failure) {
            tx.flush(started);
            self.failure = tx.take_failure();
        }
        moved
    }

    /// Answers a chunk from the peer with one part of a long message to it, if one waits. In an exchange the two then
    /// pass a few chunks to and fro, which stay in their caches.
    #[inline]
    pub fn reciprocate(&mut self, requests: &mut RequestTable, channels: &mut Channels) {
        self.in_step = IN_STEP;
        if !self.cleared.is_empty() {
            self.write(requests, channels, 1);
        }
    }

    fn write(&mut self, requests: &mut RequestTable, channels: &mut Channels, parts: usize) -> bool {
        let Self { tx: Some(tx), failure: None, awaiting_cts, asking, .. } = self else { return false };
        let mut run = SendRun { tx, awaiting_cts, asking, channels, moved: false, parts };
        while let Some((kind, payload)) = self.controls.front() {
            if !run.tx.has_room(payload.len()) {
                return run.moved || run.tx.overflow();
            }
            run.tx.put(*kind, HeaderWords::default(), payload);
            self.controls.pop_front();
            run.moved = true;
        }
        while let Some(&id) = self.messages.front() {
            let sending = requests.sending(id);
            let Some(awaits_cts) = run.begin(id, sending) else { return run.moved || run.tx.overflow() };
            self.messages.pop_front();
            if !awaits_cts {
                requests.complete_send(id, false);
            } else if sending.receive != NONE {
                self.cleared.push_back(id);
            }
        }
        while let Some(&id) = self.cleared.front() {
            if !run.rest(requests.sending(id)) {
                break;
            }
            requests.complete_send(id, false);
            self.cleared.pop_front();
            run.moved = true;
        }
        run.moved
    }
}

/// One run of [`Endpoint::write`].
struct SendRun<'a> {
    tx: &'a mut Tx,
    awaiting_cts: &'a mut Slab<Id>,
    asking: &'a mut Option<Id>,
    channels: &'a mut Channels,
    moved: bool,
    /// How many more parts of data it may send.
    parts: usize,
}

impl SendRun<'_> {
    /// Sends a message's envelope and the data sent before the CTS. If all found room, says whether a CTS will come.
    fn begin(&mut self, id: Id, sending: &mut Sending) -> Option<bool> {
        if sending.rts.is_none() {
            let is_eager = sending.data.len() <= self.tx.eager_limit()
                && sending.mode == Mode::Standard
                && sending.piggyback.is_none()
                && self.tx.send_eager(&mut self.channels.pool, sending.envelope.into(), &sending.data)?;
            sending.rts = if is_eager { None } else { Some(self.send_rts(id, sending)?) };
            self.moved = true;
        }
        let Some(rts) = sending.rts else { return Some(false) };
        self.data(sending, NONE, rts.ahead).then_some(rts.awaits_cts())
    }

    /// Sends a message's RTS, if there is room.
    fn send_rts(&mut self, id: Id, sending: &mut Sending) -> Option<Rts> {
        let (len, is_standard) = (sending.data.len(), sending.mode == Mode::Standard);
        let piggyback = sending.piggyback.as_ref().map_or(&[][..], |piggyback| &piggyback.0);
        self.tx.has_room(size_of::<Rts>() + piggyback.len()).then_some(())?;
        let is_pushed = len > AHEAD && self.tx.shm().is_some_and(|tx| tx.pusher.is_expected);
        let wanted = if is_pushed { Some(0) } else { self.tx.ahead(len) };
        let ahead = wanted.filter(|&ahead| self.tx.spend(ahead));
        let (paid, ahead) = (ahead.is_some(), ahead.unwrap_or(0));
        let mut token = Token::NONE;
        if !paid || ahead < len || !is_standard {
            token = Token::issue(self.awaiting_cts, id);
            self.tx.prepare_token(token).then_some(())?;
        }
        let payment = match paid {
            true => Payment::CREDIT,
            false if !is_standard || wanted != Some(len) => Payment::NONE,
            false if *self.asking.get_or_insert(token.word) == token.word => Payment::ASKING,
            false => Payment::LACKING,
        };
        if let Some(tx) = self.tx.shm().filter(|_| len > AHEAD) {
            // SAFETY: a send keeps its buffer until it drops or withdraws this.
            sending.descriptor =
                unsafe { Outgoing::new(self.channels, (sending.to, tx), &sending.data, ahead) };
        }
        let descriptor = sending.descriptor.as_ref().map_or(DescriptorId::NONE, |descriptor| descriptor.id());
        let rts = Rts { len, ahead, token, payment, descriptor };
        // SAFETY: a send keeps its buffer until `conclude` or `revoke` has been called for its token.
        let expose = |tx: &mut OfiTx| unsafe { tx.expose(token.word, &sending.data) };
        let key = self.tx.ofi().filter(|_| !paid).and_then(expose);
        let mut put = |kind, payload: &[u8]| self.tx.put(kind, sending.envelope.into(), payload);
        match (key.as_ref().map(bytes_of), bytes_of(&rts), piggyback) {
            (None, rts, []) => put(Kind::RTS, rts),
            (None, rts, _) => put(Kind::RTS, &[rts, piggyback].concat()),
            (Some(key), rts, _) => put(Kind::RTS_WITH_KEY, &[key, rts, piggyback].concat()),
        }
        let fields = || [sending.envelope.tag.into(), len as i64];
        event(Counter::Offers, fields);
        if !paid && wanted.is_some() {
            event(Counter::WithoutCredit, fields);
        }
        Some(rts)
    }

    /// Goes on with a message that has had its CTS, and says whether it is complete.
    fn rest(&mut self, sending: &mut Sending) -> bool {
        let len = sending.data.len();
        while self.data(sending, sending.receive, sending.descriptor.as_ref().map_or(len, |it| it.claimed)) {
            let (Some(descriptor), Some(tx)) = (&mut sending.descriptor, self.tx.shm()) else { return true };
            if self.parts == 0 {
                return descriptor.finish(len, &mut tx.pusher);
            }
            match descriptor.step(&sending.data, &mut tx.pusher) {
                Step::Pushed(end) => (sending.sent, self.parts, self.moved) = (end, 0, true),
                Step::Claimed => {}
                Step::Waiting => break,
                Step::Done => return true,
            }
        }
        false
    }

    /// Sends a message's data up to byte `end`, and says whether it got there.
    fn data(&mut self, sending: &mut Sending, target: Id, end: usize) -> bool {
        while sending.sent < end {
            let part = (self.parts > 0).then(|| {
                self.tx.send_part(&mut self.channels.pool, target, &sending.data, sending.sent..end)
            });
            let Some(len) = part.flatten() else { return false };
            sending.sent += len;
            self.parts -= 1;
            self.moved = true;
        }
        true
    }
}
