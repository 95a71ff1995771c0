//! Starts sends, acts on their receivers' answers, and ends their use of a buffer early.

use super::lane::Lane;
use super::protocol::{Cts, Piggyback};
use super::status::Mode;
use super::transfer::{Packed, RequestSlot, RequestState, Sending};
use crate::base::slab::{Id, NONE};
use crate::base::{Peer, Result};
use crate::datatype::Buffer;
use crate::runtime::Envelope;
use crate::transport::{Handler, Kind, MAX_PAYLOAD, handler};

impl Lane {
    /// Sends a short message at once, if there is room and credit and nothing waits before it.
    #[inline(always)]
    pub fn try_send(&mut self, to: Peer, envelope: Envelope, data: &Buffer<'_>) -> bool {
        let Some(endpoint) = self.endpoints.get(to) else { return false };
        data.len() <= MAX_PAYLOAD
            && endpoint.direct
            && endpoint.shm().is_some_and(
                #[inline(always)]
                |tx| tx.try_send(envelope.into(), data),
            )
    }

    /// Starts any send.
    #[inline]
    pub fn start_send(
        &mut self,
        to: Peer,
        envelope: Envelope,
        data: Buffer<'static>,
        mode: Mode,
        piggyback: Option<Box<Piggyback>>,
    ) -> Id {
        let (len, rts, sent, receive) = (data.len(), None, 0, NONE);
        let sending = || Sending {
            to,
            envelope,
            data,
            mode,
            piggyback,
            rts,
            sent,
            receive,
            descriptor: None,
            copy: None,
        };
        let id = self.requests.start(|| RequestState::Send(sending()));
        self.endpoint(to).messages.push_back(id);
        self.flush(to, Some(len));
        id
    }

    /// Sends a packet that is no message. Such packets keep their order, but overtake messages that wait for room.
    pub fn send_control(&mut self, to: Peer, kind: Kind, payload: &[u8]) {
        assert!(payload.len() <= MAX_PAYLOAD);
        let endpoint = self.endpoint(to);
        if !endpoint.try_send_control(kind, payload) {
            endpoint.controls.push_back((kind, payload.into()));
            self.block(to);
        }
    }

    /// Runs the handler of an active message, if it has one.
    pub fn run_handler(&mut self, kind: Kind, from: Peer, payload: &[u8]) {
        if let Some(Handler::Packet(serve)) = kind.am().and_then(handler) {
            serve(from, payload, &mut |to, am, payload| self.send_control(to, am.into(), payload));
        }
    }

    fn flush(&mut self, to: Peer, started: Option<usize>) {
        let endpoint = self.endpoints.get(to).expect("an open endpoint");
        self.channels.pool.look_again();
        self.stall = None;
        endpoint.flush(&mut self.requests, &mut self.channels, started);
        if !endpoint.is_clear() {
            self.block(to);
        }
    }

    pub fn on_cts(&mut self, from: Peer, Cts { send, receive }: Cts) {
        let endpoint = self.endpoints.get(from).expect("an RTS has gone there");
        let send = endpoint.conclude(send);
        // One that is part way through the data sent before the CTS moves on by itself.
        if endpoint.messages.front() != Some(&send) {
            endpoint.cleared.push_back(send);
        }
        let sending = self.requests.sending(send);
        sending.receive = receive;
        // A push is long, so what else has come gets its answer first.
        let both = sending.descriptor.as_mut().zip(endpoint.shm());
        if both.is_some_and(|(descriptor, tx)| descriptor.on_cts(&mut tx.pusher)) {
            self.block(from)
        } else {
            self.flush(from, None)
        }
    }

    /// Completes a send whose receiver has read its data. `word` is that of its token.
    pub fn on_read_by_peer(&mut self, from: Peer, word: Id) {
        let send = self.endpoint(from).conclude(word);
        self.requests.complete_send(send, false);
    }

    /// Whether a peer on this node that is still there may be waiting for something from this lane.
    pub fn owes_a_peer(&self) -> bool {
        let mut peers = self.requests.sends().map(|send| send.to).chain(self.blocked.iter().copied());
        let engine = self.channels.transport.engine;
        peers.any(|to| !engine.is_remote(to) && !engine.peers.get(to).control.has_left())
    }

    /// Completes a send at once, with no help from the receiver's program. It is cancelled, unless it has been matched or
    /// needs no CTS to be. Then it goes on from a copy, and the error is that there is no memory for one: the send is left
    /// as it was.
    pub fn cancel_send(&mut self, id: Id) -> Result<()> {
        let sending = self.requests.sending(id);
        let (to, is_announced, token) = (sending.to, sending.rts.is_some(), sending.token());
        if let Some(token) = token.filter(|&token| self.endpoint(to).take_token(token)) {
            self.endpoint(to).conclude(token.word);
            self.requests
                .sending(id)
                .descriptor
                .take()
                .into_iter()
                .for_each(|descriptor| descriptor.cancel());
            // It goes before any later message, which may have the same word.
            self.send_control(to, Kind::CANCEL, bytemuck::bytes_of(&token));
        } else if is_announced {
            return self.detach_send(id).map(|()| self.complete_early(id));
        }
        let messages = &mut self.endpoint(to).messages;
        // One that has been announced is in the queue only while it is the first. Programs cancel from either end.
        let len = if is_announced { messages.len().min(1) } else { messages.len() };
        if let Some(at) =
            (0..len.div_ceil(2)).flat_map(|at| [at, len - 1 - at]).find(|&at| messages[at] == id)
        {
            messages.remove(at);
        }
        self.requests.complete_send(id, true);
        Ok(())
    }

    /// Has a send go on from a copy of its data, which is freed with it. Nobody reads its buffer afterwards.
    #[cold]
    pub fn detach_send(&mut self, id: Id) -> Result<()> {
        let sending = self.requests.sending(id);
        if sending.copy.is_none() {
            // SAFETY: the send keeps the copy.
            sending.data = unsafe { sending.copy.insert(Box::new(Packed::of(&sending.data)?)).buffer() };
            sending.descriptor.iter_mut().for_each(|descriptor| descriptor.withdraw());
            if let (to, Some(token)) = (sending.to, sending.token()) {
                self.endpoint(to).ofi().into_iter().for_each(|tx| tx.revoke(token));
            }
        }
        Ok(())
    }

    /// Completes the request of a send that has been announced and detached. The send goes on under a number of its own.
    fn complete_early(&mut self, id: Id) {
        let sending = self.requests.sending(id);
        let (to, token, status) = (sending.to, sending.token(), sending.status(false));
        let state = std::mem::replace(&mut self.requests.0[id].state, RequestState::Done(status));
        let new = self.requests.0.insert(RequestSlot { state, abandoned: true });
        self.requests.end(id, RequestState::Done(status));
        let endpoint = self.endpoint(to);
        let queued = endpoint.messages.front_mut().into_iter().chain(&mut endpoint.cleared);
        let named = queued.chain(token.map(|token| &mut endpoint.awaiting_cts[token.word]));
        named.filter(|send| **send == id).for_each(|send| *send = new);
    }
}
