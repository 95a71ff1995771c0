//! A spin lock in shared memory, for a few instructions such as those of an accumulate.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::AtomicU32;

/// Zero while it is open.
#[derive(Default)]
#[repr(transparent)]
pub struct SpinLock(AtomicU32);

impl SpinLock {
    /// Takes it, unless it is held.
    #[inline(always)]
    pub fn try_acquire(&self) -> bool {
        self.0.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
    }

    /// Whether another try is worth the transfer of the cache line.
    pub fn seems_free(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    #[inline(always)]
    pub fn release(&self) {
        self.0.store(0, Release);
    }
}
