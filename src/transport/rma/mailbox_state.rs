//! Who may use a mailbox. Nothing here waits, and `tests/models` runs it under loom.
//!
//! ```text
//! FREE ─claim─▶ FILLING ─post─▶ POSTED ─take─▶ TAKEN ─finish─▶ REPLIED ─vacate─▶ FREE
//!                                 └─withdraw─▶ FREE    └─finish, with no reply─▶ FREE
//! ```
//!
//! The word also counts the times that it became free, so an origin can tell that its own use is over.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shm::sync::AtomicU64;

const FILLING: u64 = 1;
const POSTED: u64 = 2;
const TAKEN: u64 = 3;
const REPLIED: u64 = 4;
const PHASES: u64 = 8;

#[derive(Default)]
#[repr(transparent)]
pub struct MailboxState(AtomicU64);

/// One use of a mailbox: the word as it was while free.
#[derive(Clone, Copy)]
pub struct Claim(u64);

impl MailboxState {
    /// Makes the contents the caller's to write, if the mailbox is free.
    #[inline]
    pub fn claim(&self) -> Option<Claim> {
        let free = self.0.load(Relaxed);
        let claimed = || self.0.compare_exchange(free, free + FILLING, Acquire, Relaxed).is_ok();
        (free.is_multiple_of(PHASES) && claimed()).then_some(Claim(free))
    }

    /// Offers the contents to any server.
    #[inline]
    pub fn post(&self, claim: Claim) {
        self.0.store(claim.0 + POSTED, Release);
    }

    /// Takes the offer back and frees the mailbox, unless a server has taken it.
    pub fn withdraw(&self, claim: Claim) -> bool {
        self.0.compare_exchange(claim.0 + POSTED, claim.0 + PHASES, Release, Relaxed).is_ok()
    }

    /// Whether a server has finished. A reply is then the caller's to read.
    #[inline]
    pub fn is_served(&self, claim: Claim) -> bool {
        self.0.load(Acquire) >= claim.0 + REPLIED
    }

    /// Frees the mailbox after a reply has been read.
    #[inline]
    pub fn vacate(&self, claim: Claim) {
        self.0.store(claim.0 + PHASES, Release);
    }

    /// Makes the contents this server's, if any are on offer.
    #[inline]
    pub fn take(&self) -> Option<Claim> {
        let now = self.0.load(Relaxed);
        let taken = || self.0.compare_exchange(now, now - POSTED + TAKEN, Acquire, Relaxed).is_ok();
        (now % PHASES == POSTED && taken()).then(|| Claim(now - POSTED))
    }

    /// Hands the mailbox back.
    #[inline]
    pub fn finish(&self, claim: Claim, has_reply: bool) {
        self.0.store(claim.0 + if has_reply { REPLIED } else { PHASES }, Release);
    }
}
