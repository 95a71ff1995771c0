//! TRANSITIONAL: its owner says here what this folder is for.

pub mod balance;
pub mod call_log;
pub mod commit;
pub mod control_block;
pub mod deadlock_probe;
pub mod forking;
mod heap;
pub mod layout;
pub mod profile_log;
