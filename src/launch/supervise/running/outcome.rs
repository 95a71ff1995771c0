//! What is told of a job: to the monitor, and once it has ended to the user, its parents and connected jobs.

use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::state::{Cause, RunningJob};
use crate::base::calls;
use crate::job::control::packet;
use crate::job::memory::profile_log;
use crate::job::wait_graph::RankState;
use crate::job::{JobEnd, MpiStage, ProfileLog};
use crate::launch::report::fault::{ended_by, others_stopped};
use crate::launch::report::symbolizer::describe_backtrace;
use crate::launch::{
    Exit, FIRST, Failure, Fault, LogPiece, LogSource, MonitoredRank, OomKills, Recorder, signal_status,
    this_host,
};

impl RunningJob {
    pub fn monitored_ranks(&self) -> impl Iterator<Item = MonitoredRank<'_>> {
        self.table.entries.iter().enumerate().map(|(rank, entry)| MonitoredRank {
            id: (self.table.address.seed, self.plan.world(rank) as u32),
            job: self.number,
            pid: entry.pid.or_else(|| (rank < self.processes.started()).then(|| self.processes.pid(rank))),
            host: self.plan.share.as_ref().map(|share| &share.host[..]),
            state: match entry.link.stage {
                _ if self.gone[rank] => Some(RankState::Ended),
                MpiStage::Outside => Some(RankState::Starting),
                MpiStage::Inside => (!self.table.welcomed).then(|| RankState::In("MPI_Init".into())),
                MpiStage::Finalized => Some(RankState::Finalized),
            },
            memory: &self.table.memory,
        })
    }

    /// The profile logs of a program that is over, as far as its ranks on this node have made them.
    fn logs(&self) -> impl Iterator<Item = (LogSource, ProfileLog)> {
        let (job, over) = (self.recorded_as, self.ended_at.unwrap_or_else(profile_log::now));
        self.table.entries.iter().zip(self.plan.world_ranks()).filter_map(move |(entry, rank)| {
            let pid = entry.pid.map_or(rank as i32 + 1, Pid::as_raw);
            let log = ProfileLog::open(&self.table.memory, &self.plan.settings, rank)?;
            Some((LogSource { job, rank, pid, over }, log))
        })
    }

    pub fn record(&self, recorder: &mut Option<Recorder>) {
        recorder.iter_mut().for_each(|it| self.logs().for_each(|(source, log)| it.add(source, log, 0)));
    }

    pub fn log_pieces(&self) -> impl Iterator<Item = LogPiece> {
        self.logs().flat_map(|(source, log)| {
            log.pieces(&self.table.memory).map(move |(at, bytes)| (source, at, bytes))
        })
    }

    /// Lets all know that its ranks are gone. Gives its failure, unless its parents get that as an error.
    pub fn conclude(&mut self, reader_left: bool) -> Option<Failure> {
        self.ended_at = Some(profile_log::now());
        self.table.memory.set_over();
        let has_started =
            self.table.news.ready == self.plan.size() && self.pending_spawn.is_none() || self.number == FIRST;
        let is_missed =
            has_started && self.table.entries.iter().any(|entry| entry.link.stage != MpiStage::Finalized);
        self.table.connected.end(&match is_missed {
            true => JobEnd::Failed(packet::shortened(&self.plan.image(0).name).into()),
            false => JobEnd::Harmless,
        });
        self.end_spawn(reader_left);
        self.failure(reader_left).filter(|_| has_started)
    }

    /// Tells parents that still wait why the job will not run.
    pub(super) fn end_spawn(&mut self, reader_left: bool) {
        if let Some(spawn) = self.pending_spawn.take() {
            let why = self.failure(reader_left).map_or(String::new(), |failure| failure.message);
            spawn.requester.refuse(&why);
        }
    }

    /// Why it has failed, if it has. With `reader_left`, nobody reads the launcher's output any more.
    pub fn failure(&self, reader_left: bool) -> Option<Failure> {
        let (job, of_job) = match self.number {
            FIRST => ("the job".into(), String::new()),
            number => (format!("spawned job {number}"), format!(" of spawned job {number}")),
        };
        let signal = self.ending_signal().map(Cause::Signal);
        Some(match signal.as_ref().or(self.cause.as_ref())? {
            Cause::Cancelled | Cause::Rank(_, Fault::Quit) => return None,
            Cause::Launcher(failure) => failure.clone(),
            Cause::Signal(signal) => ended_by(*signal, &job),
            Cause::Connected(other) => Failure::new(1, format!("stopped {job}: it is connected to {other}")),
            // As in `rmpirun ./app | head`, about which a shell says nothing either.
            Cause::Rank(_, fault) if reader_left && fault.status() == signal_status(libc::SIGPIPE) => {
                Failure::new(fault.status(), "")
            }
            &Cause::Rank(rank, ref fault) => {
                let name = &self.plan.image(rank).name;
                let pid = self.table.entries[rank].pid.unwrap_or_else(|| self.processes.pid(rank));
                // In a job on several nodes the head counts the others, and every report names the node.
                let node = self.plan.share.as_ref().map(|share| share.host.clone());
                let others = others_stopped(if node.is_some() { 0 } else { self.stopped.unwrap_or(0) });
                let (world, memory) = (self.plan.world(rank), &self.table.memory);
                let call = calls::name(memory.status(world).call.load(Relaxed));
                let (host, what, stack) = match self.fatal_signal(rank, fault) {
                    None => (node, fault.describe(call), String::new()),
                    Some(signal) => {
                        let kills = self.oom_kills.as_ref().filter(|_| signal == libc::SIGKILL);
                        let core = if self.processes.dumped.contains(&rank) { " (core dumped)" } else { "" };
                        let why = kills.and_then(OomKills::explanation).unwrap_or(core.into());
                        let what = Fault::Ended(Exit::Signal(signal)).describe(call) + &why;
                        (node.or(Some(this_host())), what, describe_backtrace(&memory.backtrace(world)))
                    }
                };
                let on = host.map_or(String::new(), |host| format!(" on {host}"));
                let message = format!("rank {world}{of_job} ({name}, pid {pid}{on}) {what}{others}{stack}");
                Failure { status: fault.status(), message, rank: Some(world) }
            }
        })
    }

    /// The launcher's signal, if what has ended the job only follows from it.
    pub fn ending_signal(&self) -> Option<Signal> {
        let signal = self.signal?.signal;
        let follows = match self.cause.as_ref()? {
            Cause::Signal(signal) => return Some(*signal),
            Cause::Rank(_, fault @ Fault::Ended(_)) => fault.status() == signal_status(signal as i32),
            Cause::Rank(rank, fault @ (Fault::Unfinalized | Fault::NeverJoined(_))) => {
                self.fatal_signal(*rank, fault).is_none()
            }
            Cause::Connected(_) => true,
            Cause::Rank(..) | Cause::Launcher(_) | Cause::Cancelled => false,
        };
        (follows && self.interrupted).then_some(signal)
    }

    /// The signal that a rank died of. Behind a wrapper, only the rank's own note or the kernel's count shows that.
    fn fatal_signal(&self, rank: usize, fault: &Fault) -> Option<i32> {
        let is_killed = |code| {
            code == signal_status(libc::SIGKILL)
                && self.oom_kills.as_ref().is_some_and(|kills| kills.explanation().is_some())
        };
        match *fault {
            Fault::Ended(Exit::Signal(signal)) => Some(signal),
            Fault::Ended(Exit::Code(code)) if is_killed(code) => Some(libc::SIGKILL),
            Fault::Ended(_) | Fault::Unfinalized => self.crash_signal(rank),
            _ => None,
        }
    }
}
