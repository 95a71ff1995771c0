//! The messages on a rank's link, after the [`Hello`](super::codec::Hello).

use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::request::{IntercommSide, JobAddress};
use crate::base::Settings;
use crate::job::tuning::Tuning;
use crate::topo::Locality;

/// Sent to each rank once all have said hello.
#[derive(Serialize, Deserialize)]
pub struct RankInfo {
    pub app: usize,
    /// The process group that dies with the server, if there is one.
    pub group: Option<i32>,
    /// Where the [`JobInfo`] lies in the job's memory.
    pub job_offset: u64,
    pub job_len: usize,
}

/// What all ranks are told alike. The server writes it once. See [`Membership`](crate::job::Membership).
#[derive(Serialize, Deserialize)]
pub struct JobInfo {
    pub size: usize,
    pub seed: u64,
    pub universe: usize,
    pub parents: Option<IntercommSide>,
    pub settings: Settings,
    pub locality: Locality,
    pub tuning: Tuning,
}

/// What a rank tells its server after it has joined.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The attached descriptor is to stay open while the server lives: closing it kills the rank.
    ParentDeathPipe,
    /// It has finalized, and may exit.
    Leave,
    /// It uses MPI again.
    Rejoin,
    /// It ends the job with this code, for this reason.
    Abort(i32, String),
    /// It was spawned, and has attached to its parents' jobs.
    Ready,
    /// It is connected to a job, whose end the attached socket will tell.
    Connected(JobAddress),
    /// It has disconnected from the job with this seed.
    Disconnected(u64),
    /// It is exiting, and waits for the server first.
    Exit,
    Finding(Finding),
    /// It ends the job, which has done its work.
    Quit,
    /// It has entered the next job fence, and says whether that is to carry the ranks' addresses.
    Fence(bool),
    /// It cannot reach this rank of another node, for this reason.
    Unreachable(u32, String),
}

/// The text for a rank that has ended inside MPI.
pub const UNFINALIZED: &str = "ended without calling MPI_Finalize, MPI_Session_finalize or shmem_finalize";

pub fn aborted(code: i32, why: &str) -> String {
    format!("aborted with code {code}{}{why}", if why.is_empty() { "" } else { ": " })
}

/// The exit status for an abort code. It has only eight bits, and 256 must not look like success.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}
