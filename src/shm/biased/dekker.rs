//! Dekker's exclusion with asymmetric fences. Each side raises its flag and then looks at the other's, and the
//! visitor's heavy fence makes the owner's light one a full one. The owner's flag is the lock that owners take anyway.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crate::shm::sync::{AtomicU32, futex_wait, futex_wake, heavy_fence, light_fence};

/// The visitor's flag, 0 or 1.
pub struct Visitor(pub(super) AtomicU32);

impl Visitor {
    /// For an owner that has raised its flag: returns once no visitor is inside. None gets in before the flag is lowered.
    #[inline(always)]
    pub fn keep_out(&self) {
        light_fence();
        if self.0.load(Acquire) != 0 {
            self.await_end();
        }
    }

    #[cold]
    #[inline(never)]
    fn await_end(&self) {
        while self.0.load(Acquire) != 0 {
            futex_wait(&self.0, 1, Duration::from_secs(1));
        }
    }

    /// Runs `work` while no owner is inside, and says whether it did. It does not if `is_owned`, which acquires the
    /// owner's flag, or if the system has no heavy fence. One thread at a time may call this.
    pub fn try_visit(&self, is_owned: impl FnOnce() -> bool, work: impl FnOnce()) -> bool {
        self.0.store(1, Release);
        let is_admitted = heavy_fence() && !is_owned();
        if is_admitted {
            work();
        }
        self.0.store(0, Release);
        futex_wake(&self.0);
        is_admitted
    }
}
