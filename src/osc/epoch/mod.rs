//! Epochs: which targets this process may access, and the synchronization that opens and closes them.
//!
//! In an `active` epoch the target takes part, and in a `passive` one it does not.

mod active;
mod flush;
mod passive;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use crate::base::error::{ensure, error};
use crate::base::{Error, Peer, Rank, Result};
use crate::runtime::{self, Awaited};
use crate::transport::rma::timer;

// An epoch is a set of these. The window has one for all targets, and each target one of its own.
/// Operations may be issued.
const OPEN: u8 = 1;
/// `start` has been called. A target's opens once it is seen to have posted.
const STARTED: u8 = 2;
const PASSIVE: u8 = 4;
const EXCLUSIVE: u8 = 8;
/// The program vouches that no lock conflicts, so none is taken.
const UNCHECKED: u8 = 16;
/// The other ranks have let go of the window.
const FREED: u8 = 32;
/// A fence has been called. Its epoch opens with the first operation, and only then needs another to close it.
const FENCED: u8 = 64;

/// A program may wait in a loop of flushes or locks, so one in so many of them makes progress.
const POLLING_PERIOD: u32 = 64;

#[derive(Default)]
pub(super) struct Epochs {
    all: AtomicU8,
    /// The targets that are locked one by one.
    locks: AtomicU32,
    exposed: AtomicBool,
    /// The completions that end the exposure, counted from the window's start.
    due: AtomicU64,
    started: Mutex<Vec<Rank>>,
    barriers: AtomicU64,
    ticks: AtomicU32,
}

impl Epochs {
    #[inline(always)]
    fn count_lock(&self, change: i32, threaded: bool) {
        if threaded {
            self.locks.fetch_add(change as u32, Relaxed);
        } else {
            self.locks.store(self.locks.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }

    #[inline(always)]
    fn tick(&self, needs_flush: &AtomicBool, threaded: bool) {
        if runtime::tick(runtime::ShortCall::Flush, &self.ticks, threaded).is_multiple_of(POLLING_PERIOD) {
            if needs_flush.load(Relaxed) {
                timer::look_at_all();
            }
            runtime::poll_amid_work();
        }
    }

    /// Fails in any access epoch but a fence's, which ends where another begins.
    #[inline]
    fn require_no_access(&self) -> Result<()> {
        self.require_no_group()?;
        ensure!(self.locks.load(Relaxed) == 0, RmaSync, "a lock is held: call MPI_Win_unlock first");
        Ok(())
    }

    #[inline(always)]
    fn require_no_group(&self) -> Result<()> {
        #[cold]
        fn refusal(all: u8) -> Error {
            match all {
                FREED => error!(Win, "the window is being freed"),
                STARTED => error!(RmaSync, "an access epoch is open: call MPI_Win_complete first"),
                _ => error!(RmaSync, "an access epoch is open: call MPI_Win_unlock_all first"),
            }
        }
        let all = self.all.load(Relaxed);
        if all & !(OPEN | FENCED) == 0 { Ok(()) } else { Err(refusal(all)) }
    }

    #[inline]
    fn require_unexposed(&self) -> Result<()> {
        ensure!(!self.exposed.load(Relaxed), RmaSync, "an exposure epoch is open: call MPI_Win_wait first");
        Ok(())
    }
}

/// Tells a deadlock report that a look found nothing yet, and what for.
#[inline(always)]
fn noting<T>(found: Option<T>, whom: Option<Peer>, what: impl FnOnce() -> String) -> Option<T> {
    if found.is_none() {
        runtime::awaiting(|| Awaited::Other(what(), whom));
    }
    found
}
