//! How far the world model has come. A process can go through it once.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

pub const UNUSED: u8 = 0;
pub const STARTING: u8 = 1;
pub const RUNNING: u8 = 2;
/// Callbacks of attributes run in this stage, and may make any call.
pub const ENDING: u8 = 3;
pub const ENDED: u8 = 4;

pub static STAGE: AtomicU8 = AtomicU8::new(UNUSED);

pub fn stage() -> u8 {
    STAGE.load(Acquire)
}

/// For a forked child, which leaves the work of finalizing to its parent.
pub fn note_finalized() {
    STAGE.store(ENDED, Release);
}
