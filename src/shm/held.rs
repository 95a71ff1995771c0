//! Waiting for a [`Latch`], and holding it.

use super::{Latch, SPINS};

/// A latch, until this is dropped. Its holder takes no other, and waits for nobody.
pub struct Held<'a>(&'a Latch);

impl<'a> Held<'a> {
    #[inline(always)]
    pub fn new(latch: &'a Latch) -> Self {
        if !latch.try_close() {
            contend(latch);
        }
        Self(latch)
    }
}

#[cold]
#[inline(never)]
fn contend(latch: &Latch) {
    let mut spins = 0;
    while !(latch.seems_open() && latch.try_close()) {
        if spins < SPINS {
            spins += 1;
            std::hint::spin_loop();
        } else {
            // Its holder has lost the CPU.
            std::thread::yield_now();
        }
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.open();
    }
}
