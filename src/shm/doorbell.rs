//! How a receiver learns of a channel that it does not poll.
//!
//! The doorbell is a Treiber stack of such channels, linked through an entry in each. So it is one word to poll whatever
//! the number of ranks, and it announces new channels too. A channel that has rung is silent until the receiver rearms
//! it, which it can only once it has taken it off the stack. So no channel is on the stack twice.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, light_fence};

/// The name of the channel that rang last, or zero.
#[derive(Default)]
#[repr(transparent)]
pub struct Doorbell(AtomicU64);

/// A channel's part of the doorbell.
#[derive(Default)]
#[repr(C)]
pub struct DoorbellEntry {
    /// Set by the sender as it rings, and cleared by the receiver.
    has_rung: AtomicU32,
    /// The channel below this one on the stack.
    next: AtomicU64,
}

impl Doorbell {
    /// Makes sure that the receiver will look at the channel called `name`, which is not zero, after a packet.
    #[inline(always)]
    pub fn ring(&self, entry: &DoorbellEntry, name: u64) {
        light_fence();
        if entry.has_rung.load(Relaxed) == 0 {
            self.push(entry, name);
        }
    }

    #[cold]
    fn push(&self, entry: &DoorbellEntry, name: u64) {
        // Acquires `Silenced::rearm`, which came after the receiver read `next`.
        entry.has_rung.swap(1, Acquire);
        let mut top = self.0.load(Relaxed);
        loop {
            entry.next.store(top, Relaxed);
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

    /// Takes the whole stack. Only the receiver calls this, so one that has rung is not empty.
    #[inline(always)]
    pub fn take(&self) -> Option<Announced> {
        // Acquires every push, since each continues the release sequence of those before it.
        self.has_rung().then(|| Announced(self.0.swap(0, Acquire)))
    }
}

/// One or more channels that have rung.
#[must_use = "they will not ring again"]
pub struct Announced(u64);

impl Announced {
    /// The name of the first.
    pub fn name(&self) -> u64 {
        self.0
    }

    /// Splits off the first, given its entry.
    pub fn pop(self, entry: &DoorbellEntry) -> (Silenced<'_>, Option<Self>) {
        let next = entry.next.load(Relaxed);
        (Silenced(entry), (next != 0).then_some(Self(next)))
    }
}

/// A channel that does not ring, and so has to be polled.
pub struct Silenced<'a>(&'a DoorbellEntry);

impl Silenced<'_> {
    /// Has the sender ring for its next packet. The receiver must still look once more, later: see `light_fence`.
    pub fn rearm(self) {
        self.0.has_rung.store(0, Release);
    }
}
