//! What the launcher and its ranks share, and a rank's place in its job.
//!
//! | | |
//! |---|---|
//! | [`memory`] | the job's shared memory, and the state that ranks publish there |
//! | [`control`] | the sockets and messages between a rank and its launcher |
//! | [`bootstrap`] | the ways of joining and ending a job |
//! | `membership`, [`fence`] | a rank that has joined, and its address exchange with other nodes |
//! | [`wait_graph`] | the wait-for graph of blocked ranks, and the deadlock report |
//! | [`placement`], [`tuning`] | settings for binding and for collectives |
//! | [`procfs`], `stdio`, [`threads`] | the process around a rank |

pub mod bootstrap;
pub mod control;
pub mod fence;
mod membership;
pub mod memory;
pub mod placement;
pub mod procfs;
mod stdio;
pub mod threads;
pub mod tuning;
pub mod wait_graph;

pub use bootstrap::{abort, is_offered_a_rank, quit};
pub use control::link::{has_launcher, is_linked};
pub use control::ticket::RankTicket;
pub use membership::{Membership, join};
pub use memory::control_block::{CALL_LOG_LEN, ControlBlock, LANES, TransferCounts};
pub use memory::layout::JobMemory;
pub use stdio::flush_output;
