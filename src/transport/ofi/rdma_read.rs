//! Reads long messages straight from their senders' buffers, by RMA.
//!
//! A read's own completion says that the data is there, so this needs no order from the provider.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use super::fabric::RendezvousId;
use super::links::{Links, PostedOperation, RetryPacing};
use crate::base::Peer;
use crate::base::counters::{Counter, count};
use crate::base::slab::{Id, Slab};
use crate::net::{MemoryRegion, RemoteKey};

/// The longest single read. Each that ends shows that the link works, so a slow one is not taken for a dead one.
const STRIDE: usize = 4 << 20;

/// A message that is being read.
struct RdmaRead {
    message: RendezvousId,
    receive: Id,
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
}

impl RdmaReads {
    pub fn includes(&self, message: RendezvousId) -> bool {
        self.all.iter().any(|(_, read)| read.message == message)
    }

    pub fn is_idle(&self) -> bool {
        self.peers().next().is_none()
    }

    pub fn peer(&self, id: Id) -> Peer {
        self.all[id].message.0
    }

    /// The sender of each.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.all.iter().map(|(_, fetch)| fetch.message.0)
    }
}

impl Links {
    /// Starts to read a message. False if the provider does not accept the buffer.
    ///
    /// # Safety
    /// `len` bytes at `into` are the fetch's to write until it ends.
    pub unsafe fn fetch(
        &mut self,
        message: RendezvousId,
        receive: Id,
        key: RemoteKey,
        into: *mut u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's promise.
        let Ok(region) = (unsafe { self.endpoint.register(into, len, false) }) else { return false };
        count(Counter::Fetches);
        self.traffic().begun.fetch_add(1, SeqCst);
        let fetch =
            RdmaRead { message, receive, key, into: into.expose_provenance(), len, issued: 0, region };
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
        let &RdmaRead { message: (from, ..), len, issued, .. } = &self.fetches.all[id];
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

    /// Ends a fetch that is complete, and gives its message and its receive.
    pub(super) fn end_fetch(&mut self, id: Id) -> (RendezvousId, Id) {
        let fetch = self.fetches.all.remove(id);
        self.endpoint.release(fetch.region);
        (fetch.message, fetch.receive)
    }
}
