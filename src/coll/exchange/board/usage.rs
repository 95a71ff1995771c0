//! Counts the pages of banks that this rank keeps in use, on all its boards.
//!
//! A traded bank counts for both members of its pair, so the sum errs on the high side.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{BANKS, TRADED};
use super::protocol::PostLocation;
use crate::coll::team::trim;
use crate::shm::page_size;

static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// The bytes in use on all boards.
pub fn bank_bytes() -> usize {
    TOTAL.load(Relaxed)
}

/// One board's part: the bytes in use of each own bank, and then of each traded one.
pub struct Usage([u32; BANKS + 2 * TRADED]);

impl Usage {
    pub fn new() -> Self {
        Self([0; _])
    }

    /// Notes a post of `len` bytes.
    #[inline(always)]
    pub fn note(&mut self, place: PostLocation, len: usize) {
        let bank = match place {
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
        trim::keep_to_budget();
    }

    /// Stops counting the own banks, and says whether any was in use.
    pub fn clear_own(&mut self) -> bool {
        self.clear(0..BANKS)
    }

    /// The same for the traded ones.
    pub fn clear_traded(&mut self) -> bool {
        self.clear(BANKS..self.0.len())
    }

    fn clear(&mut self, banks: Range<usize>) -> bool {
        let bytes = self.0[banks].iter_mut().map(|used| std::mem::take(used) as usize).sum();
        TOTAL.fetch_sub(bytes, Relaxed);
        bytes > 0
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.clear(0..self.0.len());
    }
}
