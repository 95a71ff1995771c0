//! How a rank sleeps and is woken.
//!
//! A sleeper arms its alarm, looks for work once more, and sleeps. Whoever gives it work rings
//! afterwards, which costs one load of a cached line unless the alarm is armed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU32, futex_wait, futex_wake, light_fence};

const ARMED: u32 = 1;

/// The word that all threads of one rank sleep on: [`ARMED`], and above it a count of the rings.
#[derive(Default)]
#[repr(transparent)]
pub struct Wakeup(AtomicU32);

/// The state in which an alarm was armed. Any ring since then ends the sleep at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Armed(u32);

impl Wakeup {
    /// Asks to be woken. See `light_fence` for why the first sleep after this must be short.
    pub fn arm(&self) -> Armed {
        Armed(self.0.fetch_or(ARMED, SeqCst) | ARMED)
    }

    /// Sleeps until the alarm rings, for at most `limit`.
    pub fn sleep(&self, armed: Armed, limit: Duration) {
        futex_wait(&self.0, armed.0, limit);
    }

    /// Wakes the rank if it sleeps or is about to.
    #[inline(always)]
    pub fn wake(&self) {
        light_fence();
        let state = self.0.load(Relaxed);
        if state & ARMED != 0 {
            self.disarm(state);
        }
    }

    /// Whether a ring would wake the rank.
    #[inline(always)]
    #[cfg_attr(test, allow(dead_code, reason = "the models ring unasked"))]
    pub fn is_armed(&self) -> bool {
        light_fence();
        self.0.load(Relaxed) & ARMED != 0
    }

    /// How often it has been rung while armed.
    pub fn wake_count(&self) -> u32 {
        self.0.load(SeqCst) >> 1
    }

    /// Ends the current sleeps without a ring. A thread that is about to sleep misses it.
    pub fn interrupt_sleep(&self) {
        futex_wake(&self.0);
    }

    #[cold]
    fn disarm(&self, state: u32) {
        // Adding one clears the flag and counts the ring. Of several that ring, one makes the system call.
        if self.0.compare_exchange(state, state.wrapping_add(1), SeqCst, SeqCst).is_ok() {
            futex_wake(&self.0);
        }
    }
}
