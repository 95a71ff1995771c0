//! The tool interface, `MPI_T`: the settings as control variables, and the counters as performance variables and events.
//!
//! Its calls work at any time and on any thread, whatever thread level MPI has. So they read only atomics
//! of the engine, and keep their handles under mutexes, which are never held during a callback.

pub mod category;
mod common;
pub mod control;
pub mod enumeration;
pub mod event;
pub mod performance;

pub use self::common::text;
use self::common::{USERS, tool_error};
use crate::abi::mpi::prelude::*;
use crate::abi::support::thread_level::ThreadLevel;

pub fn t_init_thread(required: i32) -> Result<i32> {
    let level = ThreadLevel::numbered(required)?;
    *lock(&USERS) += 1;
    Ok(level.number)
}

pub fn t_finalize() -> Result<()> {
    let mut users = lock(&USERS);
    *users = users.checked_sub(1).ok_or_else(|| tool_error(MPI_T_ERR_NOT_INITIALIZED))?;
    if *users == 0 {
        lock(&control::HANDLES).0.clear();
        lock(&performance::SESSIONS).0.clear();
        lock(&event::REGISTRATIONS).0.clear();
    }
    Ok(())
}
