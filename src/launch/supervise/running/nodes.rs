//! What a job's part on one node needs besides, when the job has others.

use std::{fs, io};

use super::{Cause, RunningJob, Timer};
use crate::diag::crash;
use crate::launch::report::fault::Fault;
use crate::topo::Locality;

impl RunningJob {
    /// Notes that a rank of some node has joined the program of this turn, and so waits for all of this one.
    pub fn expect_all(&mut self, turn: usize) {
        self.expected = turn + 1;
        if let Some(absent) = self.absent {
            self.fail(Cause::Rank(absent, Fault::NeverJoined(turn)));
        }
    }

    /// Lets the ranks go on, now that those of all nodes are there.
    pub fn welcome_across(&mut self, locality: Locality, universe: usize) -> io::Result<()> {
        let node = self.plan.share.as_ref().map_or(0, |share| share.node);
        self.welcome_to(locality.seen_from(node), universe)
    }

    /// Whether ranks wait in an assembly, and all others of this node have finalized and ended.
    pub fn is_in_fence(&self) -> bool {
        let members = &self.table.entries;
        members.iter().all(|member| member.in_fence || member.has_ended())
            && members.iter().any(|member| member.in_fence)
    }

    /// What this node's ranks bring to an assembly. For a barrier of PMI, the first brings what all have put.
    pub fn fence_data(&mut self) -> Vec<Vec<u8>> {
        if !self.table.is_foreign {
            return self.table.addresses(&self.plan);
        }
        let mut cards = vec![self.store.take_fresh()];
        cards.resize(self.plan.size(), Vec::new());
        cards
    }

    /// Completes an assembly, for which the ranks of all nodes have brought these cards.
    pub fn complete_fence(&mut self, cards: &[Vec<u8>]) {
        // Other nodes may still meet in a program that has ended here.
        if !self.table.welcomed {
            return;
        }
        if self.table.is_foreign {
            self.leave_barrier(cards);
            self.table.complete_fence(&self.plan, &[]);
        } else {
            self.table.complete_fence(&self.plan, cards);
        }
    }

    /// Whether a signal or a debugger has stopped a rank.
    pub fn is_suspended(&self, rank: usize) -> bool {
        let stat = self.table.entries[rank].pid.and_then(|pid| fs::read(format!("/proc/{pid}/stat")).ok());
        // The state follows the name, which is in parentheses.
        let state = stat.and_then(|stat| stat.rsplit(|&byte| byte == b')').next()?.get(1).copied());
        matches!(state, Some(b'T' | b't'))
    }

    /// Whether the job is about to end for more than that a rank cannot be reached, or the rank has left on a signal.
    pub fn has_better_reason(&self, rank: usize) -> bool {
        let ends = self.interrupted || self.timers.iter().any(|timer| timer.0 == Timer::Stop);
        ends || self.has_left(rank)
            || self.is_stopped()
            || crash::signal(&self.table.memory, self.plan.world(rank)).is_some()
    }

    /// How many ranks were stopped, besides one at fault.
    pub fn others_stopped(&self) -> usize {
        self.stopped.unwrap_or(0)
    }
}
