//! How a receiver learns of a ring that it does not watch.
//!
//! The doorbell is a stack of such rings, linked through their own tags. So it is one word to poll
//! whatever the number of ranks, and it announces new rings too.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, light_fence};

/// The name of the ring that rang last, or zero.
#[derive(Default)]
#[repr(transparent)]
pub struct Doorbell(AtomicU64);

/// A ring's part of the doorbell.
#[derive(Default)]
#[repr(C)]
pub struct DoorbellEntry {
    /// Set by the sender as it rings. The receiver clears it only for a ring that it has taken off
    /// the stack, so no ring is on the stack twice.
    announced: AtomicU32,
    /// The ring below this one on the stack.
    next: AtomicU64,
}

impl Doorbell {
    /// Makes sure that the receiver will look at the ring called `name`, which is not zero.
    #[inline(always)]
    pub fn ring(&self, tag: &DoorbellEntry, name: u64) {
        light_fence();
        if tag.announced.load(Relaxed) == 0 {
            self.push(tag, name);
        }
    }

    #[cold]
    fn push(&self, tag: &DoorbellEntry, name: u64) {
        // Acquires `DoorbellEntry::forget`, which came after the receiver read `next`.
        tag.announced.swap(1, AcqRel);
        let mut top = self.0.load(Relaxed);
        loop {
            tag.next.store(top, Relaxed);
            match self.0.compare_exchange_weak(top, name, Release, Relaxed) {
                Ok(_) => return,
                Err(now) => top = now,
            }
        }
    }

    #[inline(always)]
    pub fn has_rung(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Takes the whole stack, and gives the name on top. [`DoorbellEntry::next`] leads to the others.
    #[inline(always)]
    pub fn take(&self) -> Option<u64> {
        // Acquires every push, since each continues the release sequence of those before it.
        self.has_rung().then(|| self.0.swap(0, Acquire))
    }
}

impl DoorbellEntry {
    /// The ring that was announced before this one.
    pub fn next(&self) -> Option<u64> {
        Some(self.next.load(Relaxed)).filter(|&name| name != 0)
    }

    /// Asks the sender to announce its next packet. The receiver must still look once more, later:
    /// see `light_fence`.
    pub fn rearm(&self) {
        self.announced.store(0, Release);
    }
}
