//! The reserve: what a rank adds to its buffering budget when nothing else lets the job go on.
//!
//! It starts empty, so a flood waits at its sender for as long as its receiver can go on by itself.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::job::Membership;
use crate::job::memory::commit;

/// The reserves of a node's ranks take at most this part of its memory.
const SHARE: u64 = 4;
/// Each step multiplies a rank's whole budget by this.
const GROWTH: u64 = 4;
/// A sender is lent this part of the reserve at a time.
const LOANS: u64 = 64;

#[derive(Default)]
pub struct Reserve {
    size: AtomicU64,
    used: AtomicU64,
    /// Whether it has paid for anything since the last [`Self::release_pages`].
    has_paid: AtomicBool,
}

impl Reserve {
    /// Takes bytes, if it has them.
    pub fn take(&self, bytes: u64) -> bool {
        let sum = |used| Some(used + bytes).filter(|&sum| sum <= self.size.load(Relaxed));
        self.used.fetch_update(Relaxed, Relaxed, sum).inspect(|_| self.has_paid.store(true, Relaxed)).is_ok()
    }

    pub fn give_back(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Has the C library give the pages of the messages that it paid for back to the system, which `free` does not.
    pub fn release_pages(&self) {
        if self.has_paid.swap(false, Relaxed) {
            // SAFETY: it touches only free memory.
            unsafe { libc::malloc_trim(0) };
        }
    }

    /// By how much it may grow next, when those of its node have `taken` so much. A budget that the user has set does
    /// not grow.
    fn step(&self, job: &Membership, taken: u64) -> Option<u64> {
        let budget = job.settings.current().buffer_budget;
        let budget = budget.grows.then_some(budget.bytes as u64)?;
        let left = (commit::capacity() / SHARE).saturating_sub(taken);
        // It leaves half to the others that grow at the same time.
        let step = ((GROWTH - 1) * (budget + self.size.load(Relaxed))).min(left / 2);
        Some(step.max(left.min(budget / 16))).filter(|&step| step > 0)
    }

    /// Whether it has so many bytes to spare, or would after one more step.
    pub fn could_spare(&self, job: &Membership, bytes: u64) -> bool {
        let step = self.step(job, job.memory.state().budget_growth.load(Relaxed));
        self.used() + bytes <= self.size.load(Relaxed) + step.unwrap_or(0)
    }

    /// Makes it larger by one step, if it may. Says whether it is the first on its node to grow.
    pub fn enlarge(&self, job: &Membership) -> bool {
        let mut added = 0;
        let more = |taken| self.step(job, taken).inspect(|&step| added = step).map(|step| taken + step);
        let before = job.memory.state().budget_growth.fetch_update(Relaxed, Relaxed, more);
        self.size.fetch_add(if before.is_ok() { added } else { 0 }, Relaxed);
        before == Ok(0)
    }
}

/// The credit that one sender has been lent from a reserve. Its matched messages repay that first.
pub struct Debt {
    reserve: &'static Reserve,
    bytes: u64,
}

impl Debt {
    pub fn new(reserve: &'static Reserve) -> Self {
        Self { reserve, bytes: 0 }
    }

    /// Adds a loan, and gives its bytes. They are zero if the reserve cannot spare one.
    pub fn lend(&mut self) -> u64 {
        let loan = self.reserve.size.load(Relaxed) / LOANS;
        let loan = if self.reserve.take(loan) { loan } else { 0 };
        self.bytes += loan;
        loan
    }

    /// Repays it from credit that has been freed, and gives the rest.
    #[inline]
    pub fn repay(&mut self, freed: u64) -> u64 {
        let repaid = freed.min(self.bytes);
        if repaid > 0 {
            self.bytes -= repaid;
            self.reserve.give_back(repaid);
        }
        freed - repaid
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        self.reserve.give_back(self.bytes);
    }
}
