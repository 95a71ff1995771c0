//! A rank's side of deadlock detection: `probe` answers the launcher, in the words of `describe`.

mod describe;
mod interrupts;
pub mod probe;
