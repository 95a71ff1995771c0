//! Ends requests early: for a cancel, for an error above, and when the channel to a peer fails.
//!
//! In each case a buffer is withdrawn from the peer before its request ends.

use super::lane::Lane;
use super::transfer::{Matched, ReceiveStage, Receiving, RequestState};
use crate::base::slab::Id;
use crate::base::{Error, ErrorClass, Peer, Result};
use crate::datatype::Buffer;
use crate::transport::{Rx, Tx};

impl Lane {
    /// Asks to cancel a request. The error is that of [`Self::cancel_send`].
    pub fn cancel(&mut self, id: Id) -> Result<()> {
        match self.requests.0[id].state {
            RequestState::Send(_) => return self.cancel_send(id),
            RequestState::Receive(_) => self.cancel_receive(id),
            RequestState::Done(_) | RequestState::Failed(_) => {}
        }
        Ok(())
    }

    /// Cancels a request, or else has it go on without its buffer: a receive then discards the rest of its message.
    pub fn withdraw_buffer(&mut self, id: Id) -> Result<()> {
        if let RequestState::Receive(receiving) = &mut self.requests.0[id].state {
            receiving.data = Buffer::empty();
            if let ReceiveStage::Matched(Matched { from, .. }) = receiving.stage {
                self.withdraw_descriptor(from, id);
                self.finish_reads(from);
            }
        }
        self.cancel(id)
    }

    fn finish_reads(&self, from: Peer) {
        let transport = self.channels.transport;
        if transport.engine.is_remote(from) {
            transport.network().fabric.finish_reads();
        }
    }

    /// Gives a peer up. All that needs it fails with this error, now and later. Its complete messages can be received.
    pub fn lose_peer(&mut self, peer: Peer, error: Error) {
        self.endpoint_or(peer, |_| Err(error.clone())).failure.get_or_insert(error);
        self.fail_transfers(peer);
    }

    /// Fails the sends to a peer whose endpoint has failed, and the receives that have matched its messages.
    #[cold]
    pub fn fail_transfers(&mut self, peer: Peer) {
        let endpoint = self.endpoints.get(peer).expect("an endpoint has failed");
        let error = endpoint.failure.clone().expect("an endpoint has failed");
        // The peer lives and does not know, so it might wait forever.
        if self.errors_are_fatal && error.class() != ErrorClass::ProcAborted {
            self.channels.transport.engine.abort(&error);
        }
        let mut failed = Vec::new();
        for (id, slot) in self.requests.0.iter() {
            match &slot.state {
                RequestState::Send(sending) if sending.to == peer => {
                    if let Some(token) = sending.token() {
                        endpoint.take_token(token);
                        endpoint.ofi().into_iter().for_each(|tx| tx.revoke(token));
                    }
                }
                RequestState::Receive(Receiving { stage: ReceiveStage::Matched(it), .. })
                    if it.from == peer => {}
                _ => continue,
            }
            failed.push(id);
        }
        (endpoint.controls, endpoint.messages, endpoint.cleared, endpoint.awaiting_cts) = Default::default();
        (endpoint.blocked, endpoint.direct, endpoint.incoming) = Default::default();
        self.receiving_from.retain(|&from| from != peer);
        self.blocked.retain(|&blocked| blocked != peer);
        self.ahead_targets.remove(&peer);
        self.finish_reads(peer);
        failed.into_iter().for_each(|id| self.requests.end(id, RequestState::Failed(error.clone())));
        let is_theirs = |rx| self.channels.peer(rx) == peer;
        let forwarded = self.unexpected.select(|it| is_theirs(it.rx) && it.forwarded_to().is_some());
        forwarded.into_iter().for_each(|id| self.discard(id));
    }

    /// Frees all that a lost peer on this node has cost, with its messages. False if a matched probe still has one.
    ///
    /// # Safety
    /// The peer has ended.
    pub unsafe fn close(&mut self, peer: Peer) -> bool {
        let theirs = self.unexpected.unmatched().filter(|(_, it)| self.channels.peer(it.rx) == peer);
        for id in Vec::from_iter(theirs.map(|(id, _)| id)) {
            self.unexpected.queue.remove(id);
            self.discard(id);
        }
        if !self.unexpected.select(|it| self.channels.peer(it.rx) == peer).is_empty() {
            return false;
        }
        self.channels.descriptors.forget(peer);
        let endpoint = self.endpoints.0.get_mut(peer.index()).and_then(Option::take);
        if let Some(Tx::Shm(tx)) = endpoint.and_then(|endpoint| endpoint.tx) {
            tx.close(&mut self.channels.pool);
        }
        // SAFETY: the caller's promise, and the endpoint is gone.
        if let Some(index) = unsafe { self.channels.local.close(peer) } {
            let [old, new] = [self.channels.local.channels.len(), index].map(|index| Rx::Shm(index as u32));
            let moved = self.unexpected.select(|it| it.rx == old);
            moved.into_iter().for_each(|id| self.unexpected.all[id].rx = new);
        }
        true
    }
}
