//! Teams and their collectives.
//!
//! Each algorithm is one `async fn` on a [`TeamGuard`], so it serves the blocking, nonblocking and persistent
//! forms alike. From the top: [`operations`] gives MPI's meaning, the algorithms beside it move data
//! through the crews of a [`climb`], and a [`crew`] posts it on a shared [`board`] or by messages.
//! Crews stay within a node. Above them, the nodes' leaders use the [`network`].

pub mod forms;

mod operations;

mod account;

mod crew;
mod network;

mod algorithm;
mod audit;
mod blocks;
mod bytes;
mod exchange;
mod group;
mod hearsay;
pub mod hierarchy;
mod team;

pub use algorithm::linear::Neighbors;
pub use algorithm::recursive_doubling_scan::Prefix;
pub use blocks::Blocks;
pub use bytes::SizeCheck;
pub use group::Group;
pub use operations::Role;
pub use team::registry::{compare_last_calls, prepare};
pub use team::state::{Team, TeamGuard};
