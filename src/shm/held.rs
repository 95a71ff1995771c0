//! Waiting for a [`SpinLock`], and holding it.

use super::{SPINS, SpinLock};

/// A latch, until this is dropped. Its holder takes no other, and waits for nobody.
pub struct SpinGuard<'a>(&'a SpinLock);

impl<'a> SpinGuard<'a> {
    #[inline(always)]
    pub fn new(latch: &'a SpinLock) -> Self {
        if !latch.try_acquire() {
            contend(latch);
        }
        Self(latch)
    }
}

#[cold]
#[inline(never)]
fn contend(latch: &SpinLock) {
    let mut spins = 0;
    while !(latch.seems_free() && latch.try_acquire()) {
        if spins < SPINS {
            spins += 1;
            std::hint::spin_loop();
        } else {
            // Its holder has lost the CPU.
            std::thread::yield_now();
        }
    }
}

impl Drop for SpinGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.release();
    }
}
