//! What launcher and ranks share: the job's memory, control messages, and joining.

pub mod bootstrap;
pub mod control;
pub mod fence;
mod membership;
pub mod memory;
pub mod placement;
mod stdio;
pub mod threads;
pub mod tuning;
pub mod wait_graph;

pub use control::ticket::RankTicket;
pub use membership::{Membership, UNFINALIZED, abort, abort_status, aborted, join, quit};
pub use membership::{has_launcher, is_linked, is_offered_a_rank};
pub use memory::control_block::{CALL_LOG_LEN, ControlBlock, LANES, RankStatus, TransferCounts};
pub use memory::layout::JobMemory;
pub use stdio::flush_output;
