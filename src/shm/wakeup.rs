//! How a rank sleeps and is woken: an event count on a futex.
//!
//! A sleeper arms it, looks for work once more, and sleeps. Whoever gives it work calls [`Wakeup::wake`] afterwards,
//! which costs one load of a cached line unless it is armed. That side has only a [`light_fence`], so it may miss an
//! arming that has just happened. A [`Sleeper`] makes up for that with a short first sleep.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU32, STORE_DELAY, futex_wait, futex_wake, light_fence};

const ARMED: u32 = 1;
/// Each sleep may last so many times as long as the one before.
const GROWTH: u32 = 8;

/// The word that all threads of one rank sleep on: [`ARMED`], and above it a count of the wake-ups.
#[derive(Default)]
#[repr(transparent)]
pub struct Wakeup(AtomicU32);

/// The state in which a [`Wakeup`] was armed. Any wake-up since then ends the sleep at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Armed(u32);

impl Wakeup {
    /// Asks to be woken. A long sleep may follow at once only if both sides add a full fence.
    pub fn arm(&self) -> Armed {
        Armed(self.0.fetch_or(ARMED, SeqCst) | ARMED)
    }

    /// Sleeps until it is woken, for at most `limit`.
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

    /// Whether the rank sleeps or is about to, for a waker that would first ask what it waits for.
    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        light_fence();
        self.0.load(Relaxed) & ARMED != 0
    }

    /// How often it has been woken while armed.
    pub fn wake_count(&self) -> u32 {
        self.0.load(SeqCst) >> 1
    }

    /// Ends the current sleeps, and does not count as a wake-up. A thread that is about to sleep misses it.
    pub fn interrupt_sleep(&self) {
        futex_wake(&self.0);
    }

    #[cold]
    fn disarm(&self, state: u32) {
        // Adding one clears the flag and counts the wake-up. Of several wakers, one makes the system call.
        if self.0.compare_exchange(state, state.wrapping_add(1), SeqCst, SeqCst).is_ok() {
            futex_wake(&self.0);
        }
    }
}

/// A thread that has armed a [`Wakeup`]. It looks for work before each sleep.
pub struct Sleeper {
    armed: Armed,
    /// The longest that the next sleep lasts.
    limit: Duration,
}

impl Sleeper {
    pub fn new(wakeup: &Wakeup) -> Self {
        Self { armed: wakeup.arm(), limit: STORE_DELAY }
    }

    /// Sleeps, each time for longer up to `longest`, and arms the wake-up again.
    pub fn sleep(&mut self, wakeup: &Wakeup, longest: Duration) {
        wakeup.sleep(self.armed, self.limit);
        let armed = wakeup.arm();
        // After a wake-up it was disarmed for a moment, so the short sleep is due again.
        let limit = if armed == self.armed { (self.limit * GROWTH).min(longest) } else { STORE_DELAY };
        *self = Self { armed, limit };
    }

    /// Whether it has slept for some milliseconds without being woken.
    #[inline(always)]
    pub fn has_slept_long(&self) -> bool {
        self.limit > STORE_DELAY * GROWTH
    }
}
