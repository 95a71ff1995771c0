//! A rank's latest collective calls, where the other ranks can compare them with their own.
//!
//! It is a ring with one writer, who never waits. A reader copies entries, and then checks that the
//! writer has not come round to them meanwhile.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shm::sync::{AtomicU64, fence};

/// What the log keeps of a call.
pub type LoggedCall = [u64; 4];

/// The last `LEN - 1` entries, and the one being written.
#[repr(C)]
pub struct CallLog<const LEN: usize> {
    entries: [[AtomicU64; 4]; LEN],
    /// The entries that are complete. Its store releases the newest.
    written: AtomicU64,
}

impl<const LEN: usize> CallLog<LEN> {
    /// Adds an entry. One thread at a time may, or readers get mixed words.
    #[inline(always)]
    pub fn write(&self, words: LoggedCall) {
        let number = self.written.load(Relaxed);
        // Whoever sees one of the new words sees the count that invalidates the old ones.
        fence(Release);
        for (word, value) in self.entries[number as usize % LEN].iter().zip(words) {
            word.store(value, Relaxed);
        }
        self.written.store(number + 1, Release);
    }

    /// The entries, newest first.
    pub fn read(&self) -> impl Iterator<Item = LoggedCall> {
        (0..self.written.load(Acquire)).rev().map_while(|number| {
            let words = self.entries[number as usize % LEN].each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            (self.written.load(Relaxed) - number < LEN as u64).then_some(words)
        })
    }
}

impl<const LEN: usize> Default for CallLog<LEN> {
    fn default() -> Self {
        Self { entries: std::array::from_fn(|_| Default::default()), written: Default::default() }
    }
}
