//! Teams and their collectives.
//!
//! Each algorithm is one `async fn` on a [`Turn`], so it serves the blocking, nonblocking and persistent
//! forms alike. From the top: [`operations`] gives MPI's meaning, the algorithms beside it move data
//! through the crews of a [`climb`], and a [`crew`] posts it on a shared [`board`] or by messages.
//! Crews stay within a node. Above them, the nodes' leaders use the [`network`].

pub mod forms;

mod brief;
mod operations;

mod alltoall;
mod gather;
mod neighbours;
mod pull;
mod reduce;
mod scan;
mod spares;
mod spread;

mod sliced;

mod account;
mod census;
mod team;
mod trim;

mod climb;

mod crew;
mod network;

mod audit;
mod blocks;
mod board;
mod bytes;
mod call;
mod fold;
mod group;
mod hearsay;
pub mod hierarchy;
mod wire;

pub use blocks::Blocks;
pub use bytes::Fit;
pub use census::{compare_last_calls, prepare};
pub use group::Group;
pub use neighbours::Neighbours;
pub use operations::Role;
pub use scan::Prefix;
pub use team::{Team, Turn};
