//! Which process holds a rank, when a rank's script runs several MPI programs.
//!
//! The first programs of all ranks form one job, their second programs the next, and so on. A program waits until
//! this node's ranks have all ended the one before. What a running MPI program starts is a job of one.

use std::io;
use std::time::Instant;

use nix::unistd::Pid;

use super::{Cause, Run};
use crate::job::{JobMemory, Ticket};
use crate::launch::door::Claim;
use crate::launch::events::{Events, READABLE_ONCE, Source};
use crate::launch::processes::lineage;
use crate::launch::roster::{self, Member, Stage};
use crate::launch::verdict::{ALONE, Fault};

/// A program that has come to its `MPI_Init`.
pub enum Arrival {
    Rmpi(Claim),
    /// It has come through PMI.
    Foreign(Pid),
}

impl Run {
    pub fn admit(&mut self, claim: Claim, events: &Events) -> io::Result<()> {
        let Some(rank) = self.plan.local(claim.rank).filter(|&rank| rank < self.family.started()) else {
            return Ok(());
        };
        if self.roster.members[rank].stage != Stage::Outside {
            // The holder may have ended, and the news of that may be still to come.
            self.family.look(rank)?;
            self.listen_to(rank, events)?;
        }
        self.arrive(rank, Arrival::Rmpi(Claim { rank, ..claim }), events)
    }

    pub(super) fn arrive(&mut self, rank: usize, arrival: Arrival, events: &Events) -> io::Result<()> {
        let member = &self.roster.members[rank];
        match arrival {
            _ if self.is_stopped() => {}
            arrival if member.stage == Stage::Outside => self.seat(rank, arrival, events)?,
            Arrival::Rmpi(claim) if self.is_holders_child(rank, claim.link.pid) => roster::turn_away(&claim)?,
            _ if member.is_linked() || self.waiting.contains_key(&rank) => {
                self.fail(Cause::Rank(rank, Fault::Overlap))
            }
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
        let (holder, script) = (&self.roster.members[rank], self.family.pid(rank));
        if holder.pid == Some(script) {
            // It may also have executed another program.
            return holder.is_linked() || self.gone[rank];
        }
        // An orphan's origin is unknown. A script that waits for its programs leaves none.
        let origin = || lineage(pid).find(|&ancestor| ancestor == script || Some(ancestor) == holder.pid);
        holder.is_linked() && origin() != Some(script)
    }

    fn seat(&mut self, rank: usize, arrival: Arrival, events: &Events) -> io::Result<()> {
        let fault = match arrival {
            Arrival::Rmpi(claim) => self.roster.admit(claim, events)?,
            Arrival::Foreign(pid) => self.roster.admit_foreign(rank, pid, events)?,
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
        self.roster.members.iter().all(Member::has_ended)
    }

    /// Whether it is time for [`begin_program`](Self::begin_program). It fails if a rank is gone instead.
    pub fn is_due_for_program(&mut self) -> bool {
        let is_wanted = !self.waiting.is_empty() || self.expected > self.turn + 1;
        if !is_wanted || self.is_stopped() || !self.has_ended_program() {
            return false;
        }
        let gone = self.gone.iter().position(|&gone| gone);
        gone.inspect(|&rank| self.fail(Cause::Rank(rank, Fault::NeverJoined(self.turn + 1)))).is_none()
    }

    /// Gives the next program a memory of its own, and admits the ranks that wait for that.
    pub fn begin_program(&mut self, events: &Events) -> io::Result<()> {
        self.roster.renew(JobMemory::create(self.plan.world_size()).map_err(io::Error::other)?);
        (self.turn, self.awaited_since) = (self.turn + 1, Some(Instant::now()));
        std::mem::take(&mut self.waiting)
            .into_iter()
            .try_for_each(|(rank, arrival)| self.arrive(rank, arrival, events))
    }

    /// The words for the user, if ranks have long waited in a program that others' scripts may never run. Only one
    /// node has them.
    pub fn stall_notice(&self, now: Instant) -> Option<String> {
        let (settings, since) = (&self.plan.settings, self.awaited_since?);
        let waits = !self.roster.welcomed && !self.is_stopped() && now >= since + settings.stall_warning;
        (waits && settings.deadlock && self.plan.world(0) == 0).then(|| {
            format!(
                "after {} s, ranks still wait for all others to start MPI program {} of their script; {ALONE}",
                settings.stall_warning.as_secs_f64(),
                self.turn + 1
            )
        })
    }

    /// The ticket of the rank that this process was started for, if it was.
    pub fn ticket_of(&self, pid: Pid) -> Option<Ticket> {
        let rank = (0..self.family.started()).find(|&rank| self.family.pid(rank) == pid)?;
        Some(self.roster.address.ticket(self.plan.world(rank) as u32))
    }
}
