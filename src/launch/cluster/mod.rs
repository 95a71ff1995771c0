//! Jobs on several nodes.
//!
//! The launcher that the user starts is the *head*. It starts an *agent* on each node, which is the launcher of that node's
//! ranks. The two speak only over the agent's stdin and stdout. An agent whose channel closes or falls silent ends its ranks.
//!
//! | | |
//! |---|---|
//! | `channel`, `protocol` | how the two speak, and what they say |
//! | `agent`, `uplink` | the agent, and its end of the channel |
//! | `head`, `remote` | the head, and its record of one node |
//! | `starter`, `remote_shell` | start an agent: directly, or through ssh or `srun` |
//! | `gather`, `profiles` | what the head collects from all nodes: for joining and fences, and for `--profile` |

mod agent;
mod channel;
mod gather;
mod head;
mod profiles;
mod protocol;
mod remote;
mod remote_shell;
mod starter;
mod uplink;

pub use agent::{AGENT, serve};
