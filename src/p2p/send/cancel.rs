//! Ends a send's use of its buffer early: cancels it, or lets it go on from a copy. Neither waits for the receiver's
//! program.

use super::{Rts, Sending};
use crate::base::Result;
use crate::base::slab::{Id, NONE};
use crate::p2p::buffered::Packed;
use crate::p2p::lane::{Lane, RequestSlot, RequestState};
use crate::transport::packet::Kind;
use crate::transport::shm::token::Token;
use crate::transport::tx::Tx;

impl Sending {
    /// Its token, while it waits for a grant.
    fn token(&self) -> Option<Token> {
        self.rts.filter(Rts::awaits_cts).filter(|_| self.receive == NONE).map(|offer| offer.token)
    }
}

impl Lane {
    /// Completes a send at once. It is cancelled, unless it has been matched or needs no grant to be. Then it goes on from
    /// a copy, and the error is that there is no memory for one: the send is left as it was.
    pub fn cancel_send(&mut self, id: Id) -> Result<()> {
        let sending = self.requests.sending(id);
        let (to, is_offered, token) = (sending.to, sending.is_announced(), sending.token());
        if let Some(token) = token.filter(|&token| self.endpoint(to).tx.take_token(token)) {
            self.endpoint(to).conclude(token.word);
            // It goes before any later message, which may have the same word.
            self.post(to, Kind::CANCEL, bytemuck::bytes_of(&token));
        } else if is_offered {
            return self.detach_send(id).map(|()| self.complete_early(id));
        }
        let messages = &mut self.endpoint(to).messages;
        if let Some(at) = messages.iter().position(|&queued| queued == id) {
            messages.remove(at);
        }
        let status = self.requests.sending(id).status(true);
        self.requests.complete(id, status);
        Ok(())
    }

    /// Has a send go on from a copy of its data, which is freed with it. Nobody reads its buffer afterwards.
    #[cold]
    pub fn detach_send(&mut self, id: Id) -> Result<()> {
        let sending = self.requests.sending(id);
        if sending.copy.is_none() {
            let (to, token) = (sending.to, sending.token());
            // SAFETY: the send keeps the copy.
            sending.data = unsafe { sending.copy.insert(Box::new(Packed::of(&sending.data)?)).buffer() };
            if let (Tx::Ofi(outlet), Some(token)) = (&mut self.endpoint(to).tx, token) {
                outlet.revoke(token.word);
            }
        }
        Ok(())
    }

    /// Completes the request of a send that has been offered and detached. The send goes on under a number of its own.
    fn complete_early(&mut self, id: Id) {
        let sending = self.requests.sending(id);
        let (to, token, status) = (sending.to, sending.token(), sending.status(false));
        let work = std::mem::replace(&mut self.requests.0[id].state, RequestState::Done(status));
        let new = self.requests.0.insert(RequestSlot { state: work, abandoned: true });
        self.requests.complete(id, status);
        let port = self.endpoint(to);
        let queued = port.messages.front_mut().into_iter().chain(&mut port.cleared);
        let named = queued.chain(token.map(|token| &mut port.awaiting_cts[token.word]));
        named.filter(|send| **send == id).for_each(|send| *send = new);
    }
}
