//! The receiver's side of the protocols: matches messages, answers their senders, and delivers their data.

use super::lane::{DataTarget, Lane};
use super::matching::MatchKey;
use super::protocol::{Cts, PULLED, Payment, Piggyback, PiggybackMatch, Rts};
use super::status::Status;
use super::transfer::{Matched, ReceiveStage, Receiving, RequestState};
use super::unexpected::UnexpectedMessage;
use crate::base::Peer;
use crate::base::copy::copy;
use crate::base::slab::{Id, NONE};
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::runtime::Envelope;
use crate::transport::direct::DescriptorId;
use crate::transport::{Am, Credits, HeaderWords, Kind, Packet, RdmaRead, Rx, Token, credit_cost};

/// Unpacks bytes of a message, from byte `at` on, as far as the buffer reaches.
#[inline(always)]
fn deliver(into: &Buffer<'_>, at: usize, bytes: &[u8]) {
    let len = bytes.len().min(into.len().saturating_sub(at));
    // SAFETY: the range is within the buffer, whose maker vouched for it.
    unsafe {
        match into.as_contiguous() {
            Some(to) => copy(to.wrapping_add(at), bytes.as_ptr(), len),
            None if len > 0 => into.unpack(at, bytes.as_ptr(), len),
            None => {}
        }
    }
}

/// Receives a packet of `Kind::EAGER` straight from its ring. The caller frees its credit.
#[inline(always)]
pub fn take_eager(packet: Packet<'_>, into: &Buffer<'_>) -> Status {
    let (envelope, len) = (packet.header().words.into(), packet.payload().len());
    deliver(into, 0, packet.payload());
    packet.release();
    Status::of(envelope, len, into.len())
}

impl Lane {
    #[inline(always)]
    pub fn start_receive(&mut self, key: MatchKey, data: &Buffer<'static>) -> Id {
        let Some(message) = self.claim(key) else { return self.post_receive(key, data) };
        self.receive_unexpected(message, data.clone())
    }

    /// Starts a receive that no unexpected message fits.
    #[inline(always)]
    pub fn post_receive(&mut self, key: MatchKey, data: &Buffer<'static>) -> Id {
        let receiving = || Receiving { data: data.clone(), stage: ReceiveStage::Posted(key) };
        let id = self.requests.start(|| RequestState::Receive(receiving()));
        self.posted.push(key, id);
        id
    }

    /// Takes the oldest unexpected message that a key accepts out of matching.
    #[inline(always)]
    pub fn claim(&mut self, key: MatchKey) -> Option<Id> {
        let id = self.unexpected.queue.take(key)?;
        if self.unexpected.all[id].rts.awaits_cts() { self.claim_rendezvous(key, id) } else { Some(id) }
    }

    #[inline(never)]
    fn claim_rendezvous(&mut self, key: MatchKey, mut id: Id) -> Option<Id> {
        while !self.take_token(id) {
            self.drop_cancelled(id);
            id = self.unexpected.queue.take(key)?;
        }
        Some(id)
    }

    /// The oldest unexpected message that a key accepts.
    #[inline]
    pub fn find(&mut self, key: MatchKey) -> Option<Id> {
        loop {
            let id = self.unexpected.queue.find(key)?;
            let UnexpectedMessage { rx, rts, .. } = self.unexpected.all[id];
            if !(rts.awaits_cts() && self.channels.with_token(rx, rts.token, Token::is_taken)) {
                return Some(id);
            }
            self.unexpected.queue.remove(id);
            self.drop_cancelled(id);
        }
    }

    /// Keeps an unexpected message's sender from cancelling it. False if it has.
    fn take_token(&mut self, id: Id) -> bool {
        let UnexpectedMessage { rx, rts, .. } = self.unexpected.all[id];
        !rts.awaits_cts() || self.channels.with_token(rx, rts.token, Token::take)
    }

    /// Drops a cancelled message that is out of matching. If data is still due for it, no later RTS has come.
    fn drop_cancelled(&mut self, id: Id) {
        let message = self.unexpected.remove(id);
        self.refund(message.rx, message.rts.payment, message.rts.ahead);
        if message.data().len() < message.rts.ahead {
            self.ahead_targets.remove(&self.channels.peer(message.rx));
        }
    }

    /// A receive or a probe may have dropped the message already.
    pub fn on_cancel(&mut self, rx: Rx, token: Token) {
        if let Some(id) = self.unexpected.find_cancelled(rx, token) {
            self.unexpected.queue.remove(id);
            self.drop_cancelled(id);
        }
    }

    /// Receives a claimed message that [is complete](UnexpectedMessage::is_complete), with no request.
    #[inline(always)]
    pub fn receive_complete(&mut self, id: Id, into: &Buffer<'_>) -> Status {
        let message = &self.unexpected.all[id];
        let UnexpectedMessage { envelope, rx, rts: Rts { payment, len, .. }, .. } = *message;
        deliver(into, 0, message.data());
        self.unexpected.remove(id);
        self.refund(rx, payment, len);
        Status::of(envelope, len, into.len())
    }

    /// Starts the receive of a claimed message.
    #[inline(never)]
    pub fn receive_unexpected(&mut self, message: Id, data: Buffer<'static>) -> Id {
        if !self.unexpected.all[message].is_complete() {
            return self.receive_rendezvous(message, data);
        }
        let status = self.receive_complete(message, &data);
        self.requests.start(|| RequestState::Done(status))
    }

    #[inline(never)]
    fn receive_rendezvous(&mut self, number: Id, data: Buffer<'static>) -> Id {
        let message = &mut self.unexpected.all[number];
        let UnexpectedMessage { envelope, rx, rts, .. } = *message;
        let (from, key, arrived) = (self.channels.peer(rx), message.key(), message.data().len());
        deliver(&data, 0, message.data());
        let piggyback = message.piggyback.take();
        let stage = ReceiveStage::Matched(Matched::new(from, envelope, rts.len, arrived));
        let id = self.requests.start(|| RequestState::Receive(Receiving { data, stage }));
        piggyback.into_iter().for_each(|piggyback| self.run_piggyback(id, &piggyback));
        if rts.payment == Payment::RESERVE && arrived < rts.len {
            self.unexpected.all[number].forward_to(id);
        } else {
            self.unexpected.remove(number);
            self.accept(rx, rts, key, arrived, id);
        }
        self.go_on_receiving(from, id);
        id
    }

    /// Hands a message's piggyback to its handler, now that a receive has matched it.
    #[cold]
    fn run_piggyback(&mut self, receive: Id, piggyback: &Piggyback) {
        let (data, &mut Matched { from, envelope, len, .. }) = self.requests.matched(receive);
        let payload = PiggybackMatch::payload(envelope, len, data, &piggyback.0);
        self.run_handler(Am::Piggyback.into(), from, &payload);
    }

    /// Completes a receive that has just been matched, if it has all its data, and says so. If its sender is lost, the
    /// next progress fails it.
    fn go_on_receiving(&mut self, from: Peer, id: Id) -> bool {
        let completed = self.fill(id, None, &[]);
        if !completed && self.endpoints.has_failed(from) {
            self.block(from);
        }
        completed
    }

    /// Tells the channel of an RTS, and its sender, that `receive` has matched it.
    #[inline]
    fn accept(&mut self, rx: Rx, rts: Rts, key: Option<RemoteKey>, arrived: usize, receive: Id) {
        let (from, send) = (self.channels.peer(rx), rts.token.word);
        self.refund(rx, rts.payment, rts.ahead);
        if arrived < rts.ahead {
            self.ahead_targets.insert(from, DataTarget::Receive(receive));
        }
        if let (Rx::Shm(channel), true) = (rx, rts.descriptor != DescriptorId::NONE) {
            self.accept_descriptor(channel as usize, rts, receive);
        }
        if rts.awaits_cts() && !key.is_some_and(|key| self.start_read(from, send, key, receive)) {
            self.send_control(from, Kind::CTS, bytemuck::bytes_of(&Cts { send, receive }));
        }
    }

    /// Starts to read a matched message from its sender, if the buffer can take it in one piece.
    fn start_read(&mut self, from: Peer, send: Id, key: RemoteKey, receive: Id) -> bool {
        let (data, Matched { len, is_read, .. }) = self.requests.matched(receive);
        let start = data.as_contiguous().filter(|_| data.len() >= *len && !self.endpoints.has_failed(from));
        let Some(start) = start.map(<*mut u8>::expose_provenance) else { return false };
        let (message, into) = ((from, self.channels.lane, send), start..start + *len);
        // SAFETY: a receive keeps its buffer until it is complete, and what ends one early waits for the reads.
        *is_read =
            unsafe { self.channels.transport.network().read(RdmaRead { message, receive, key, into }) };
        *is_read
    }

    /// Frees what was paid for a message of which `bytes` came ahead.
    #[inline]
    fn refund(&mut self, rx: Rx, payment: Payment, bytes: usize) {
        match payment {
            Payment::CREDIT => {
                let credits = self.channels.refund(rx, bytes);
                self.send_credit(rx, credits);
            }
            Payment::RESERVE => self.channels.transport.reserve.give_back(credit_cost(bytes)),
            _ => {}
        }
    }

    #[inline(always)]
    fn send_credit(&mut self, rx: Rx, credits: Option<Credits>) {
        if let (Rx::Ofi(to), Some(credits)) = (rx, credits) {
            self.send_control(to, Kind::CREDIT, bytemuck::bytes_of(&credits));
        }
    }

    /// This, [`Self::on_rts`] and [`Self::on_data`] take in a packet, and say whether it completed a receive.
    pub fn on_eager(&mut self, rx: Rx, envelope: Envelope, data: &[u8]) -> bool {
        let Some(id) = self.posted.take(envelope) else {
            self.unexpected.add_eager(envelope, rx, data);
            return false;
        };
        self.requests.complete_receive(id, |into| {
            deliver(into, 0, data);
            Status::of(envelope, data.len(), into.len())
        });
        self.refund(rx, Payment::CREDIT, data.len());
        true
    }

    pub fn on_rts(&mut self, rx: Rx, envelope: Envelope, payload: &[u8], key: Option<RemoteKey>) -> bool {
        let (rts, piggyback) = payload.split_at(size_of::<Rts>());
        let (rts, from): (Rts, _) = (bytemuck::pod_read_unaligned(rts), self.channels.peer(rx));
        let piggyback = (!piggyback.is_empty()).then(|| Box::new(Piggyback(piggyback.to_vec())));
        let stands = || !rts.awaits_cts() || self.channels.with_token(rx, rts.token, Token::take);
        // One that has been cancelled waits too, for its `Kind::CANCEL`, but nothing matches it.
        let Some(id) = self.posted.take_if(envelope, stands) else {
            let message = self.unexpected.add(envelope, rx, rts, key);
            self.unexpected.all[message].piggyback = piggyback;
            self.ahead_targets.insert(from, DataTarget::Unexpected(message));
            if rts.payment.is_lacking() {
                self.pull(message);
            }
            return false;
        };
        let matched = Matched::new(from, envelope, rts.len, 0);
        self.requests.receiving(id).stage = ReceiveStage::Matched(matched);
        piggyback.into_iter().for_each(|piggyback| self.run_piggyback(id, &piggyback));
        self.accept(rx, rts, key, 0, id);
        self.go_on_receiving(from, id)
    }

    /// What a CTS has called `target`, or with `NONE` where the data of the sender's last RTS goes.
    pub fn data_target(&self, from: Peer, target: Id) -> Option<DataTarget> {
        match target {
            NONE => self.ahead_targets.get(&from).copied(),
            PULLED.. => Some(DataTarget::Unexpected(target - PULLED)),
            receive => Some(DataTarget::Receive(receive)),
        }
    }

    pub fn on_data(&mut self, rx: Rx, header: HeaderWords, data: &[u8]) -> bool {
        let (target, position) = (header.request(), matches!(rx, Rx::Shm(_)).then(|| header.position()));
        if let (Rx::Ofi(from), true) = (rx, target != NONE) {
            let credits = self.channels.remote(from).refund_cleared(data.len());
            self.send_credit(rx, credits);
        }
        let message = match self.data_target(self.channels.peer(rx), target) {
            Some(DataTarget::Receive(id)) => return self.fill(id, position, data),
            Some(DataTarget::Unexpected(message)) => message,
            None => return false,
        };
        let Some(receive) = self.unexpected.all[message].forwarded_to() else {
            self.unexpected.all[message].append(data);
            return false;
        };
        let completed = self.fill(receive, position, data);
        if completed {
            self.discard(message);
        }
        completed
    }

    /// Adds bytes to a matched receive, at a position or after the last. Says whether that has completed it.
    fn fill(&mut self, id: Id, position: Option<usize>, more: &[u8]) -> bool {
        let (data, Matched { envelope, len, arrived, has_descriptor, .. }) = self.requests.matched(id);
        deliver(data, position.unwrap_or(*arrived), more);
        *arrived += more.len();
        let completed = arrived == len && !*has_descriptor;
        if completed {
            let status = Status::of(*envelope, *len, data.len());
            self.requests.end(id, RequestState::Done(status));
        }
        completed
    }

    /// Completes a receive whose data has been read from its sender.
    pub fn on_read_done(&mut self, id: Id) {
        let (_, matched) = self.requests.matched(id);
        matched.arrived = matched.len;
        self.fill(id, None, &[]);
    }

    /// Pulls the messages that lacked credit, as many as the reserve pays for, and counts them.
    pub fn pull_all(&mut self) -> usize {
        let lacking = Vec::from_iter(self.unexpected.lacking_credit().map(|(id, _)| id));
        lacking.into_iter().filter(|&id| self.pull(id)).count()
    }

    /// Sends the CTS for such a message before a receive has matched it, if the reserve pays for keeping its data. The
    /// reserve also lends the sender credit for the next ones.
    fn pull(&mut self, id: Id) -> bool {
        let UnexpectedMessage { envelope, rx, rts, .. } = self.unexpected.all[id];
        let (Rts { len, token, payment, .. }, reserve) = (rts, &self.channels.transport.reserve);
        if !reserve.take(credit_cost(len)) {
            return false;
        }
        if !self.take_token(id) {
            reserve.give_back(credit_cost(len));
            self.unexpected.all[id].rts.payment = Payment::NONE;
            return false;
        }
        let rts = Rts { payment: Payment::RESERVE, ..Rts::eager(len) };
        let message = &mut self.unexpected.all[id];
        message.piggyback =
            std::mem::replace(message, UnexpectedMessage::new(envelope, rx, rts, None)).piggyback;
        if payment == Payment::ASKING {
            let credits = self.channels.lend(rx);
            self.send_credit(rx, credits);
        }
        let cts = Cts { send: token.word, receive: PULLED + id };
        self.send_control(self.channels.peer(rx), Kind::CTS, bytemuck::bytes_of(&cts));
        true
    }

    /// Drops a message that is out of matching, and frees what the reserve has paid for it.
    pub fn discard(&mut self, message: Id) {
        let rts = self.unexpected.remove(message).rts;
        if rts.payment == Payment::RESERVE {
            self.channels.transport.reserve.give_back(credit_cost(rts.len));
        }
    }

    /// Cancels a receive unless it has been matched.
    pub fn cancel_receive(&mut self, id: Id) {
        if let ReceiveStage::Posted(key) = self.requests.receiving(id).stage {
            self.posted.remove(key, id);
            self.requests.end(id, RequestState::Done(Status::empty(key.pattern().context, true)));
        }
    }
}
