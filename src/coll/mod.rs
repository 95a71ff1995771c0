//! Teams and their collectives.
//!
//! Each algorithm is one `async fn`, so it serves the blocking, nonblocking and persistent forms alike. Within a node,
//! data moves through the subgroups of a hierarchy. Above them, the nodes' leaders send each other messages.
//! Each module imports only from those below it in this list.
//!
//! - [`forms`]: a collective with its arguments, and the three ways to run one. `values`: collectives on plain values.
//! - `operations`: MPI's meaning of each collective, and the algorithm that it leads to.
//! - `algorithm`: a file for each.
//! - `team`: the members, the order of their calls, and the state that an operation works with.
//! - `select`: what tuning chooses for a call, and the thresholds between algorithms.
//! - `exchange`: how data passes between members, on shared memory or by messages.
//! - `group`: an ordered set of processes. [`hierarchy`]: its subgroups and its reduction tree.
//! - `blocks`, `bytes`: buffers as the algorithms see them.

mod algorithm;
mod blocks;
mod bytes;
mod exchange;
pub mod forms;
mod group;
pub mod hierarchy;
mod operations;
mod select;
mod team;
mod values;

pub use algorithm::linear::Neighbors;
pub use algorithm::recursive_doubling_scan::Prefix;
pub use blocks::{Blocks, Role};
pub use bytes::SizeCheck;
pub use exchange::mismatch::explain_mismatch;
pub use group::Group;
pub use team::call_log::CollectiveCall;
pub use team::guard::TeamGuard;
pub use team::state::{Team, freed_teams, take_freed_teams, teams};
