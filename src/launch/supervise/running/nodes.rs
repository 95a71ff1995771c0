//! What a job's part on one node needs besides, when the job has others.

use std::io;

use super::state::{Cause, JobTimer, RunningJob};
use crate::job::procfs::ProcessStat;
use crate::launch::Fault;
use crate::topo::Locality;

impl RunningJob {
    /// Notes that a rank of some node has joined the program of this turn, and so waits for all of this one.
    pub fn expect_all(&mut self, turn: usize) {
        self.script.expected = turn + 1;
        if let Some(absent) = self.script.absent {
            self.fail(Cause::Rank(absent, Fault::NeverJoined(turn)));
        }
    }

    /// Lets the ranks go on, now that those of all nodes are there.
    pub fn welcome_across(&mut self, locality: Locality, universe: usize) -> io::Result<()> {
        let node = self.plan.share.as_ref().map_or(0, |share| share.node);
        self.welcome_to(locality.seen_from(node), universe)
    }

    /// Whether ranks wait in a job fence, and all others of this node have finalized and ended.
    pub fn is_in_fence(&self) -> bool {
        let entries = &self.table.entries;
        entries.iter().all(|entry| entry.link.in_fence || entry.has_ended())
            && entries.iter().any(|entry| entry.link.in_fence)
    }

    /// What this node's ranks bring to a job fence. For a barrier of PMI, the first brings what all have put.
    pub fn fence_data(&mut self) -> Vec<Vec<u8>> {
        if !self.table.is_foreign {
            return self.table.addresses();
        }
        let mut data = vec![self.pmi.take_unshared()];
        data.resize(self.plan.size(), Vec::new());
        data
    }

    /// Completes a job fence, for which the ranks of all nodes have brought this data.
    pub fn complete_fence(&mut self, data: &[Vec<u8>]) {
        // Other nodes may still enter fences in a program that has ended here.
        if !self.table.welcomed {
            return;
        }
        if self.table.is_foreign {
            self.pmi.leave_barrier(data, |rank| self.table.entries[rank].link.in_fence);
        }
        self.table.complete_fence(if self.table.is_foreign { &[] } else { data });
    }

    /// Whether a signal or a debugger has stopped a rank.
    pub fn is_suspended(&self, rank: usize) -> bool {
        let stat = self.table.entries[rank].pid.and_then(ProcessStat::of);
        stat.is_some_and(|stat| matches!(stat.state, 'T' | 't'))
    }

    /// Whether the job is about to end for more than that a rank cannot be reached, or the rank has left on a signal.
    pub fn has_better_reason(&self, rank: usize) -> bool {
        let ends = self.interrupted || self.timers.iter().any(|timer| timer.0 == JobTimer::Stop);
        ends || self.has_left(rank) || self.is_stopped() || self.crash_signal(rank).is_some()
    }
}
