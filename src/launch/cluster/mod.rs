//! Jobs on several nodes.
//!
//! The launcher that the user starts is the *head*. It starts an *agent* on each node, which is the launcher of that node's
//! ranks. The two speak only over the agent's stdin and stdout. An agent whose channel closes or falls silent ends its ranks.

mod agent;
mod channel;
mod gather;
mod head;
mod profiles;
mod protocol;
mod remote;
mod starter;

pub use self::{agent::serve, protocol::AGENT};
