//! What launcher and ranks share: the job's memory, control messages, and joining.

pub mod adoption;
pub mod ancestry;
pub mod assembly;
pub mod balance;
pub mod commit;
pub mod crash;
pub mod finding;
pub mod forking;
pub mod interrupts;
mod join;
pub mod journal;
mod layout;
pub mod lifeline;
pub mod logbook;
pub mod names;
pub mod placing;
pub mod pmi;
mod process;
pub mod socket;
pub mod standing;
mod station;
pub mod threads;
pub mod ticket;
pub mod tuning;
pub mod visit;
pub mod wire;
pub mod witness;

pub use join::{Membership, UNFINALIZED, abort, abort_status, aborted, join, quit};
pub use join::{has_launcher, is_linked, is_offered_a_rank, launcher_pid};
pub use layout::JobMemory;
pub use process::flush_output;
pub use station::{JOURNAL_LEN, LANES, Station, Status, Traffic};
pub use ticket::Ticket;
