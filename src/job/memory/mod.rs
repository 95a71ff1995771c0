//! The job's shared memory: one memfd for each node, and the state that ranks publish in it.

pub mod backtrace;
pub mod balance;
pub mod call_log;
pub mod commit;
pub mod control_block;
pub mod deadlock_probe;
pub mod forking;
mod heap;
mod hot;
pub mod layout;
pub mod profile_log;
