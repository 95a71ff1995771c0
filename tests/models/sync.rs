//! Loom's version of `src/shm/sync.rs`.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

pub use loom::cell::UnsafeCell;
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
use loom::sync::{Condvar, Mutex};

loom::lazy_static! {
    static ref KERNEL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
}

/// A light fence on one side and the grace time on the other act as a pair of full fences.
pub fn light_fence() {
    fence(SeqCst);
}

/// The other half of [`light_fence`].
pub fn grace() {
    fence(SeqCst);
}

pub fn heavy_fence() -> bool {
    fence(SeqCst);
    true
}

/// The limit never runs out here, so a lost wake shows as a deadlock.
pub fn futex_wait(word: &AtomicU32, expected: u32, _limit: Duration) {
    let queue = KERNEL.0.lock().unwrap();
    if word.load(Relaxed) == expected {
        drop(KERNEL.1.wait(queue));
    }
}

pub fn futex_wake(_word: &AtomicU32) {
    let _queue = KERNEL.0.lock().unwrap();
    KERNEL.1.notify_all();
}
