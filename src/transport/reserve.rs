//! The reserve: what a rank adds to its buffering budget when nothing else lets the job go on.
//!
//! It starts empty, so a flood waits at its origin for as long as its receiver can go on by itself.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::job::memory::commit;
use crate::runtime::engine;

/// The reserves of a node's ranks take at most this part of its memory.
const SHARE: u64 = 4;
/// Each step multiplies a rank's whole budget by this.
const GROWTH: u64 = 4;
/// A sender is lent this part of the reserve at a time.
const LOANS: u64 = 64;

static SIZE: AtomicU64 = AtomicU64::new(0);
static USED: AtomicU64 = AtomicU64::new(0);
/// Whether it has paid for anything since the last [`release_pages`].
static HAS_PAID: AtomicBool = AtomicBool::new(false);

/// Takes bytes from the reserve, if it has them.
pub fn take(bytes: u64) -> bool {
    let sum = |used| Some(used + bytes).filter(|&sum| sum <= SIZE.load(Relaxed));
    USED.fetch_update(Relaxed, Relaxed, sum).inspect(|_| HAS_PAID.store(true, Relaxed)).is_ok()
}

pub fn give_back(bytes: u64) {
    USED.fetch_sub(bytes, Relaxed);
}

/// Has the C library give the pages of the messages that it paid for back to the system, which `free` does not.
pub fn release_pages() {
    if HAS_PAID.swap(false, Relaxed) {
        // SAFETY: it touches only free memory.
        unsafe { libc::malloc_trim(0) };
    }
}

/// The credit that one sender has been lent from the reserve. Its matched messages repay that first.
#[derive(Default)]
pub struct Debt(u64);

impl Debt {
    /// Adds a loan, and gives its bytes. They are zero if the reserve cannot spare one.
    pub fn lend(&mut self) -> u64 {
        let loan = Some(SIZE.load(Relaxed) / LOANS).filter(|&loan| take(loan)).unwrap_or(0);
        self.0 += loan;
        loan
    }

    /// Repays it from credit that has been freed, and gives the rest.
    #[inline]
    pub fn repay(&mut self, freed: u64) -> u64 {
        let repaid = freed.min(self.0);
        if repaid > 0 {
            self.0 -= repaid;
            give_back(repaid);
        }
        freed - repaid
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        give_back(self.0);
    }
}

/// By how much this rank's reserve may grow next, when those of its node have `taken` so much. A budget that the user
/// has set does not grow.
fn step(taken: u64) -> Option<u64> {
    let budget = engine().job().settings.current().buffer_budget;
    let budget = budget.grows.then_some(budget.bytes as u64)?;
    let left = (commit::capacity() / SHARE).saturating_sub(taken);
    // It leaves half to the others that grow at the same time.
    let step = ((GROWTH - 1) * (budget + SIZE.load(Relaxed))).min(left / 2).max(left.min(budget / 16));
    (step > 0).then_some(step)
}

/// Whether it has so many bytes to spare, or would after one more step.
pub fn could_spare(bytes: u64) -> bool {
    let step = step(engine().job().memory.budget_growth().load(Relaxed));
    USED.load(Relaxed) + bytes <= SIZE.load(Relaxed) + step.unwrap_or(0)
}

/// Makes it larger by one step, if it may. Says whether it is the first on its node to grow.
pub fn enlarge() -> bool {
    let mut added = 0;
    let more = |taken| step(taken).inspect(|&step| added = step).map(|step| taken + step);
    let before = engine().job().memory.budget_growth().fetch_update(Relaxed, Relaxed, more);
    SIZE.fetch_add(if before.is_ok() { added } else { 0 }, Relaxed);
    before == Ok(0)
}
