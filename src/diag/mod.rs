//! TRANSITIONAL: its owner says here what this folder is for.

pub mod check;
pub mod crash;
pub mod deadlock;
pub mod profile;

pub use deadlock::probe::{Awaited, ThreadWait, WaitMode, awaiting, narrate_with};
