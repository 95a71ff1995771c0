//! One job under a launcher: it starts the ranks, judges how each ends, and stops the rest on a fault.
//!
//! A rank is *gone* when the process that was started for it has ended and no process holds its link.
//! The first fault is the one reported.

mod dumps;
mod foreign;
mod nodes;
mod outcome;
mod programs;
mod signals;
mod unjoined;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use self::dumps::Dumps;
use self::programs::Arrival;
use crate::base::settings::GRACE;
use crate::job::control::request::LauncherReply;
use crate::launch::Failure;
use crate::launch::events::{Events, READABLE, READABLE_ONCE, Source, within};
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::process::group::{Exit, ProcessGroup};
use crate::launch::process::oom::OomKills;
use crate::launch::process::procfs;
use crate::launch::process::signals::Received;
use crate::launch::process::start::Start;
use crate::launch::report::fault::{Fault, spawn_failure};
use crate::launch::server::pmi::{KvsServer, PmiClient};
use crate::launch::server::process_table::{MpiStage, ProcessTable};
use crate::launch::server::spawned::PendingSpawn;
use crate::launch::stdio::output::Output;
use crate::topo::Locality;

/// Ranks started between two looks at the events.
const BATCH: usize = 64;
/// How often processes are looked at where there is no pidfd.
const POLL: Duration = Duration::from_millis(10);
/// How long a wrapper has to pass on its rank's last output and status.
const WRAPPER_TIME: Duration = Duration::from_millis(500);
/// How long the others have to finalize when a rank has done so and then exited with an error.
const FINALIZE_TIME: Duration = Duration::from_secs(1);

/// Why a job fails.
pub enum Cause {
    Rank(usize, Fault),
    Signal(Signal),
    Launcher(Failure),
    /// It is connected to a job that has failed, for which these are the words.
    Partner(String),
    /// Nobody wants it any more, for a reason that is told elsewhere.
    Dismissed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    Poll,
    Strays,
    Stop,
    StopUnlessFinalized,
    /// Fails the job if a rank has left MPI unfinalized, and its wrapper has still not ended.
    Unlinked,
}

pub struct RunningJob {
    number: usize,
    pub plan: JobPlan,
    pub processes: ProcessGroup,
    pub table: ProcessTable,
    pub pending_spawn: Option<PendingSpawn>,
    start: Option<Start>,
    /// Whether its one rank started the launcher, and so is not in the family.
    is_singleton: bool,
    pidfds: Vec<Option<OwnedFd>>,
    gone: Vec<bool>,
    /// For each rank, the process that held it in the program before.
    predecessors: Vec<Option<Pid>>,
    /// Ranks that have started and are not gone.
    running: usize,
    /// The first rank that went without having joined.
    absent: Option<usize>,
    /// How many MPI programs each rank has run before the current one.
    pub turn: usize,
    /// How many programs a rank of another node has joined.
    expected: usize,
    /// The ranks whose next program waits until all have ended the current one.
    waiting: BTreeMap<usize, Arrival>,
    /// The number that the current program has in a profile.
    pub recorded_as: usize,
    /// Each rank's socket for PMI, while it has one.
    clients: Vec<Option<PmiClient>>,
    store: KvsServer,
    has_run_foreign: bool,
    /// When a rank was first found waiting for the current program, unless that is the first.
    awaited_since: Option<Instant>,
    stray_pause: Duration,
    cause: Option<Cause>,
    /// The last signal that asked for its end.
    signal: Option<Received>,
    /// The [`turn`](Self::turn) in which that came.
    signalled_turn: usize,
    /// Whether it has a deadline because of a signal.
    interrupted: bool,
    /// Once the job has been stopped: how many ranks that ended, besides the one at fault.
    stopped: Option<usize>,
    /// When it was concluded, on the clock of the logbooks.
    pub ended_at: Option<u64>,
    dumps: Dumps,
    oom_kills: Option<OomKills>,
    timers: Vec<(Timer, Instant)>,
}

impl RunningJob {
    /// A job whose ranks are to be started, or without `start`, an adopted one.
    pub fn new(number: usize, plan: JobPlan, roster: ProcessTable, start: Option<Start>) -> io::Result<Self> {
        let (size, adopted) = (plan.size(), start.is_none());
        Ok(Self {
            number,
            plan,
            processes: ProcessGroup::new()?,
            table: roster,
            pending_spawn: None,
            start,
            is_singleton: adopted,
            pidfds: Vec::with_capacity(size),
            gone: vec![false; size],
            predecessors: Vec::new(),
            running: adopted.into(),
            absent: None,
            turn: 0,
            expected: 0,
            waiting: BTreeMap::new(),
            recorded_as: number,
            clients: Vec::new(),
            store: KvsServer::default(),
            has_run_foreign: false,
            awaited_since: None,
            stray_pause: unjoined::FIRST_LOOK,
            cause: None,
            signal: None,
            signalled_turn: 0,
            interrupted: false,
            stopped: None,
            ended_at: None,
            dumps: Dumps::default(),
            oom_kills: None,
            timers: Vec::new(),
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

    /// When it has work that no event will announce.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let timers = self.timers.iter().map(|timer| timer.1);
        timers.chain(self.start.as_ref().map(|_| now)).chain(self.table.connected.deadline()).min()
    }

    /// Handles one of its own events.
    pub fn handle(&mut self, source: Source, index: usize, events: &Events, now: Instant) -> io::Result<()> {
        match source {
            Source::Process => self.look_at(index, true, events)?,
            Source::Link => self.listen_to(index, events)?,
            Source::Partner => self.table.connected.hear(index, now),
            Source::Watcher => self.table.connected.drop_watcher(index),
            Source::Parent if self.pending_spawn.as_mut().is_none_or(PendingSpawn::listen) => {
                self.welcome()?
            }
            Source::Parent => {
                self.dismiss();
                // A parent that has hung up would announce that again and again.
                self.end_birth(false);
            }
            _ => unreachable!("{source:?} belongs to no one job"),
        }
        Ok(())
    }

    /// Does what is due.
    pub fn tick(&mut self, events: &Events, now: Instant) -> io::Result<()> {
        while let Some(due) = self.timers.iter().position(|timer| timer.1 <= now) {
            match self.timers.swap_remove(due).0 {
                Timer::Poll => self.poll(events)?,
                Timer::Strays => self.look_for_strays(),
                Timer::StopUnlessFinalized
                    if !self.table.entries.iter().any(|member| member.stage == MpiStage::Inside) => {}
                Timer::Stop | Timer::StopUnlessFinalized => self.stop(),
                Timer::Unlinked => {
                    if let Some(rank) = (0..self.processes.started()).find(|&rank| self.is_unlinked(rank)) {
                        self.fail(Cause::Rank(rank, Fault::Unfinalized));
                    }
                }
            }
        }
        let members = &self.table.entries;
        if let Some(partner) = self.table.connected.lost(now, |rank| members[rank].stage == MpiStage::Inside)
        {
            self.fail(Cause::Partner(partner));
        }
        Ok(())
    }

    /// Sets a timer, unless it is set to go off sooner.
    fn set(&mut self, timer: Timer, after: Duration) {
        let when = Instant::now() + after;
        match self.timers.iter_mut().find(|set| set.0 == timer) {
            Some(set) => set.1 = set.1.min(when),
            None => self.timers.push((timer, when)),
        }
    }

    pub fn start_some(&mut self, output: &mut Output, events: &Events) {
        let Some(mut start) = self.start.take() else { return };
        let first = self.processes.started();
        for rank in first..self.plan.size().min(first + BATCH) {
            if let Err(error) = self.start_rank(rank, &mut start, output, events) {
                let ((status, why), name) = (spawn_failure(error), &self.plan.image(rank).name);
                let rank = self.plan.world(rank);
                return self.fail(Cause::Launcher(Failure::new(
                    status,
                    format!("cannot start rank {rank} ({name}): {why}"),
                )));
            }
        }
        // Counted while the first ranks load, so that it does not delay them.
        self.oom_kills.get_or_insert_with(|| OomKills::count("/".as_ref()));
        self.start = Some(start).filter(|_| self.processes.started() < self.plan.size());
    }

    fn start_rank(
        &mut self,
        rank: usize,
        start: &mut Start,
        output: &mut Output,
        events: &Events,
    ) -> nix::Result<()> {
        let world = self.plan.world(rank);
        let output = output.connect(self.number, world, self.plan.world_size(), events);
        let output = output.map_err(|cause| Errno::try_from(cause).unwrap_or(Errno::EIO))?;
        let index = within(self.number, rank);
        let (client, pmi) = self.plan.offers_pmi(rank).then(PmiClient::new).transpose()?.unzip();
        if let Some(client) = &client {
            events.watch(&client.socket, READABLE, Source::Link, index)?;
            self.set(Timer::Strays, unjoined::FIRST_LOOK);
        }
        let pid = start.rank(
            &self.plan,
            rank,
            &self.table.address.ticket(world as u32),
            &output,
            pmi,
            self.processes.group(),
        )?;
        self.processes.add(pid, self.plan.debugger(rank).is_some());
        self.running += 1;
        let pidfd = start.pidfds.then(|| procfs::pidfd(pid).ok()).flatten();
        let pidfd = pidfd.filter(|pidfd| events.watch(pidfd, READABLE_ONCE, Source::Process, index).is_ok());
        if pidfd.is_none() {
            self.set(Timer::Poll, POLL);
        }
        self.pidfds.push(pidfd);
        self.clients.push(client);
        Ok(())
    }

    /// Looks at the processes that no pidfd watches.
    fn poll(&mut self, events: &Events) -> io::Result<()> {
        let began = Instant::now();
        for rank in 0..self.pidfds.len() {
            if self.pidfds[rank].is_none() {
                self.look_at(rank, false, events)?;
            }
        }
        // Thousands of ranks take a while, and this is not to take much of a CPU from them.
        self.set(Timer::Poll, POLL.max(began.elapsed() * 20));
        Ok(())
    }

    fn look_at(&mut self, rank: usize, announced: bool, events: &Events) -> io::Result<()> {
        self.pidfds[rank] = None;
        if self.processes.poll_exit(rank)? {
            self.listen_to(rank, events)?;
        } else if announced {
            // A debugger that has attached to it gets the status first.
            self.set(Timer::Poll, POLL);
        }
        Ok(())
    }

    /// Lets the ranks go on, if they and their parents are all there, and the job has no other node.
    fn welcome(&mut self) -> io::Result<()> {
        let waits =
            self.plan.share.is_some() || self.pending_spawn.as_ref().is_some_and(|birth| !birth.awaited);
        if !self.table.awaits_welcome() || waits {
            return Ok(());
        }
        let locality = self.table.locality(&self.plan);
        self.welcome_to(locality, self.plan.universe())
    }

    fn welcome_to(&mut self, locality: Locality, universe: usize) -> io::Result<()> {
        self.repeat_signal();
        if self.table.is_foreign {
            self.welcome_foreign(&locality, universe);
        }
        let parents = self.pending_spawn.as_ref().map(|birth| &birth.parents);
        self.table.welcome(&self.plan, locality, universe, self.processes.group(), parents)
    }

    /// Reads what a rank has sent, and then judges it by that and by how its process ended.
    fn listen_to(&mut self, rank: usize, events: &Events) -> io::Result<()> {
        let abort = self.table.listen(rank, events)?.or(self.serve_pmi(rank, events)?);
        if self.table.ready == self.plan.size()
            && let Some(birth) = self.pending_spawn.take_if(|_| self.stopped.is_none())
        {
            birth.requester.answer(&LauncherReply::Done);
        }
        let wrapped = !self.is_singleton && self.table.entries[rank].pid != Some(self.processes.pid(rank));
        if let Some(abort) = abort {
            self.fail_within(Cause::Rank(rank, abort), if wrapped { WRAPPER_TIME } else { Duration::ZERO });
        }
        if self.is_singleton {
            self.judge_adopted();
            return Ok(());
        }
        let Some(exit) = self.processes.exit(rank) else {
            // A better account comes with the status, unless a wrapper goes on to other things.
            match (self.is_unlinked(rank), self.pending_signal()) {
                (true, None) => self.fail_within(Cause::Rank(rank, Fault::Unfinalized), WRAPPER_TIME),
                (true, Some(_)) => self.set(Timer::Unlinked, GRACE),
                (false, _) => {}
            }
            return Ok(());
        };
        if !wrapped {
            self.table.cut(rank);
        }
        self.judge(rank, exit);
        Ok(())
    }

    /// Whether a rank's link has closed inside MPI, and its status has yet to come. A wrapper that was spared a signal
    /// is about to end of it.
    fn is_unlinked(&self, rank: usize) -> bool {
        let member = &self.table.entries[rank];
        member.stage == MpiStage::Inside
            && !member.is_linked()
            && self.processes.exit(rank).is_none()
            && !self.is_spared(rank)
    }

    /// Whether every rank has to join. A job need not use MPI at all, unless parents wait for it.
    fn awaits_all(&self) -> bool {
        self.table.claimed > 0 || self.expected > self.turn || self.pending_spawn.is_some()
    }

    /// Its status goes to its own parent, which also tells of a death by a signal.
    fn judge_adopted(&mut self) {
        let member = &self.table.entries[0];
        match (member.is_linked(), member.exiting, member.stage) {
            (false, ..) => self.dismiss(),
            (_, true, MpiStage::Finalized) => self.running = 0,
            (_, true, _) => self.fail(Cause::Rank(0, Fault::Unfinalized)),
            _ => {}
        }
    }

    fn judge(&mut self, rank: usize, exit: Exit) {
        let member = &self.table.entries[rank];
        let (stage, linked) = (member.stage, member.is_linked());
        if !linked && !std::mem::replace(&mut self.gone[rank], true) {
            self.running -= 1;
        }
        let (answered, awaits_all) = (self.answered_signal(rank, exit), self.awaits_all());
        if stage == MpiStage::Outside && !awaits_all && (exit == Exit::Code(0) || answered.is_some()) {
            self.absent = self.absent.or(Some(rank));
        }
        if let Some(signal) = answered {
            self.blame(Cause::Signal(signal));
        }
        match (&mut self.cause, stage, exit) {
            (Some(Cause::Rank(culprit, fault)), ..) if *culprit == rank => {
                let killed_here = self.stopped.is_some() && exit == Exit::Signal(libc::SIGKILL);
                if matches!(fault, Fault::Unfinalized) && exit != Exit::Code(0) && !killed_here {
                    *fault = Fault::Ended(exit);
                }
                let may_finish = stage == MpiStage::Finalized && matches!(fault, Fault::Ended(Exit::Code(_)));
                if !may_finish && !self.interrupted {
                    self.stop();
                }
            }
            _ if answered.is_some() => {}
            // Either it has ended well, or its wrapper has left it running in the background.
            (_, _, Exit::Code(0)) if linked || stage == MpiStage::Finalized => {}
            (_, MpiStage::Outside, Exit::Code(0)) if !awaits_all => {}
            (_, MpiStage::Outside, Exit::Code(0)) => {
                self.fail(Cause::Rank(rank, Fault::NeverJoined(self.turn)))
            }
            (_, _, Exit::Code(0)) => self.fail(Cause::Rank(rank, Fault::Unfinalized)),
            // Nobody needs it any more, and the others may still be writing their results.
            (cause, MpiStage::Finalized, Exit::Code(_)) => {
                cause.get_or_insert(Cause::Rank(rank, Fault::Ended(exit)));
                if !self.interrupted {
                    self.set(Timer::StopUnlessFinalized, FINALIZE_TIME);
                }
            }
            (cause, ..) => {
                // Where only a closed link speaks against another rank, stopping it would hide how it ended.
                let is_guess = |cause: &mut Cause| matches!(*cause, Cause::Rank(other, Fault::Unfinalized) if self.processes.exit(other).is_none());
                cause.take_if(|cause| self.stopped.is_none() && is_guess(cause));
                self.fail(Cause::Rank(rank, Fault::Ended(exit)))
            }
        }
        if self.has_ended() && self.cause.is_none() && self.turn == 0 && !awaits_all {
            self.check_unjoined();
        }
        // An agent that stops its ranks ends the job on all nodes, where others may still act on the signal.
        if self.has_ended() && (self.interrupted || answered.is_some() && self.plan.share.is_none()) {
            self.stop();
        }
    }

    pub fn fail(&mut self, cause: Cause) {
        self.fail_within(cause, Duration::ZERO);
    }

    /// Notes a cause if it is the first, for a stop that follows.
    pub fn blame(&mut self, cause: Cause) {
        self.cause.get_or_insert(cause);
    }

    /// Stops it without a word.
    pub fn dismiss(&mut self) {
        self.fail(Cause::Dismissed);
    }

    /// Notes a cause if it is the first, and stops the job. After a signal the ranks keep their time of grace.
    fn fail_within(&mut self, cause: Cause, time: Duration) {
        self.cause.get_or_insert(cause);
        match self.interrupted {
            true => {}
            false if self.pending_signal().is_some() => self.stop_after(self.plan.settings.time_to_end()),
            false if time.is_zero() => self.stop(),
            false => self.set(Timer::Stop, time),
        }
    }

    /// Kills whatever still runs. An adopted rank dies with the launcher.
    fn stop(&mut self) {
        if self.stopped.is_some() {
            return;
        }
        self.start = None;
        if self.must_wait_for_dumps() {
            return self.set(Timer::Stop, POLL);
        }
        let culprit = match self.cause {
            Some(Cause::Rank(rank, _)) => Some(rank),
            _ => None,
        };
        let started = 0..self.processes.started();
        self.stopped =
            Some(started.clone().filter(|&rank| !self.gone[rank] && Some(rank) != culprit).count());
        self.processes.kill();
        for rank in started {
            self.table.cut(rank);
            if self.processes.exit(rank).is_some() && !std::mem::replace(&mut self.gone[rank], true) {
                self.running -= 1;
            }
        }
        if self.is_singleton {
            self.running = 0;
        }
    }
}
