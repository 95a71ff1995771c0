//! Dekker's exclusion with asymmetric fences. Each side raises its flag and then looks at the other's, and the
//! visitor's heavy fence makes the owner's light one a full one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::shm::sync::{AtomicU32, UnsafeCell, futex_wait, futex_wake, heavy_fence, light_fence};

pub struct Biased<T> {
    /// The flags, each 0 or 1.
    pub(super) owner: AtomicU32,
    pub(super) visitor: AtomicU32,
    pub(super) value: UnsafeCell<T>,
}

// SAFETY: the flags admit one of the two sides, and the callers vouch that each side is one thread at a time.
unsafe impl<T: Send> Sync for Biased<T> {}

impl<T> Biased<T> {
    /// Runs `work` as the owner.
    ///
    /// # Safety
    /// Nothing else owns it meanwhile.
    #[inline(always)]
    pub unsafe fn own<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        self.owner.store(1, Relaxed);
        light_fence();
        if self.visitor.load(Acquire) != 0 {
            self.await_visitor();
        }
        // SAFETY: no visitor is inside, and this is the only owner.
        let result = work(self.value.with_mut(|value| unsafe { &mut *value }));
        self.owner.store(0, Release);
        result
    }

    /// The owner's flag stays up, so a visitor that comes next does not get in.
    #[cold]
    #[inline(never)]
    fn await_visitor(&self) {
        while self.visitor.load(Acquire) != 0 {
            futex_wait(&self.visitor, 1, Duration::from_secs(1));
        }
    }

    /// Runs `work`, unless the owner has the lock or the system has no heavy fence.
    ///
    /// # Safety
    /// No other thread visits meanwhile.
    pub unsafe fn try_visit(&self, work: impl FnOnce(&mut T)) {
        self.visitor.store(1, Release);
        if heavy_fence() && self.owner.load(Acquire) == 0 {
            // SAFETY: an owner that comes now sees the flag, and waits.
            self.value.with_mut(|value| work(unsafe { &mut *value }));
        }
        self.visitor.store(0, Release);
        futex_wake(&self.visitor);
    }
}
