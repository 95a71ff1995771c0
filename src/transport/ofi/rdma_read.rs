//! Reads long messages straight from their senders' buffers, by RMA.
//!
//! A read's own completion says that the data is there, so this needs no order from the provider.
//!
//! A sender cannot take a key back by itself: a read that has begun goes on after the region is closed, and a later
//! one breaks the connection. So it asks the receiver to [`revoke`] the key, which takes only that rank's helper.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashSet;

use super::links::{Links, PostedOperation, RetryPacing};
use super::{Completion, Pace, ReplyTo, Service, network, request_am};
use crate::base::Peer;
use crate::base::counters::{Counter, count};
use crate::base::slab::{Id, Slab};
use crate::net::{MemoryRegion, RemoteKey};
use crate::p2p::send::Cts;

/// The longest single read. Each that ends shows that the link works, so a slow one is not taken for a dead one.
const STRIDE: usize = 4 << 20;

/// A message that is being read.
struct RdmaRead {
    from: Peer,
    lane: usize,
    requests: Cts,
    key: RemoteKey,
    /// The address of the receive's buffer.
    into: usize,
    len: usize,
    /// The bytes that have been asked for.
    issued: usize,
    region: MemoryRegion,
}

#[derive(Default)]
pub struct RdmaReads {
    all: Slab<RdmaRead>,
    /// Those whose next read the provider has not taken yet.
    due: VecDeque<Id>,
    /// The sends that must not be read: their sender, lane and number. If a later send of that number meets an entry
    /// that was not used, it only takes the slower way.
    revoked: FxHashSet<(Peer, usize, Id)>,
}

/// Returns once a peer does not read a send's buffer, and never will. If it has not read it, it asks for the data.
pub(super) fn revoke(to: Peer, lane: usize, send: Id) {
    let (request, tally, mut is_reading) = ([lane as Id, send], Completion::default(), 1);
    while is_reading != 0 {
        let request = bytemuck::bytes_of(&request);
        // SAFETY: the byte is left alone until the tally is clear.
        unsafe { request_am(to, Service::Withdraw, Pace::Now, request, &[], &raw mut is_reading, 1, &tally) };
        network().wait_until(|_| tally.is_done()).finish();
    }
}

/// Serves [`revoke`], and answers whether that send is being read.
pub(super) fn on_revocation(caller: ReplyTo, request: &[u8]) {
    let [lane, send]: [Id; 2] = bytemuck::pod_read_unaligned(request);
    let (name, mut turn) = ((caller.peer, lane as usize, send), network().lock_links());
    let is_reading = turn.fetches.all.iter().any(|(_, it)| (it.from, it.lane, it.requests.send) == name);
    if !is_reading {
        turn.fetches.revoked.insert(name);
    }
    drop(turn);
    caller.reply(&[is_reading.into()]);
}

impl RdmaReads {
    pub fn is_idle(&self) -> bool {
        self.peers().next().is_none()
    }

    pub fn peer(&self, id: Id) -> Peer {
        self.all[id].from
    }

    /// The sender of each.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.all.iter().map(|(_, fetch)| fetch.from)
    }
}

impl Links {
    /// Starts to read a message. False if its key has been revoked, or the provider does not accept the buffer.
    ///
    /// # Safety
    /// `len` bytes at `into` are the fetch's to write until it ends.
    pub unsafe fn fetch(
        &mut self,
        (from, lane, requests): (Peer, usize, Cts),
        key: RemoteKey,
        into: *mut u8,
        len: usize,
    ) -> bool {
        if self.fetches.revoked.remove(&(from, lane, requests.send)) {
            return false;
        }
        // SAFETY: the caller's promise.
        let Ok(region) = (unsafe { self.endpoint.register(into, len, false) }) else { return false };
        count(Counter::Fetches);
        self.traffic().begun.fetch_add(1, SeqCst);
        let fetch =
            RdmaRead { from, lane, requests, key, into: into.expose_provenance(), len, issued: 0, region };
        let id = self.fetches.all.insert(fetch);
        self.fetches.due.push_back(id);
        self.issue_fetches();
        true
    }

    /// Gives the provider the reads that are due, and says whether it took any.
    pub(super) fn issue_fetches(&mut self) -> bool {
        let mut moved = false;
        while let Some(&id) = self.fetches.due.front() {
            let from = self.fetches.peer(id);
            if self.link(from).backoff.is_paused() {
                break;
            }
            let (address, token) =
                (self.link(from).address, self.operations.insert(PostedOperation::Read(id)));
            let fetch = &self.fetches.all[id];
            let len = (fetch.len - fetch.issued).min(STRIDE).min(self.endpoint.most_read());
            let key = RemoteKey { address: fetch.key.address + fetch.issued as u64, ..fetch.key };
            let into = std::ptr::with_exposed_provenance_mut(fetch.into + fetch.issued);
            // SAFETY: the range is within the buffer that `fetch` was promised.
            let taken = unsafe { self.endpoint.read(address, key, into, len, &fetch.region, token.into()) };
            if !self.note(from, taken) {
                self.operations.remove(token);
                break;
            }
            self.fetches.all[id].issued += len;
            self.fetches.due.pop_front();
            moved = true;
        }
        moved
    }

    /// Notes that a read is complete. Gives its fetch if that was the last.
    pub(super) fn go_on_fetching(&mut self, id: Id) -> Option<Id> {
        let &RdmaRead { from, len, issued, .. } = &self.fetches.all[id];
        let link = self.link(from);
        link.stir();
        link.backoff = RetryPacing::default();
        if issued < len {
            // Each read counts as a transfer, so that the launcher sees a long fetch move.
            self.traffic().begun.fetch_add(1, SeqCst);
            self.traffic().ended.fetch_add(1, SeqCst);
            self.fetches.due.push_back(id);
        }
        (issued == len).then_some(id)
    }

    /// Ends a fetch that is complete, and gives its sender, its lane and the two requests.
    pub(super) fn end_fetch(&mut self, id: Id) -> (Peer, usize, Cts) {
        let fetch = self.fetches.all.remove(id);
        self.endpoint.release(fetch.region);
        (fetch.from, fetch.lane, fetch.requests)
    }
}
