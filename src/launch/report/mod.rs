//! TRANSITIONAL: its owner says here what this folder is for.

pub mod backtrace;
pub mod fault;
pub mod findings;
pub mod monitor;
pub mod profile;
pub mod sample;
pub mod status;
mod symbolizer;
