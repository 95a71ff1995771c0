//! TRANSITIONAL: its owner says here what this folder is for.

pub mod check;
pub mod crash;
pub mod deadlock;
pub mod profile;
mod start;

pub use deadlock::probe::{ThreadWait, WaitMode, narrate_with};
pub use start::acquire;

// TRANSITIONAL
pub use crate::runtime::{Awaited, awaiting};
