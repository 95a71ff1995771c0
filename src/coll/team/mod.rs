//! A team: the processes that call collectives together, and the order in which those run.

pub mod call_log;
mod reuse;
pub mod state;
mod steps;
pub mod traversal;
