//! How a sender on another node cancels a rendezvous, or takes its buffer back. The receiver's helper thread answers
//! both requests, so neither waits for that rank's program.
//!
//! The receiver keeps the tokens. And a sender cannot take a key back by itself: a read that has begun goes on after the
//! region is closed, and a later one breaks the connection.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;

use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::fabric::{Fabric, RdmaRead, RendezvousId};
use crate::base::Peer;
use crate::base::lock::lock;
use crate::job::Membership;
use crate::transport::Token;
use crate::transport::shm::credit::LEAST;

/// The payload of `Am::Rendezvous`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TokenRequest {
    lane: u16,
    /// Zero to withdraw the key, and otherwise to take the token.
    cancels: u16,
    token: Token,
}

/// What a rank's lanes and its helper thread share about the ranks of other nodes.
pub struct RemotePeers {
    pub fabric: &'static dyn Fabric,
    /// See [`credit_share`].
    pub(super) credit: u64,
    /// It is taken before the network's own locks.
    state: Mutex<Rendezvous>,
}

#[derive(Default)]
struct Rendezvous {
    words: FxHashMap<RendezvousId, AtomicU32>,
    /// Those that must not be read. If a later one of that name meets an entry that was not used, it only takes the
    /// slower way.
    withdrawn: FxHashSet<RendezvousId>,
}

/// The credit that each sender on another node owns.
pub fn credit_share(job: &Membership) -> u64 {
    LEAST.max((job.settings.buffer_budget.bytes / job.size) as u64)
}

impl RemotePeers {
    pub fn new(fabric: &'static dyn Fabric, job: &Membership) -> Self {
        Self { fabric, credit: credit_share(job), state: Mutex::default() }
    }

    /// What `visit` says of the word of a token from a peer.
    pub fn with_word(&self, message: RendezvousId, visit: impl FnOnce(&AtomicU32) -> bool) -> bool {
        visit(lock(&self.state).words.entry(message).or_default())
    }

    /// Has the receiver of a rendezvous run [`Self::serve`], and waits for the result.
    pub(super) fn request(&self, to: Peer, lane: usize, token: Token, cancels: bool) -> bool {
        let request = TokenRequest { lane: lane as u16, cancels: cancels.into(), token };
        self.fabric.request(to, bytemuck::bytes_of(&request))
    }

    /// Takes the token, or withdraws the key. False if a match has come first, or a read is under way. `None` if the
    /// request is malformed.
    pub fn serve(&self, from: Peer, request: &[u8]) -> Option<bool> {
        let TokenRequest { lane, cancels, token } = bytemuck::try_pod_read_unaligned(request).ok()?;
        let message = (from, lane.into(), token.word);
        if cancels != 0 {
            return Some(self.with_word(message, |word| token.take(word)));
        }
        let mut state = lock(&self.state);
        let is_idle = !self.fabric.is_reading(message);
        state.withdrawn.extend(is_idle.then_some(message));
        Some(is_idle)
    }

    /// [`Fabric::read`], unless the key is withdrawn.
    ///
    /// # Safety
    /// The range stays the receive's until its `Kind::READ_DONE`, or until [`Fabric::finish_reads`].
    pub unsafe fn read(&self, read: RdmaRead) -> bool {
        let mut state = lock(&self.state);
        // SAFETY: the caller's promise.
        !state.withdrawn.remove(&read.message) && unsafe { self.fabric.read(read) }
    }
}
