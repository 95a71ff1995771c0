//! Which process holds a rank, when a rank's script runs several MPI programs.
//!
//! The first programs of all ranks form one job, their second programs the next, and so on. A program waits until
//! this node's ranks have all ended the one before. What an MPI program starts is a singleton. Most such
//! processes know that from [`HOLDER`](crate::job::control::ticket::HOLDER), and do not come here.

use std::io;
use std::time::Instant;

use nix::unistd::Pid;

use super::state::{Cause, RunningJob};
use crate::job::{JobAddress, JobInfo, JobMemory, MpiStage, RankTicket};
use crate::launch::{ALONE, Claimant, Events, Fault, READABLE_ONCE, RankEntry, Source, ancestors};
use crate::topo::Locality;

impl RunningJob {
    pub(super) fn arrive(&mut self, rank: usize, claimant: Claimant, events: &Events) -> io::Result<()> {
        let entry = &self.table.entries[rank];
        let is_taken = entry.is_linked() || self.script.waiting.contains_key(&rank);
        match claimant {
            _ if self.is_stopped() => {}
            Claimant::Rmpi(request) if self.is_late_successor(rank, request.peer.pid) => {
                request.refuse(true)?
            }
            claimant if entry.link.stage == MpiStage::Outside => self.assign(rank, claimant, events)?,
            Claimant::Rmpi(request) if self.is_holders_child(rank, request.peer.pid) => {
                request.refuse(true)?
            }
            // A job of one rank cannot split.
            Claimant::Rmpi(request) if is_taken && self.plan.world_size() == 1 => request.refuse(true)?,
            // It has read the job's size from its environment, and so cannot be made a singleton.
            Claimant::Foreign(pid) if self.is_holders_child(rank, pid) => {
                self.fail(Cause::Rank(rank, Fault::ForeignChild))
            }
            _ if is_taken => self.fail(Cause::Rank(rank, Fault::Overlap)),
            claimant => {
                if let Claimant::Rmpi(request) = &claimant {
                    // No caller has this number, so its death is not announced again and again.
                    events.watch(&request.peer.socket, READABLE_ONCE, Source::Caller, 0)?;
                }
                self.script.waiting.insert(rank, claimant);
            }
        }
        Ok(())
    }

    /// Whether the program that holds a rank has started this process, as opposed to the rank's script.
    fn is_holders_child(&self, rank: usize, pid: Pid) -> bool {
        let (holder, script) = (&self.table.entries[rank], self.processes.pid(rank));
        if holder.pid == Some(script) {
            // It may also have executed another program.
            return holder.is_linked() || self.gone[rank];
        }
        let origin = || ancestors(pid).find(|&ancestor| ancestor == script || Some(ancestor) == holder.pid);
        // Only rmpi marks its descendants. Under another MPI, an orphan's origin is unknown.
        holder.is_linked() && origin().map_or(self.table.is_foreign, |origin| origin != script)
    }

    /// Whether a rank's last holder has replaced itself with this program, while another rank's script has gone on to
    /// its next one.
    fn is_late_successor(&self, rank: usize, pid: Pid) -> bool {
        let mut holders = self.table.entries.iter().zip(&self.script.predecessors);
        self.script.predecessors.get(rank) == Some(&Some(pid))
            && holders.any(|(entry, before)| entry.pid.is_some() && entry.pid != *before)
    }

    /// Settles the programs that holders have replaced themselves with. They form the next job if all ranks of the
    /// node have one, and are singletons otherwise. False while that is open.
    fn settle_successors(&mut self) -> bool {
        let entries = &self.table.entries;
        let is_successor = |rank: usize, claimant: &Claimant| match claimant {
            Claimant::Rmpi(request) => Some(request.peer.pid) == entries[rank].pid,
            Claimant::Foreign(_) => false,
        };
        let count =
            self.script.waiting.iter().filter(|&(&rank, claimant)| is_successor(rank, claimant)).count();
        if count == 0 || count == entries.len() {
            return true;
        }
        if count == self.script.waiting.len() && !self.gone.contains(&true) {
            return false;
        }
        for (_, claimant) in
            self.script.waiting.extract_if(.., |&rank, claimant| is_successor(rank, claimant))
        {
            if let Claimant::Rmpi(request) = claimant {
                // Without an answer it fails, and says why.
                let _ = request.refuse(true);
            }
        }
        true
    }

    fn assign(&mut self, rank: usize, claimant: Claimant, events: &Events) -> io::Result<()> {
        match (self.table.admit(rank, claimant, events)?, self.script.absent) {
            (Some(fault), _) => self.fail(Cause::Rank(rank, fault)),
            (None, Some(absent)) => self.fail(Cause::Rank(absent, Fault::NeverJoined(self.script.turn))),
            (None, None) => self.welcome()?,
        }
        Ok(())
    }

    /// Lets the ranks go on, if they and their parents are all there, and the job has no other node.
    pub(super) fn welcome(&mut self) -> io::Result<()> {
        let waits =
            self.plan.share.is_some() || self.pending_spawn.as_ref().is_some_and(|spawn| !spawn.awaited);
        if !self.table.awaits_welcome() || waits {
            return Ok(());
        }
        let locality = self.table.locality(&self.plan);
        self.welcome_to(locality, self.plan.universe())
    }

    pub(super) fn welcome_to(&mut self, locality: Locality, universe: usize) -> io::Result<()> {
        self.repeat_signal();
        let (plan, JobAddress { seed, size, .. }) = (&self.plan, self.table.address);
        if self.table.is_foreign {
            let node_of = Vec::from_iter(locality.peers().map(|peer| locality.node(peer) as u32));
            self.pmi.welcome(seed, universe, &node_of);
        }
        let parents = self.pending_spawn.as_ref().map(|spawn| spawn.parents.clone());
        let (settings, tuning) = (plan.settings.clone(), plan.tuning.clone());
        let info = JobInfo { size, seed, universe, parents, settings, locality, tuning };
        self.table.welcome(plan, &info, self.processes.group)
    }

    /// Whether all this node's ranks have finalized their current program, and that has ended.
    pub fn has_ended_program(&self) -> bool {
        self.table.entries.iter().all(RankEntry::has_ended)
    }

    /// Whether it is time for [`begin_program`](Self::begin_program). It fails if a rank is gone instead.
    pub fn is_due_for_program(&mut self) -> bool {
        let is_wanted =
            |run: &Self| !run.script.waiting.is_empty() || run.script.expected > run.script.turn + 1;
        let is_ready = is_wanted(self) && !self.is_stopped() && self.has_ended_program();
        if !is_ready || !self.settle_successors() || !is_wanted(self) {
            return false;
        }
        let gone = self.gone.iter().position(|&gone| gone);
        gone.inspect(|&rank| self.fail(Cause::Rank(rank, Fault::NeverJoined(self.script.turn + 1)))).is_none()
    }

    /// Gives the next program a memory of its own, and admits the ranks that wait for that.
    pub fn begin_program(&mut self, events: &Events) -> io::Result<()> {
        self.script.predecessors = self.table.entries.iter().map(|entry| entry.pid).collect();
        self.table.renew(JobMemory::create(self.plan.world_size()).map_err(io::Error::other)?);
        (self.script.turn, self.script.awaited_since) = (self.script.turn + 1, Some(Instant::now()));
        let waiting = std::mem::take(&mut self.script.waiting);
        waiting.into_iter().try_for_each(|(rank, claimant)| self.arrive(rank, claimant, events))
    }

    /// The text for the user, if ranks have long waited in a program that others' scripts may never run. Only one
    /// node has them.
    pub fn stall_notice(&self, now: Instant) -> Option<String> {
        let (settings, since) = (&self.plan.settings, self.script.awaited_since?);
        let waits = !self.table.welcomed && !self.is_stopped() && now >= since + settings.stall_warning;
        let (seconds, program) = (settings.stall_warning.as_secs_f64(), self.script.turn + 1);
        (waits && settings.deadlock && self.plan.world(0) == 0).then(|| {
            let what = "ranks still wait for all others to start MPI program";
            format!("after {seconds} s, {what} {program} of their script; {ALONE}")
        })
    }

    /// The ticket of the rank that this process was started for, if it was.
    pub fn ticket_of(&self, pid: Pid) -> Option<RankTicket> {
        let rank = (0..self.processes.started()).find(|&rank| self.processes.pid(rank) == pid)?;
        Some(self.table.address.ticket(self.plan.world(rank)))
    }
}
