//! How data passes between the members of a team: in `rounds` of posts within a subgroup, on a `board` or else by the
//! `fallback`, and by plain messages between the nodes' `leaders`.

pub mod board;
mod fallback;
pub mod header;
pub mod leaders;
pub mod messenger;
pub mod reduction_tree;
pub mod rounds;
