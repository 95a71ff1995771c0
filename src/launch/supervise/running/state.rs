//! The state of one job, and its timers.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::launch::server::pmi::PmiServer;
use crate::launch::{
    Claimant, Failure, Fault, JobPlan, OomKills, ProcessGroup, ProcessTable, Received, SpawnHandshake,
    Spawner,
};

/// Why a job fails.
pub enum Cause {
    Rank(usize, Fault),
    Signal(Signal),
    Launcher(Failure),
    /// It is connected to a job that has failed, for which these are the words.
    Connected(String),
    /// Nobody wants it any more, for a reason that is told elsewhere.
    Cancelled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobTimer {
    Poll,
    Unjoined,
    Stop,
    StopUnlessFinalized,
    /// Fails the job if a rank has left MPI unfinalized, and its wrapper has still not ended.
    Unlinked,
}

#[derive(Default)]
pub struct Dumps {
    /// Once the job has been frozen, the ranks that may still be dumping.
    pub(super) writers: Option<Vec<usize>>,
    /// When one was first seen.
    pub(super) since: Option<Instant>,
    pub(super) told: bool,
    /// Whether the user has asked twice for the end.
    pub abandoned: bool,
}

/// How far the ranks have come in a script that runs several MPI programs.
#[derive(Default)]
pub struct Script {
    /// How many MPI programs each rank has run before the current one.
    pub turn: usize,
    /// How many programs a rank of another node has joined.
    pub(super) expected: usize,
    /// The ranks whose next program waits until all have ended the current one.
    pub(super) waiting: BTreeMap<usize, Claimant>,
    /// For each rank, the process that held it in the program before.
    pub(super) predecessors: Vec<Option<Pid>>,
    /// The first rank that went without having joined.
    pub(super) absent: Option<usize>,
    /// When a rank was first found waiting for the current program, unless that is the first.
    pub(super) awaited_since: Option<Instant>,
    /// The [`turn`](Self::turn) in which the last signal came.
    pub(super) signaled_turn: usize,
}

/// What a job needs only until its last rank has started.
pub struct Startup {
    pub spawner: Spawner,
    /// A stdin for each rank that `--stdin` names.
    pub inputs: Vec<OwnedFd>,
    pub no_input: OwnedFd,
    /// The descriptor through which each rank's socket for PMI passes, if any gets one.
    pub pmi: Option<OwnedFd>,
    /// Whether there is room for a pidfd for each rank.
    pub pidfds: bool,
}

pub struct RunningJob {
    pub number: usize,
    pub plan: JobPlan,
    pub processes: ProcessGroup,
    pub table: ProcessTable,
    pub pending_spawn: Option<SpawnHandshake>,
    pub(super) start: Option<Startup>,
    /// Whether its one rank started the launcher, and so is not its child.
    pub(super) is_singleton: bool,
    pub(super) pidfds: Vec<Option<OwnedFd>>,
    pub(super) gone: Vec<bool>,
    /// Ranks that have started and are not gone.
    pub(super) running: usize,
    pub script: Script,
    /// The number that the current program has in a profile.
    pub recorded_as: usize,
    pub(super) pmi: PmiServer,
    pub(super) unjoined_pause: Duration,
    pub cause: Option<Cause>,
    /// The last signal that asked for its end.
    pub(super) signal: Option<Received>,
    /// Whether it has a deadline because of a signal.
    pub interrupted: bool,
    /// Once the job has been stopped: how many ranks that ended, besides the one at fault.
    pub stopped: Option<usize>,
    /// When it was concluded, on the clock of the profile logs.
    pub ended_at: Option<u64>,
    pub(super) dumps: Dumps,
    pub(super) oom_kills: Option<OomKills>,
    pub(super) timers: Vec<(JobTimer, Instant)>,
}

impl RunningJob {
    /// A job whose ranks are to be started, or without `start`, a singleton.
    pub fn new(
        number: usize,
        plan: JobPlan,
        table: ProcessTable,
        start: Option<Startup>,
    ) -> io::Result<Self> {
        Ok(Self {
            number,
            processes: ProcessGroup::new()?,
            pending_spawn: None,
            is_singleton: start.is_none(),
            pidfds: Vec::with_capacity(plan.size()),
            gone: vec![false; plan.size()],
            running: start.is_none().into(),
            script: Script::default(),
            recorded_as: number,
            pmi: PmiServer::default(),
            unjoined_pause: Duration::ZERO,
            cause: None,
            signal: None,
            interrupted: false,
            stopped: None,
            ended_at: None,
            dumps: Dumps::default(),
            oom_kills: None,
            timers: Vec::new(),
            plan,
            table,
            start,
        })
    }

    /// Whether all its ranks are gone.
    pub fn has_ended(&self) -> bool {
        self.start.is_none() && self.running == 0
    }

    /// Whether it has been concluded.
    pub fn is_over(&self) -> bool {
        self.ended_at.is_some()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// Sets a timer, unless it is set to go off sooner.
    pub(super) fn set(&mut self, timer: JobTimer, after: Duration) {
        let when = Instant::now() + after;
        match self.timers.iter_mut().find(|set| set.0 == timer) {
            Some(set) => set.1 = set.1.min(when),
            None => self.timers.push((timer, when)),
        }
    }

    /// Whether every rank has to join. A job need not use MPI at all, unless parents wait for it.
    pub(super) fn awaits_all(&self) -> bool {
        self.table.joined > 0 || self.script.expected > self.script.turn || self.pending_spawn.is_some()
    }

    /// The signal that the ranks may still be acting on.
    pub(super) fn pending_signal(&self) -> Option<Signal> {
        self.signal.and_then(Received::pending)
    }

    pub(super) fn crash_signal(&self, rank: usize) -> Option<i32> {
        self.table.memory.crash_signal(self.plan.world(rank))
    }

    pub(super) fn note_gone(&mut self, rank: usize) {
        self.running -= usize::from(!std::mem::replace(&mut self.gone[rank], true));
    }
}
