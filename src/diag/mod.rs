//! A rank's side of diagnosis. The layers below only publish their state, and run hooks.
//!
//! | file | holds |
//! |---|---|
//! | `start` | joins the job with all of this in place |
//! | `deadlock` | says what the rank waits for, when the launcher asks |
//! | `mismatch` | explains collective calls that differ between ranks |
//! | `check` | `--check` |
//! | `profile` | `--profile` and `--trace` |
//! | `crash` | leaves a backtrace for the launcher |

pub mod check;
pub mod crash;
pub mod deadlock;
pub mod mismatch;
pub mod profile;
mod start;

pub use start::acquire;
