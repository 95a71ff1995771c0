//! Jobs on several nodes.
//!
//! The launcher that the user starts is the [`head`]. It starts an [`agent`] on each node, which is the launcher
//! of that node's ranks. The two speak only over the agent's stdin and stdout: [`channel`] says how, and
//! [`talk`] what. An agent whose channel closes or falls silent ends its ranks.

mod agent;
mod channel;
mod gather;
mod head;
mod profiles;
mod protocol;
mod remote;
pub mod remote_shell;
pub mod starter;
mod uplink;

pub use agent::{AGENT, serve};
pub use head::lead;
