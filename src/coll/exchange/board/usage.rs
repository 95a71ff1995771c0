//! Counts the pages of banks that this rank keeps in use, on all its boards.
//!
//! A traded bank counts for both members of its pair, so the sum errs on the high side.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{BANKS, TRADED};
use super::protocol::PostLocation;
use crate::runtime::{Event, run_hooks};
use crate::shm::page_size;

/// The bytes of banks that a rank keeps. A team needs up to 0.5 MiB for each level, or 2.5 MiB for a pair.
pub const BANK_BUDGET: usize = 16 << 20;

static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// The bytes in use on all boards.
pub fn bank_bytes() -> usize {
    TOTAL.load(Relaxed)
}

/// Has memory given back, if the banks have outgrown the budget.
fn keep_to_budget() {
    /// Above the budget while operations under way need more.
    static LIMIT: AtomicUsize = AtomicUsize::new(BANK_BUDGET);
    if bank_bytes() <= BANK_BUDGET {
        LIMIT.store(BANK_BUDGET, Relaxed);
    } else if bank_bytes() > LIMIT.load(Relaxed) {
        run_hooks(Event::MemoryPressure);
        LIMIT.store(BANK_BUDGET.max(bank_bytes() + BANK_BUDGET / 8), Relaxed);
    }
}

pub const OWN_BANKS: Range<usize> = 0..BANKS;
pub const TRADED_BANKS: Range<usize> = BANKS..BANKS + 2 * TRADED;

/// One board's part: the bytes in use of each bank.
pub struct BankUsage([u32; TRADED_BANKS.end]);

impl BankUsage {
    pub fn new() -> Self {
        Self([0; _])
    }

    /// Notes a post of `len` bytes.
    #[inline(always)]
    pub fn note(&mut self, location: PostLocation, len: usize) {
        let bank = match location {
            PostLocation::Inline => return,
            PostLocation::Own(bank) => usize::from(bank),
            PostLocation::Traded(bank) => BANKS + usize::from(bank),
        };
        if len > self.0[bank] as usize {
            self.grow(bank, len);
        }
    }

    #[cold]
    fn grow(&mut self, bank: usize, len: usize) {
        let bytes = len.next_multiple_of(page_size());
        TOTAL.fetch_add(bytes - std::mem::replace(&mut self.0[bank], bytes as u32) as usize, Relaxed);
        keep_to_budget();
    }

    /// Stops counting some banks, and says whether any was in use.
    pub fn clear(&mut self, banks: Range<usize>) -> bool {
        let bytes = self.0[banks].iter_mut().map(|used| std::mem::take(used) as usize).sum();
        TOTAL.fetch_sub(bytes, Relaxed);
        bytes > 0
    }
}

impl Drop for BankUsage {
    fn drop(&mut self) {
        self.clear(0..self.0.len());
    }
}
