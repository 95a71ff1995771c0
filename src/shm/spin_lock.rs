//! A spin lock in shared memory, for a few instructions such as those of an accumulate.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, spin_loop, yield_now};

/// After so many spins, a few microseconds, the holder has probably lost its CPU.
const SPINS: u32 = 128;

/// Zero while it is free.
#[derive(Default)]
#[repr(transparent)]
pub struct SpinLock(AtomicU32);

impl SpinLock {
    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_> {
        if !self.try_acquire() {
            self.contend();
        }
        SpinGuard(self)
    }

    #[inline(always)]
    fn try_acquire(&self) -> bool {
        self.0.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
    }

    #[cold]
    #[inline(never)]
    fn contend(&self) {
        let mut spins = 0..SPINS;
        // Each attempt takes the cache line from the holder, so one is made only when it may succeed.
        while !(self.0.load(Relaxed) == 0 && self.try_acquire()) {
            if spins.next().is_some() { spin_loop() } else { yield_now() }
        }
    }
}

/// Holds a [`SpinLock`] until it is dropped. Its holder takes no other, and waits for nobody.
pub struct SpinGuard<'a>(&'a SpinLock);

impl Drop for SpinGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}
