//! The lock of `MPI_Win_lock`: shared and exclusive holders get it in the order in which they asked.
//!
//! Two words count requests and releases, exclusive ones in the low half and shared ones in the high.
//! A carry from the low half reaches both words alike, so the counts may wrap.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::shm::sync::{AtomicU64, light_fence};

const EXCLUSIVE: u64 = 1;
const SHARED: u64 = 1 << 32;

#[derive(Default)]
#[repr(C)]
pub struct TicketLock {
    requests: AtomicU64,
    releases: AtomicU64,
    /// What `releases` must reach for the first exclusive ticket, if its holder has announced it.
    first: AtomicU64,
}

/// A place in the queue. Its holder must wait until it is granted, and then release the lock.
#[derive(Clone, Copy)]
pub struct LockTicket {
    before: u64,
    exclusive: bool,
}

impl LockTicket {
    /// The exclusive holders before it. No ticket is granted until [`TicketLock::release`] has given its round.
    pub fn round(self) -> u32 {
        self.before as u32
    }
}

impl TicketLock {
    /// Starts from other counts than zero, to model their wrapping.
    #[cfg(test)]
    #[allow(dead_code, reason = "only the models use it")]
    pub fn starting_at(count: u64) -> Self {
        let [requests, releases, first] = [count; 3].map(AtomicU64::new);
        Self { requests, releases, first }
    }

    #[inline(always)]
    pub fn request(&self, exclusive: bool) -> LockTicket {
        let before = self.requests.fetch_add(if exclusive { EXCLUSIVE } else { SHARED }, SeqCst);
        LockTicket { before, exclusive }
    }

    #[inline(always)]
    pub fn is_granted(&self, ticket: LockTicket) -> bool {
        // Acquires every `release` so far: shared ones continue the release sequence of the last exclusive one.
        let releases = self.releases.load(Acquire);
        if ticket.exclusive { releases == ticket.before } else { releases as u32 == ticket.round() }
    }

    /// Lets others [`overtake`](Self::overtake) a ticket that waits, once it is the first exclusive one.
    pub fn announce(&self, ticket: LockTicket) {
        let is_first = ticket.exclusive && self.releases.load(Relaxed) as u32 == ticket.round();
        if is_first && self.first.load(Relaxed) != ticket.before {
            self.first.store(ticket.before, Relaxed);
        }
    }

    /// The round of an announced ticket that shared holders keep waiting.
    pub fn blocked_writer(&self) -> Option<u32> {
        let releases = self.releases.load(Relaxed);
        self.is_blocked(releases).then_some(releases as u32)
    }

    fn is_blocked(&self, releases: u64) -> bool {
        let missing = self.first.load(Relaxed).wrapping_sub(releases);
        missing as u32 == 0 && missing.cast_signed() > 0
    }

    /// Becomes one more of the shared holders that keep an announced ticket waiting, if there are any. It takes
    /// back a release, which the caller's own [`Self::release`] makes up for.
    pub fn overtake(&self) -> bool {
        let join = |releases: u64| self.is_blocked(releases).then(|| releases.wrapping_sub(SHARED));
        self.releases.fetch_update(Acquire, Relaxed, join).is_ok()
    }

    /// Releases the lock. If anyone may be waiting, it gives the round of the tickets to wake.
    #[inline(always)]
    pub fn release(&self, exclusive: bool) -> Option<u32> {
        let releases = if exclusive {
            // Nobody else holds the lock, so nobody else writes the word.
            let releases = self.releases.load(Relaxed).wrapping_add(EXCLUSIVE);
            self.releases.store(releases, Release);
            releases
        } else {
            self.releases.fetch_add(SHARED, Release).wrapping_add(SHARED)
        };
        light_fence();
        let requests = self.requests.load(Relaxed);
        let awaited = if exclusive { requests != releases } else { requests as u32 != releases as u32 };
        awaited.then_some(releases as u32)
    }
}
