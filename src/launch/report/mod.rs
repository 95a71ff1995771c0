//! What the launcher tells the user.
//!
//! | | |
//! |---|---|
//! | [`fault`], [`backtrace`] | why a job has failed |
//! | [`sample`], [`monitor`], [`status`] | read the ranks' state, detect deadlocks, and answer `rmpirun status` |
//! | [`findings`], [`profile`] | `--check`, `--profile` and `--trace` |
//! | [`symbolizer`] | the function and line of an address |

pub mod backtrace;
pub mod fault;
pub mod findings;
pub mod monitor;
pub mod profile;
pub mod sample;
pub mod status;
pub mod symbolizer;
