//! Which process holds a rank, when a rank's script runs several MPI programs.
//!
//! The first programs of all ranks form one job, their second programs the next, and so on. A program waits until
//! this node's ranks have all ended the one before. What an MPI program starts is a job of one. Most such
//! processes know that from [`HOLDER`](crate::job::control::ticket::HOLDER), and do not come here.

use std::io;
use std::time::Instant;

use nix::unistd::Pid;

use super::{Cause, RunningJob};
use crate::job::{JobMemory, RankTicket};
use crate::launch::events::{Events, READABLE_ONCE, Source};
use crate::launch::process::procfs::lineage;
use crate::launch::report::fault::{ALONE, Fault};
use crate::launch::server::listener::JoinRequest;
use crate::launch::server::process_table::{self, MpiStage, RankEntry};

/// A program that has come to its `MPI_Init`.
pub enum Arrival {
    Rmpi(JoinRequest),
    /// It has come through PMI.
    Foreign(Pid),
}

impl RunningJob {
    pub fn admit(&mut self, claim: JoinRequest, events: &Events) -> io::Result<()> {
        let Some(rank) = self.plan.local(claim.rank).filter(|&rank| rank < self.processes.started()) else {
            return Ok(());
        };
        if self.table.entries[rank].stage != MpiStage::Outside {
            // The holder may have ended, and the news of that may be still to come.
            self.processes.poll_exit(rank)?;
            self.listen_to(rank, events)?;
        }
        self.arrive(rank, Arrival::Rmpi(JoinRequest { rank, ..claim }), events)
    }

    pub(super) fn arrive(&mut self, rank: usize, arrival: Arrival, events: &Events) -> io::Result<()> {
        let member = &self.table.entries[rank];
        let is_taken = member.is_linked() || self.waiting.contains_key(&rank);
        match arrival {
            _ if self.is_stopped() => {}
            Arrival::Rmpi(claim) if self.is_late_successor(rank, claim.link.pid) => {
                process_table::turn_away(&claim)?
            }
            arrival if member.stage == MpiStage::Outside => self.seat(rank, arrival, events)?,
            Arrival::Rmpi(claim) if self.is_holders_child(rank, claim.link.pid) => {
                process_table::turn_away(&claim)?
            }
            // A job of one rank cannot split.
            Arrival::Rmpi(claim) if is_taken && self.plan.world_size() == 1 => {
                process_table::turn_away(&claim)?
            }
            // It has read the job's size from its environment, and so cannot be made a job of one.
            Arrival::Foreign(pid) if self.is_holders_child(rank, pid) => {
                self.fail(Cause::Rank(rank, Fault::ForeignChild))
            }
            _ if is_taken => self.fail(Cause::Rank(rank, Fault::Overlap)),
            arrival => {
                if let Arrival::Rmpi(claim) = &arrival {
                    // No caller has this number, so its death is not announced again and again.
                    events.watch(&claim.link.socket, READABLE_ONCE, Source::Caller, 0)?;
                }
                self.waiting.insert(rank, arrival);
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
        let origin = || lineage(pid).find(|&ancestor| ancestor == script || Some(ancestor) == holder.pid);
        // Only rmpi marks its descendants. Under another MPI, an orphan's origin is unknown.
        holder.is_linked() && origin().map_or(self.table.is_foreign, |origin| origin != script)
    }

    /// Whether a rank's last holder has replaced itself with this program, while another rank's script has gone on to
    /// its next one.
    fn is_late_successor(&self, rank: usize, pid: Pid) -> bool {
        let mut holders = self.table.entries.iter().zip(&self.predecessors);
        self.predecessors.get(rank) == Some(&Some(pid))
            && holders.any(|(member, before)| member.pid.is_some() && member.pid != *before)
    }

    /// Settles the programs that holders have replaced themselves with. They form the next job if all ranks of the
    /// node have one, and are jobs of one otherwise. False while that is open.
    fn settle_successors(&mut self) -> bool {
        let members = &self.table.entries;
        let is_successor = |rank: usize, arrival: &Arrival| matches!(arrival, Arrival::Rmpi(claim) if Some(claim.link.pid) == members[rank].pid);
        let count = self.waiting.iter().filter(|&(&rank, arrival)| is_successor(rank, arrival)).count();
        if count == 0 || count == members.len() {
            return true;
        }
        if count == self.waiting.len() && !self.gone.contains(&true) {
            return false;
        }
        for (_, arrival) in self.waiting.extract_if(.., |&rank, arrival| is_successor(rank, arrival)) {
            if let Arrival::Rmpi(claim) = arrival {
                // Without an answer it fails, and says why.
                let _ = process_table::turn_away(&claim);
            }
        }
        true
    }

    fn seat(&mut self, rank: usize, arrival: Arrival, events: &Events) -> io::Result<()> {
        let fault = match arrival {
            Arrival::Rmpi(claim) => self.table.admit(claim, events)?,
            Arrival::Foreign(pid) => self.table.admit_foreign(rank, pid, events)?,
        };
        match (fault, self.absent) {
            (Some(fault), _) => self.fail(Cause::Rank(rank, fault)),
            (None, Some(absent)) => self.fail(Cause::Rank(absent, Fault::NeverJoined(self.turn))),
            (None, None) => self.welcome()?,
        }
        Ok(())
    }

    /// Whether all this node's ranks have finalized their current program, and that has ended.
    pub fn has_ended_program(&self) -> bool {
        self.table.entries.iter().all(RankEntry::has_ended)
    }

    /// Whether it is time for [`begin_program`](Self::begin_program). It fails if a rank is gone instead.
    pub fn is_due_for_program(&mut self) -> bool {
        let is_wanted = |run: &Self| !run.waiting.is_empty() || run.expected > run.turn + 1;
        let is_ready = is_wanted(self) && !self.is_stopped() && self.has_ended_program();
        if !is_ready || !self.settle_successors() || !is_wanted(self) {
            return false;
        }
        let gone = self.gone.iter().position(|&gone| gone);
        gone.inspect(|&rank| self.fail(Cause::Rank(rank, Fault::NeverJoined(self.turn + 1)))).is_none()
    }

    /// Gives the next program a memory of its own, and admits the ranks that wait for that.
    pub fn begin_program(&mut self, events: &Events) -> io::Result<()> {
        self.predecessors = self.table.entries.iter().map(|member| member.pid).collect();
        self.table.renew(JobMemory::create(self.plan.world_size()).map_err(io::Error::other)?);
        (self.turn, self.awaited_since) = (self.turn + 1, Some(Instant::now()));
        std::mem::take(&mut self.waiting)
            .into_iter()
            .try_for_each(|(rank, arrival)| self.arrive(rank, arrival, events))
    }

    /// The words for the user, if ranks have long waited in a program that others' scripts may never run. Only one
    /// node has them.
    pub fn stall_notice(&self, now: Instant) -> Option<String> {
        let (settings, since) = (&self.plan.settings, self.awaited_since?);
        let waits = !self.table.welcomed && !self.is_stopped() && now >= since + settings.stall_warning;
        (waits && settings.deadlock && self.plan.world(0) == 0).then(|| {
            format!(
                "after {} s, ranks still wait for all others to start MPI program {} of their script; {ALONE}",
                settings.stall_warning.as_secs_f64(),
                self.turn + 1
            )
        })
    }

    /// The ticket of the rank that this process was started for, if it was.
    pub fn ticket_of(&self, pid: Pid) -> Option<RankTicket> {
        let rank = (0..self.processes.started()).find(|&rank| self.processes.pid(rank) == pid)?;
        Some(self.table.address.ticket(self.plan.world(rank) as u32))
    }
}
