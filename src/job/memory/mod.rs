//! The job's shared memory: one memfd for each node, and the state that ranks publish in it.
//!
//! | | |
//! |---|---|
//! | [`layout`] | the first segment, and the allocator for the rest |
//! | [`control_block`] | each rank's cache lines in that segment |
//! | [`deadlock_probe`], [`call_log`], [`profile_log`], [`backtrace`] | what a rank publishes for diagnosis |
//! | `heap` | segments for `MPI_Alloc_mem` and windows |
//! | [`commit`], [`forking`] | refuse memory that the control group cannot hold |
//! | [`balance`] | counts the ranks on each CPU, and evens them out |

pub mod backtrace;
pub mod balance;
pub mod call_log;
pub mod commit;
pub mod control_block;
pub mod deadlock_probe;
pub mod forking;
mod heap;
pub mod layout;
pub mod profile_log;
