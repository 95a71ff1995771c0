//! Keeps receives and probes from the offers that their senders have cancelled.

use std::sync::atomic::AtomicU32;

use super::{Origin, Sink, UnexpectedMessage};
use crate::base::Peer;
use crate::base::slab::Id;
use crate::p2p::lane::Lane;
use crate::p2p::matching::MatchKey;
use crate::transport::ofi;
use crate::transport::shm::rx::ShmRx;
use crate::transport::shm::token::Token;

impl Origin {
    /// What `visit` says of a token that came this way to a lane with these inlets, and of its word.
    #[inline]
    pub(super) fn with_word(
        self,
        lane: usize,
        inlets: &mut [ShmRx],
        token: Token,
        visit: impl FnOnce(Token, &AtomicU32) -> bool,
    ) -> bool {
        match self {
            Self::Ring(inlet) => visit(token, inlets[inlet as usize].word(token)),
            Self::Far(peer) => ofi::with_word(peer, lane, token, |word| visit(token, word)),
        }
    }
}

impl Lane {
    /// Goes on with [`Self::claim`], which has found an offer.
    #[inline(never)]
    pub(super) fn claim_offer(&mut self, key: MatchKey, mut id: Id) -> Option<Id> {
        while !self.secure(id) {
            self.drop_offer(id);
            id = self.unexpected.take(key)?;
        }
        Some(id)
    }

    /// The oldest waiting message that a key accepts.
    #[inline]
    pub fn find(&mut self, key: MatchKey) -> Option<Id> {
        loop {
            let id = self.unexpected.find(key)?;
            if !self.is_cancelled(id) {
                return Some(id);
            }
            self.unexpected.remove(id);
            self.drop_offer(id);
        }
    }

    /// Keeps an unmatched parcel's sender from cancelling it. False if it has.
    pub(super) fn secure(&mut self, id: Id) -> bool {
        let UnexpectedMessage { origin, rts: offer, .. } = self.messages[id];
        !offer.awaits_cts()
            || origin.with_word(self.number, &mut self.watch.channels, offer.token, Token::take)
    }

    #[inline]
    fn is_cancelled(&mut self, id: Id) -> bool {
        let UnexpectedMessage { origin, rts: offer, .. } = self.messages[id];
        offer.awaits_cts()
            && origin.with_word(self.number, &mut self.watch.channels, offer.token, Token::is_taken)
    }

    /// Drops a cancelled offer that has been taken out of matching. If data is still due for it, no later offer has come.
    fn drop_offer(&mut self, id: Id) {
        let UnexpectedMessage { origin, rts: offer, arrived, .. } = self.messages.remove(id);
        self.count_parcels(-1);
        self.settle(origin, offer, arrived, Sink::Nowhere);
    }

    /// The handler of `Kind::RETRACT`. A receive or a probe may have dropped the offer already.
    pub fn on_retract(&mut self, from: Peer, payload: &[u8]) {
        let token: Token = bytemuck::pod_read_unaligned(payload);
        let offered =
            |parcel: &UnexpectedMessage| parcel.rts.token == token && self.sender(parcel.origin) == from;
        let Some(id) = self.unexpected.iter().find(|&id| offered(&self.messages[id])) else { return };
        self.unexpected.remove(id);
        self.drop_offer(id);
    }
}
