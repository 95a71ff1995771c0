//! What the launcher and its ranks share, and a rank's place in its job.

pub mod bootstrap;
pub mod control;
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
pub use memory::control_block::{CALL_LOG_LEN, ControlBlock, LANES};
pub use memory::layout::JobMemory;
pub use stdio::{close_from, flush_output};

// What many parts of the launcher use.
pub use bootstrap::pmi::pmix::PmixClient;
pub use control::admission::{CallerIntent, JoinRequest, Listener, MpiStage, RankLink};
pub use control::codec::{Hello, HelloReply, Secret, VersionTag};
pub use control::finding::{Finding, FindingKind, InvolvedCall, MAX_FINDINGS};
pub use control::message::{JobInfo, Notice, RankInfo, UNFINALIZED, abort_status};
pub use control::packet::{Datagram, retry};
pub use control::request::{
    IntercommSide, JobAddress, JobEnd, LauncherReply, LauncherRequest, Requester, SpawnCommand, SpawnRequest,
};
pub use control::ticket::{CONTAINER_PREFIXES, HOLDER, RECOVERY_SOCKET};
pub use memory::layout::MAX_ADDRESS;
pub use memory::profile_log::{Flow, FlowKind, ProfileLog, ProfileWord, SIZE_CLASSES, TraceEvent};
