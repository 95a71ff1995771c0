//! One job under a launcher: it starts the ranks, judges how each ends, and stops the rest on a fault.
//!
//! A rank is *gone* when the process that was started for it has ended and no process holds its link. This file starts
//! the ranks and handles the job's events.

mod exits;
mod foreign;
mod nodes;
mod outcome;
mod programs;
mod signals;
pub mod state;
mod stopping;
mod unjoined;

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::dup3;

use self::state::{Cause, JobTimer, RunningJob, Startup};
use self::stopping::POLL;
use self::unjoined::FIRST_SEARCH;
use crate::job::procfs::pidfd;
use crate::launch::report::fault::spawn_failure;
use crate::launch::server::pmi::PmiClient;
use crate::launch::{
    Events, Failure, Fault, Frontend, OomKills, Process, READABLE, READABLE_ONCE, Source, SpawnHandshake,
    within,
};

/// Ranks started between two looks at the events.
const BATCH: usize = 64;

impl RunningJob {
    /// When it has work that no event will announce.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let timers = self.timers.iter().map(|timer| timer.1);
        timers.chain(self.start.as_ref().map(|_| now)).chain(self.table.connected.deadline()).min()
    }

    pub fn handle(&mut self, source: Source, index: usize, events: &Events, now: Instant) -> io::Result<()> {
        match source {
            Source::Process => self.check_exit(index, true, events)?,
            Source::Link => self.listen_to(index, events)?,
            Source::Connected => self.table.connected.read_end(index, now),
            Source::Attached => self.table.connected.drop_attached(index),
            Source::Parent if self.pending_spawn.as_mut().is_none_or(SpawnHandshake::listen) => {
                self.welcome()?
            }
            Source::Parent => {
                self.cancel();
                // A parent that has hung up would announce that again and again.
                self.end_spawn(false);
            }
            _ => unreachable!("{source:?} belongs to no one job"),
        }
        Ok(())
    }

    pub fn tick(&mut self, events: &Events, now: Instant) -> io::Result<()> {
        while let Some(due) = self.timers.iter().position(|timer| timer.1 <= now) {
            match self.timers.swap_remove(due).0 {
                JobTimer::Poll => self.poll(events)?,
                JobTimer::Unjoined => self.look_for_unjoined(),
                JobTimer::StopUnlessFinalized
                    if !self.table.entries.iter().any(|entry| entry.is_inside()) => {}
                JobTimer::Stop | JobTimer::StopUnlessFinalized => self.stop(),
                JobTimer::Unlinked => {
                    if let Some(rank) = (0..self.processes.started()).find(|&rank| self.is_unlinked(rank)) {
                        self.fail(Cause::Rank(rank, Fault::Unfinalized));
                    }
                }
            }
        }
        let entries = &self.table.entries;
        if let Some(other) = self.table.connected.lost(now, |rank| entries[rank].is_inside()) {
            self.fail(Cause::Connected(other));
        }
        Ok(())
    }

    pub fn start_some(&mut self, front: &mut Frontend) {
        let Some(mut start) = self.start.take() else { return };
        let first = self.processes.started();
        for rank in first..self.plan.size().min(first + BATCH) {
            if let Err(error) = self.start_rank(rank, &mut start, front) {
                let ((status, why), name) = (spawn_failure(error), &self.plan.image(rank).name);
                let message = format!("cannot start rank {} ({name}): {why}", self.plan.world(rank));
                return self.fail(Cause::Launcher(Failure::new(status, message)));
            }
        }
        // Counted while the first ranks load, so that it does not delay them.
        self.oom_kills.get_or_insert_with(|| OomKills::count("/".as_ref()));
        self.start = Some(start).filter(|_| self.processes.started() < self.plan.size());
    }

    /// A debugger gets the launcher's own stdio.
    fn start_rank(&mut self, rank: usize, start: &mut Startup, front: &mut Frontend) -> nix::Result<()> {
        let (plan, world, events) = (&self.plan, self.plan.world(rank), &front.events);
        let output = front.output.connect(self.number, world, plan.world_size(), events);
        let [stdout, stderr] = output.map_err(|cause| Errno::try_from(cause).unwrap_or(Errno::EIO))?;
        let (index, mut client, mut pmi) = (within(self.number, rank), None, None);
        if let Some(slot) = start.pmi.as_mut().filter(|_| plan.offers_pmi(rank)) {
            let (ours, theirs) = PmiClient::new()?;
            events.watch(&ours.socket, READABLE, Source::Link, index)?;
            dup3(theirs, slot, OFlag::O_CLOEXEC)?;
            (client, pmi) = (Some(ours), Some(slot.as_raw_fd()));
        }
        let (input, debugger) =
            (start.inputs.pop_if(|_| plan.settings.stdin.includes(world)), plan.debugger(rank));
        let own = (io::stdin(), io::stdout(), io::stderr());
        let pid = start.spawner.spawn(&Process {
            image: debugger.unwrap_or(plan.image(rank)),
            variables: &plan.own_variables(&self.table.address.ticket(world), rank, pmi),
            inherited: &Vec::from_iter(plan.image(rank).inherited.iter().flatten().copied().chain(pmi)),
            stdio: match debugger {
                Some(_) => [own.0.as_fd(), own.1.as_fd(), own.2.as_fd()],
                None => [input.as_ref().unwrap_or(&start.no_input), &stdout, &stderr].map(AsFd::as_fd),
            },
            cpus: plan.pinning(rank),
            group: self.processes.group,
            is_debugger: debugger.is_some(),
        })?;
        self.processes.add(pid, debugger.is_some());
        if client.is_some() {
            self.set(JobTimer::Unjoined, FIRST_SEARCH);
        }
        self.running += 1;
        let pidfd = start.pidfds.then(|| pidfd(pid).ok()).flatten();
        let pidfd = pidfd.filter(|pidfd| events.watch(pidfd, READABLE_ONCE, Source::Process, index).is_ok());
        if pidfd.is_none() {
            self.set(JobTimer::Poll, POLL);
        }
        self.pidfds.push(pidfd);
        self.pmi.clients.push(client);
        Ok(())
    }

    /// Looks at the processes that no pidfd watches.
    fn poll(&mut self, events: &Events) -> io::Result<()> {
        let began = Instant::now();
        for rank in 0..self.pidfds.len() {
            if self.pidfds[rank].is_none() {
                self.check_exit(rank, false, events)?;
            }
        }
        // Thousands of ranks take a while, and this is not to take much of a CPU from them.
        self.set(JobTimer::Poll, POLL.max(began.elapsed() * 20));
        Ok(())
    }

    fn check_exit(&mut self, rank: usize, announced: bool, events: &Events) -> io::Result<()> {
        self.pidfds[rank] = None;
        if self.processes.poll_exit(rank)? {
            self.listen_to(rank, events)?;
        } else if announced {
            // A debugger that has attached to it gets the status first.
            self.set(JobTimer::Poll, POLL);
        }
        Ok(())
    }
}
