//! TRANSITIONAL: its owner says here what this folder is for.

pub mod interrupts;
pub mod probe;
