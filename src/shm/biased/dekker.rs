//! Dekker's exclusion with asymmetric fences. Each side raises its flag and then looks at the other's, and the
//! visitor's heavy fence makes the owner's light one a full one.

use std::ops::{Deref, DerefMut};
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
    /// Takes it as the owner.
    ///
    /// # Safety
    /// There is no other [`Owned`] of it.
    #[inline(always)]
    pub unsafe fn own(&self) -> Owned<'_, T> {
        if !self.try_own() {
            self.make_way();
        }
        Owned(self)
    }

    #[inline(always)]
    fn try_own(&self) -> bool {
        self.owner.store(1, Relaxed);
        light_fence();
        self.visitor.load(Acquire) == 0
    }

    /// The owner's flag stays up, so a visitor that comes next does not get in.
    #[cold]
    #[inline(never)]
    fn make_way(&self) {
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

/// The owner's access.
pub struct Owned<'a, T>(&'a Biased<T>);

impl<T> Deref for Owned<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no visitor is inside, and this is the only owner.
        self.0.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Owned<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Owned<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.owner.store(0, Release);
    }
}
