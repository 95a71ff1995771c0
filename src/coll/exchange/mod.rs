//! How data passes between the members of a team.
//!
//! - `rounds`: a subgroup's [`Exchange`](rounds::Exchange), on which its members post data for each other.
//! - `board`: posts in shared memory. `fallback`: posts as point-to-point messages.
//! - `leaders`: the messages between the leaders of a team's nodes.
//! - `messenger`: the point-to-point messages of one step.
//! - `header`: what each post says about its call. `mismatch`: the error when calls differ.

pub mod board;
mod fallback;
pub mod header;
pub mod leaders;
pub mod messenger;
pub mod mismatch;
pub mod rounds;
