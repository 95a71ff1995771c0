//! A team: the processes that call collectives together, and the order in which those run.
//!
//! - `guard`: one operation's exclusive use of a team.
//! - `state`: the [`Team`](state::Team), the numbering of its operations, what diagnosis sees of them, and trimming.
//! - `call_log`: what a rank publishes about each call. `registry`: the list of teams.
//! - `reuse`: the paths of freed teams, for new ones.
//! - `traversal`: this rank's paths through the hierarchy, and an operation's way along one.

pub mod call_log;
pub mod guard;
mod registry;
mod reuse;
pub mod state;
pub mod traversal;
