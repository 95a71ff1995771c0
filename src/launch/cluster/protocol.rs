//! What the head and an agent say to each other.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::job::control::finding::Finding;
use crate::job::control::ticket::Secret;
use crate::job::tuning::Tuning;
use crate::launch::plan::job_plan::NodeShare;
use crate::launch::process::signals::Deadline;
use crate::launch::report::profile::LogSource;
use crate::launch::report::sample::{ProbeCommand, Sample};
use crate::launch::{Failure, Job};
use crate::topo::Locality;

/// All that an agent needs for its part of a job.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub secret: Secret,
    pub seed: u64,
    pub job: Job,
    pub share: NodeShare,
    pub tuning: Tuning,
    pub environment: Vec<(OsString, OsString)>,
    /// `None` if the caller's has been removed. Serde would refuse a path that is not in UTF-8.
    pub folder: Option<OsString>,
    /// Whether programs get the launcher's libraries.
    pub serves_libraries: bool,
    /// Whether the caller's stdout and stderr are one file.
    pub joined: bool,
}

/// From the head to an agent.
#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Setup(Box<Setup>),
    /// All nodes are ready: empty the output files, which nodes may share, and be ready again.
    /// From now on stdout and stderr go through the head if any node has asked for that.
    Clear {
        relayed: [bool; 2],
    },
    /// All nodes are ready: start the ranks.
    Go,
    /// A rank somewhere has joined the program of this turn, so all must.
    Expect(usize),
    Welcome {
        locality: Box<Locality>,
        universe: usize,
    },
    /// An assembly is complete. The first comes with every rank's card.
    Assembled(Vec<Vec<u8>>),
    /// Pass this on to the ranks.
    Signal(i32),
    /// The signal that was passed on ends the job, whatever the ranks make of it.
    End(i32, Deadline),
    /// Asks for [`ToHead::Sample`].
    Look {
        closely: bool,
    },
    Prompt(ProbeCommand),
    /// Asks for [`ToHead::Answerable`] about a rank, which another cannot reach for this reason.
    Examine {
        rank: u32,
        complaint: String,
    },
    /// Asks for [`ToHead::Clock`], at this reading of the head's.
    Clock(u64),
    /// The job has failed elsewhere.
    Stop,
    /// Asks for the logbooks, and then [`ToHead::Outcome`].
    Finish,
}

/// From an agent to the head.
#[derive(Serialize, Deserialize)]
pub enum ToHead {
    /// Its first words, unless it has an outcome already.
    Ready {
        proof: Secret,
        bindings: String,
        /// Whether the head has to write the files for stdout and stderr.
        needs_relay: [bool; 2],
    },
    /// One of its ranks has joined the program of this turn.
    Claimed {
        turn: usize,
        is_foreign: bool,
    },
    /// All have, and this is where they run.
    Seated(Box<Locality>),
    /// Its ranks have come to the next assembly: to the first with their cards.
    Came(Vec<Vec<u8>>),
    /// Its ranks have ended their program, and so count as having come to its every assembly.
    Gone,
    Sight(Sample),
    /// What `--check` has found in the job of this number, and the words for its places.
    Finding(usize, Finding, Vec<Option<String>>),
    Unreachable {
        rank: u32,
        peer: u32,
        why: String,
    },
    /// The rank that was examined runs, so the complaint stands.
    Answerable {
        rank: u32,
        complaint: String,
    },
    /// The signal that it was told to pass on does nothing to its ranks, or they have ended.
    Deaf,
    /// One of its ranks has left on a signal without finalizing, and the job goes on.
    Left,
    /// It has stopped its ranks. Its outcome will say why.
    Stopped,
    /// Nothing runs there any more, and all output is on its way.
    Idle,
    Clock {
        asked: u64,
        read: u64,
    },
    /// A piece of a rank's logbook, after its distance from the start.
    Logbook(LogSource, usize, Vec<u8>),
    /// Its last words: its failure, and how many ranks it has stopped besides one at fault.
    Outcome(Option<Failure>, usize),
}
