//! What the monitor reads of ranks, and what it does to them. Both can be sent, since the ranks may be on other nodes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::base::calls;
use crate::job::memory::deadlock_probe::GlobalRank;
use crate::job::wait_graph::{RankReport, RankState};
use crate::job::{ControlBlock, JobMemory};

/// A rank of this node, as the monitor needs to know it.
pub struct MonitoredRank<'a> {
    pub id: GlobalRank,
    /// See [`RankReport::job`].
    pub job: usize,
    pub pid: Option<Pid>,
    /// Its node, if the job has several.
    pub host: Option<&'a str>,
    /// `None` while it is inside MPI, where only its control block tells.
    pub state: Option<RankState>,
    pub memory: &'a JobMemory,
}

impl MonitoredRank<'_> {
    fn block(&self) -> &ControlBlock {
        &self.memory.control_blocks()[self.id.1 as usize]
    }

    fn is_unanswered(&self) -> bool {
        self.state.is_none() && self.block().probe.is_asked()
    }

    fn sample(&self) -> RankSample {
        let ControlBlock { probe, status, .. } = self.block();
        let waiting = || probe.wait_state(self.memory).map(RankState::Waiting);
        let in_call = || Some(RankState::In(calls::name(status.call.load(Relaxed))?.into()));
        let state = self.state.clone().or_else(waiting).or_else(in_call).unwrap_or(RankState::Outside);
        let report = RankReport { id: self.id, job: self.job, state };
        RankSample { report, pid: self.pid.map(Pid::as_raw), host: self.host.map(String::from) }
    }
}

/// One rank in a detailed sample.
#[derive(Serialize, Deserialize)]
pub struct RankSample {
    pub report: RankReport,
    pub pid: Option<i32>,
    pub host: Option<String>,
}

/// Some ranks at one time.
#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    /// A digest of their activity counters. Those change whenever a rank goes to sleep anew, is woken, or uses the network.
    pub activity: u64,
    /// The transfers that they have begun, less those that have ended at them. Over all nodes, zero is none.
    pub in_flight: u64,
    pub any_inside: bool,
    /// Whether one has yet to answer the latest question.
    pub any_unanswered: bool,
    /// Whether one has asked for a new one.
    pub any_requesting: bool,
    /// Empty unless the sample is detailed.
    pub ranks: Vec<RankSample>,
}

impl Sample {
    pub fn of(monitored: &[MonitoredRank<'_>], detailed: bool) -> Self {
        // The answers are read before the counters, so that equal counters vouch for them.
        let any_unanswered = monitored.iter().any(MonitoredRank::is_unanswered);
        let ranks = monitored.iter().filter(|_| detailed).map(MonitoredRank::sample).collect();
        let (mut activity, mut in_flight) = (DefaultHasher::new(), 0u64);
        for rank in monitored {
            let ControlBlock { probe, wakeup, transfers, .. } = rank.block();
            let (ended, begun) = (transfers.ended.load(Acquire), transfers.begun.load(Acquire));
            let state = rank.state.as_ref().map(std::mem::discriminant);
            (probe.sleeps(), wakeup.wake_count(), state, begun, ended).hash(&mut activity);
            in_flight = in_flight.wrapping_add(begun).wrapping_sub(ended);
        }
        let any_inside = monitored.iter().any(|rank| rank.state.is_none());
        let any_requesting = monitored.iter().any(|rank| rank.block().probe.requests_question());
        Self { activity: activity.finish(), in_flight, any_inside, any_unanswered, any_requesting, ranks }
    }

    /// That of all nodes, from each one's.
    pub fn together(samples: impl Iterator<Item = Self>) -> Self {
        let (mut all, mut activity) = (Self::default(), DefaultHasher::new());
        for sample in samples {
            sample.activity.hash(&mut activity);
            all.in_flight = all.in_flight.wrapping_add(sample.in_flight);
            all.any_inside |= sample.any_inside;
            all.any_unanswered |= sample.any_unanswered;
            all.any_requesting |= sample.any_requesting;
            all.ranks.extend(sample.ranks);
        }
        all.ranks.sort_by_key(|rank| (rank.report.job, rank.report.id.1));
        Self { activity: activity.finish(), ..all }
    }
}

#[derive(Serialize, Deserialize)]
pub enum ProbeCommand {
    /// Poses a question to all. With `last`, they are likely to be killed after it.
    Ask { last: bool },
    /// Wakes those that have not answered.
    Remind,
    /// Lets go of the calls that `--check` holds at these ranks, which are in order.
    Release(u32, Vec<GlobalRank>),
    /// Has these ranks, which are in order, grow their buffering budgets.
    Grow(Vec<GlobalRank>),
}

impl ProbeCommand {
    pub fn carry_out(&self, monitored: &[MonitoredRank<'_>]) {
        for rank in monitored {
            let block = rank.block();
            match self {
                Self::Ask { last } => block.probe.ask(*last),
                Self::Release(number, held) if held.binary_search(&rank.id).is_ok() => {
                    block.probe.release(*number);
                    block.wakeup.wake();
                }
                Self::Grow(ranks) if ranks.binary_search(&rank.id).is_ok() => block.probe.ask_to_grow(),
                _ => {}
            }
        }
        if !matches!(self, Self::Release(..)) {
            let unanswered = monitored.iter().filter(|rank| rank.is_unanswered());
            unanswered.for_each(|rank| rank.block().wakeup.interrupt_sleep());
        }
    }
}
