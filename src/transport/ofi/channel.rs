//! A lane's two ends of the channel to a remote peer, and the credit between them.
//!
//! There is no budget to borrow from without asking, so each sender owns an equal part of it. Data that a CTS has asked
//! for has credit of its own, so it flows however much unexpected messages hold.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::cancel::RemotePeers;
use super::coalesce::SHORT;
use super::frame::MAX_RECORD;
use crate::base::Peer;
use crate::base::slab::{Id, NONE};
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::transport::reserve::{Debt, Reserve};
use crate::transport::shm::credit::{LEAST, credit_cost};
use crate::transport::{HeaderWords, Kind, MAX_PAYLOAD, PacketHeader, Token};

/// The longest message that is one packet.
pub const EAGER_LIMIT: usize = MAX_RECORD;
/// The longest that goes ahead of its receive. Past that, its copies cost more than the round trip of a read.
pub const AHEAD: usize = 256 << 10;
/// The credit for data that follows a CTS.
const STREAM: u64 = 2 << 20;

/// Bytes of the two kinds of credit. It is the payload of a `Kind::CREDIT` packet.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Credits {
    ahead: u64,
    cleared: u64,
}

impl Credits {
    fn add(&mut self, more: Self) {
        self.ahead = self.ahead.saturating_add(more.ahead);
        self.cleared = self.cleared.saturating_add(more.cleared);
    }
}

/// The sending end.
pub struct OfiTx {
    network: &'static RemotePeers,
    to: Peer,
    lane: usize,
    left: Credits,
    /// The buffers that the peer may read, by the words of their tokens.
    exposed: FxHashMap<Id, Id>,
    /// Whether packets have been written and not flushed.
    written: bool,
}

impl OfiTx {
    pub fn new(network: &'static RemotePeers, to: Peer, lane: usize) -> Self {
        // Up to a quarter may lie with the receiver.
        let left = Credits { ahead: network.credit + network.credit / 4, cleared: STREAM };
        Self { network, to, lane, left, exposed: FxHashMap::default(), written: false }
    }

    pub fn has_room(&self) -> bool {
        self.network.fabric.has_room(self.to)
    }

    pub fn spend(&mut self, bytes: usize) -> bool {
        // Programs count on short messages being buffered, so long ones must leave credit for those.
        let kept = if bytes > MAX_PAYLOAD { (self.network.credit / 2).max(LEAST) } else { 0 };
        let left = self.left.ahead.checked_sub(credit_cost(bytes)).filter(|&left| left >= kept);
        left.map(|left| self.left.ahead = left).is_some()
    }

    pub fn refund(&mut self, credits: Credits) {
        self.left.add(credits);
    }

    /// Writes a packet whose payload is a range of a buffer. It goes with the next [`Self::flush`].
    pub fn write(&mut self, kind: Kind, words: HeaderWords, data: &Buffer<'_>, range: Range<usize>) {
        self.network.fabric.write(self.to, self.lane, PacketHeader { kind, words }, data, range);
        self.written = true;
    }

    pub fn send_eager(&mut self, words: HeaderWords, data: &Buffer<'_>) -> Option<bool> {
        let paid = self.has_room().then(|| self.spend(data.len()))?;
        if paid {
            self.write(Kind::EAGER, words, data, 0..data.len());
        }
        Some(paid)
    }

    pub fn send_part(&mut self, target: Id, data: &Buffer<'_>, range: Range<usize>) -> Option<usize> {
        let len = range.len().min(MAX_RECORD);
        let cost = if target == NONE { 0 } else { len as u64 };
        self.left.cleared = self.left.cleared.checked_sub(cost).filter(|_| self.has_room())?;
        self.write(Kind::DATA, HeaderWords::of(target), data, range.start..range.start + len);
        Some(len)
    }

    pub fn flush(&mut self, started: Option<usize>) {
        if std::mem::take(&mut self.written) {
            self.network.fabric.flush(self.to, started.is_some_and(|len| len <= SHORT));
        }
    }

    /// It waits for the peer's helper.
    pub fn take_token(&mut self, token: Token) -> bool {
        self.network.request(self.to, self.lane, token, true)
    }

    /// Lets the peer read a send's data, if that is long and in one piece, and the provider accepts it.
    ///
    /// # Safety
    /// The data stays until [`Self::withdraw`] or [`Self::revoke`] is called for the token with this word.
    pub unsafe fn expose(&mut self, word: Id, data: &Buffer<'_>) -> Option<RemoteKey> {
        let start = data.as_contiguous().filter(|_| data.len() > MAX_PAYLOAD)?;
        // SAFETY: the caller's promise.
        let (key, exposed) = unsafe { self.network.fabric.expose(start, data.len()) }?;
        self.exposed.insert(word, exposed);
        Some(key)
    }

    /// Takes [`Self::expose`] back, if it was called. The peer has no more use for the key.
    pub fn withdraw(&mut self, word: Id) {
        if let Some(exposed) = self.exposed.remove(&word) {
            self.network.fabric.withdraw(exposed);
        }
    }

    /// [`Self::withdraw`] for a key that the peer may still want to use. It returns once that rank does not read the
    /// buffer, and never will. If it has not read it, it asks for the data with a CTS.
    pub fn revoke(&mut self, token: Token) {
        if self.exposed.contains_key(&token.word) {
            while !self.network.request(self.to, self.lane, token, false) {}
            self.withdraw(token.word);
        }
    }
}

/// The receiving end. Its methods give the credit that is due to the sender.
pub struct OfiRx {
    /// Freed, and not yet given back.
    held: Credits,
    /// A quarter of the sender's credit goes back at a time.
    batch: u64,
    debt: Debt,
}

impl OfiRx {
    pub fn new(network: &RemotePeers, reserve: &'static Reserve) -> Self {
        Self { held: Credits::default(), batch: network.credit / 4, debt: Debt::new(reserve) }
    }

    /// Frees the credit of a matched message of which `bytes` came ahead.
    pub fn refund(&mut self, bytes: usize) -> Option<Credits> {
        let ahead = self.debt.repay(credit_cost(bytes));
        self.free(Credits { ahead, cleared: 0 })
    }

    /// Frees that of data which has followed a CTS.
    pub fn refund_cleared(&mut self, bytes: usize) -> Option<Credits> {
        self.free(Credits { ahead: 0, cleared: bytes as u64 })
    }

    /// Lends credit from the reserve.
    pub fn lend(&mut self) -> Credits {
        Credits { ahead: self.debt.lend(), cleared: 0 }
    }

    fn free(&mut self, credits: Credits) -> Option<Credits> {
        self.held.add(credits);
        let is_due = self.held.ahead >= self.batch || self.held.cleared >= STREAM / 4;
        is_due.then(|| std::mem::take(&mut self.held))
    }
}
