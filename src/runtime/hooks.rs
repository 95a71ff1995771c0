//! Operations that the network or a higher layer holds back, and that must be issued before this rank waits or tests.
//!
//! Without that a rank could wait for the answer to a request that it has not sent.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::transport::ofi;

/// The live [`Deferral`]s.
static HOLDERS: AtomicUsize = AtomicUsize::new(0);
static ISSUE: OnceLock<fn()> = OnceLock::new();
/// Whether the network is among the holders.
static BURSTING: AtomicBool = AtomicBool::new(false);

/// Makes the next wait or test end the network's burst of sends.
pub fn begin_burst() {
    if !BURSTING.swap(true, AcqRel) {
        HOLDERS.fetch_add(1, Release);
    }
}

/// While one lives, every wait and every test first issues what is held back.
pub struct Deferral(());

impl Deferral {
    /// `issue` must not wait. One layer defers, so it is the same function each time.
    pub fn new(issue: fn()) -> Self {
        ISSUE.get_or_init(|| issue);
        HOLDERS.fetch_add(1, Release);
        Self(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        // A thread that finds no holder skips the issue, and must still come after what this one has issued.
        HOLDERS.fetch_sub(1, Release);
    }
}

/// Whether anything may be held back.
#[inline(always)]
pub fn may_be_deferred() -> bool {
    HOLDERS.load(Acquire) != 0
}

/// Issues all that the calling thread may. It costs one load unless something may be held back.
#[inline(always)]
pub fn issue_deferred() {
    if may_be_deferred() {
        issue();
    }
}

#[cold]
#[inline(never)]
fn issue() {
    ISSUE.get().inspect(|issue| issue());
    if BURSTING.load(Relaxed) && BURSTING.swap(false, AcqRel) {
        ofi::end_burst();
        HOLDERS.fetch_sub(1, Release);
    }
}
