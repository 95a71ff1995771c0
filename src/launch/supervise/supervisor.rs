//! The state of one node's launcher, and what signals and the monitor do to its jobs.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use nix::sys::signal::Signal;

use super::frontend::{Frontend, Launcher};
use crate::job::Listener;
use crate::job::control::{socket, ticket};
use crate::launch::server::names::NameServer;
use crate::launch::{
    Cause, Deadline, ENDING, FIRST, Failure, FileLimit, Loader, LocatedFinding, LogPiece, MonitoredRank,
    ProbeCommand, READABLE, RunningJob, SignalPolicy, Source,
};

pub struct Supervisor<'a> {
    /// By number. The first stays to the end, and a spawned one until it is over.
    pub(super) jobs: BTreeMap<usize, RunningJob>,
    pub front: Frontend,
    /// The last number that a job has got.
    pub(super) spawned: usize,
    pub(super) loader: Option<&'a Loader>,
    pub(super) limit: FileLimit,
    /// Names the listener's socket.
    pub(super) id: u64,
    pub(super) listener: Listener,
    /// Where processes that have lost their ticket ask for it.
    pub(super) recovery: Option<OwnedFd>,
    pub(super) names: NameServer,
    pub reports: Reports,
    /// When to stop waiting for output from processes that the ranks have left running.
    pub(super) final_read: Option<Instant>,
}

/// What a supervisor has told, or has yet to.
#[derive(Default)]
pub struct Reports {
    /// What an agent has yet to pass to the head: findings, and the profile logs of programs that have ended.
    pub findings: Vec<LocatedFinding>,
    pub logs: Vec<LogPiece>,
    /// Whether the user knows that a program has run on another MPI, and that ranks have long waited for one.
    pub(super) told: [bool; 2],
    /// The earliest failure of a spawned job, which has been told already.
    pub(super) failed: Option<(usize, u8)>,
}

impl<'a> Supervisor<'a> {
    /// It must be given its first job next.
    pub fn new(mut front: Frontend, loader: Option<&'a Loader>, signals: SignalPolicy) -> io::Result<Self> {
        let (id, limit) = (ticket::random().map_err(io::Error::other)?, FileLimit::current()?);
        let listener = Listener::new(socket::listen(&ticket::socket_name(id))?);
        front.events.watch(&listener.socket, READABLE, Source::Listener, 0)?;
        front.take_signals(signals)?;
        let (jobs, spawned, recovery, names, reports, final_read) = Default::default();
        Ok(Self { jobs, front, spawned, loader, limit, id, listener, recovery, names, reports, final_read })
    }

    pub fn first(&mut self) -> &mut RunningJob {
        self.jobs.get_mut(&FIRST).expect("the first job stays")
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &RunningJob> {
        self.jobs.values().filter(|job| !job.is_over())
    }

    /// Whether every job is over, and its output is out.
    pub fn is_idle(&self) -> bool {
        self.running().next().is_none() && self.front.output.is_done()
    }

    /// Whether the first job has other nodes. Then the head monitors the ranks, and tells what `--check` finds.
    pub(super) fn has_head(&self) -> bool {
        self.jobs[&FIRST].plan.share.is_some()
    }

    pub fn ranks(&self) -> Vec<MonitoredRank<'_>> {
        self.jobs.values().flat_map(RunningJob::monitored_ranks).collect()
    }

    /// Whether the signal would do nothing to any job.
    pub fn ignores(&self, signal: Signal) -> bool {
        self.running().all(|job| job.ignores(signal))
    }
}

impl Launcher for Supervisor<'_> {
    fn frontend(&mut self) -> &mut Frontend {
        &mut self.front
    }

    fn pass_on(&mut self, signal: Signal, now: Instant) {
        self.jobs.values_mut().for_each(|job| match signal {
            _ if ENDING.contains(&signal) => job.pass_on(signal, now),
            Signal::SIGTSTP | Signal::SIGCONT => job.processes.signal(signal),
            // These mean something to the program, and would only kill a wrapper around it.
            _ => job.signal_ranks(signal),
        })
    }

    fn is_futile(&mut self, signal: Signal) -> bool {
        // Only the head knows whether the ranks of all nodes ignore it.
        self.first().is_stopped() || !self.has_head() && self.ignores(signal)
    }

    fn set_deadline(&mut self, signal: Signal, deadline: Deadline) {
        self.jobs.values_mut().for_each(|job| job.end_by(signal, deadline));
    }

    fn blame(&mut self, failure: Failure) {
        self.first().blame(Cause::Launcher(failure));
    }

    fn fail(&mut self, failure: Failure) {
        self.first().fail(Cause::Launcher(failure));
    }

    fn probe(&mut self, command: ProbeCommand) {
        command.carry_out(&self.ranks());
    }

    fn has_debugger(&mut self) -> bool {
        let RunningJob { plan, processes, .. } = self.first();
        plan.settings.debug.is_some_and(|rank| rank < processes.started() && processes.exit(rank).is_none())
    }
}
