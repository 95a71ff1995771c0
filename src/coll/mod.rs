//! Teams and their collectives.
//!
//! Each algorithm is one `async fn`, so it serves the blocking, nonblocking and persistent forms alike. Within a node,
//! data moves through the subgroups of a hierarchy. Above them, the nodes' leaders send each other messages.
//!
//! Imports point down this list: `forms`, `operations`, `algorithm`, `team`, `select`, `exchange`, `group`, `hierarchy`,
//! `blocks`, `bytes`.
//!
//! Messages may be under way to an algorithm's buffers until its future ends or is dropped. So no future on borrowed
//! memory leaves this module, and none is leaked within it.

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

pub use algorithm::direct_scan::Prefix;
pub use algorithm::linear::Neighbors;
pub use blocks::{Blocks, Role};
pub use bytes::SizeCheck;
pub use exchange::header::explain_mismatch;
pub use group::Group;
pub use team::call_log::CollectiveCall;
pub use team::state::{Team, TeamGuard, freed_teams, take_freed_teams, teams};
