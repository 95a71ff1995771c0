//! What the head and an agent say to each other.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::job::Secret;
use crate::job::tuning::Tuning;
use crate::launch::{Deadline, Failure, Job, LocatedFinding, LogPiece, NodeShare, ProbeCommand, Sample};
use crate::topo::Locality;

/// The argument that makes `rmpirun` an agent.
pub const AGENT: &str = "--rmpi-node-agent";

/// All that an agent needs, besides its [`NodeShare`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The secret and the seed.
    pub credentials: (Secret, u64),
    pub job: Job,
    pub tuning: Tuning,
    pub environment: Vec<(OsString, OsString)>,
    /// `None` if the caller's has been removed. Serde would refuse a path that is not in UTF-8.
    pub folder: Option<OsString>,
    /// Whether programs get the launcher's libraries.
    pub serves_libraries: bool,
    /// Whether the caller's stdout and stderr are one file.
    pub joined: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Setup(Box<Setup>, NodeShare),
    /// All nodes are ready: empty the output files, which nodes may share, and be ready again. With whether stdout and
    /// stderr go through the head from now on.
    Clear([bool; 2]),
    /// All nodes are ready: start the ranks.
    Go,
    /// A rank somewhere has joined the program of this turn, so all must.
    Expect(usize),
    /// All have. With the job's locality and its `MPI_UNIVERSE_SIZE`.
    Welcome(Box<Locality>, usize),
    /// A job fence is complete. With every rank's address, if it carries those.
    FenceDone(Vec<Vec<u8>>),
    /// Pass this on to the ranks.
    Signal(i32),
    /// The signal that was passed on ends the job, whatever the ranks make of it.
    End(i32, Deadline),
    /// Asks for [`ToHead::Sample`], and says whether that is to be detailed.
    Sample(bool),
    Probe(ProbeCommand),
    /// Asks whether this rank runs, which another cannot reach, as the message says. See [`ToHead::Confirmed`].
    Examine(u32, String),
    /// Asks for [`ToHead::Clock`], at this reading of the head's.
    Clock(u64),
    /// The job has failed elsewhere.
    Stop,
    /// Asks for the profile logs, and then [`ToHead::Outcome`].
    Finish,
}

#[derive(Serialize, Deserialize)]
pub enum ToHead {
    /// Its first message, unless it has an outcome already. With the secret as proof, the lines for
    /// `--report-bindings`, and whether the head has to write the files for stdout and stderr.
    Ready(Secret, String, [bool; 2]),
    /// One of its ranks has joined the program of this turn, and whether that runs on another MPI.
    FirstJoined(usize, bool),
    /// All have, and this is where they run.
    AllJoined(Box<Locality>),
    /// Its ranks have entered the next job fence, perhaps with their addresses.
    Fence(Vec<Vec<u8>>),
    /// Its ranks have ended their program, and so count as having entered its every fence.
    Gone,
    Sample(Sample),
    Finding(LocatedFinding),
    /// The first rank cannot reach the second, for this reason.
    Unreachable(u32, u32, String),
    /// The rank that was examined runs, so the message stands.
    Confirmed(u32, String),
    /// The signal that it was told to pass on does nothing to its ranks, or they have ended.
    SignalIgnored,
    /// One of its ranks has left on a signal without finalizing, and the job goes on.
    Left,
    /// It has stopped its ranks. Its outcome will say why.
    Stopped,
    /// Nothing runs there any more, and all output is on its way.
    Idle,
    /// The head's reading, and its own.
    Clock(u64, u64),
    Log(LogPiece),
    /// Its last message: its failure, and how many ranks it has stopped besides one at fault.
    Outcome(Option<Failure>, usize),
}
