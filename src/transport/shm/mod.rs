//! TRANSITIONAL: its owner says here what this folder is for.

pub mod budget;
pub mod channel;
pub mod credit;
pub mod poll_set;
pub mod pool;
pub mod rx;
pub mod token;
mod traded;
pub mod tx;
