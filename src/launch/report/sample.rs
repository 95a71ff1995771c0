//! What the watch sees of ranks, and what it does to them. Both can travel, since the ranks may be on other nodes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::base::calls;
use crate::job::memory::deadlock_probe::GlobalRank;
use crate::job::wait_graph::{RankReport, RankState};
use crate::job::{ControlBlock, JobMemory};

/// How far a rank has come, as the launcher knows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Presence {
    Starting,
    /// It waits for the others to start.
    Joining,
    Inside,
    Finalized,
    Ended,
}

/// A rank under watch.
pub struct MonitoredRank<'a> {
    pub who: GlobalRank,
    /// See [`RankReport::job`].
    pub job: usize,
    pub pid: Option<Pid>,
    /// Its node, if the job has several.
    pub host: Option<&'a str>,
    pub presence: Presence,
    pub memory: &'a JobMemory,
}

impl MonitoredRank<'_> {
    fn station(&self) -> &ControlBlock {
        &self.memory.control_blocks()[self.who.1 as usize]
    }

    fn owes_answer(&self) -> bool {
        self.presence == Presence::Inside && self.station().probe.is_asked()
    }

    fn seen(&self) -> RankSample {
        let station = self.station();
        let state = match self.presence {
            Presence::Starting => RankState::Starting,
            Presence::Joining => RankState::In("MPI_Init".into()),
            Presence::Finalized => RankState::Finalized,
            Presence::Ended => RankState::Ended,
            Presence::Inside => match station.probe.wait_state(self.memory) {
                Some(account) => RankState::Waiting(account),
                None => calls::name(station.status.call.load(Relaxed))
                    .map_or(RankState::Outside, |call| RankState::In(call.into())),
            },
        };
        let standing = RankReport { id: self.who, job: self.job, state };
        RankSample { report: standing, pid: self.pid.map(Pid::as_raw), host: self.host.map(String::from) }
    }
}

/// One rank, looked at closely.
#[derive(Serialize, Deserialize)]
pub struct RankSample {
    pub report: RankReport,
    pub pid: Option<i32>,
    pub host: Option<String>,
}

/// Some ranks at one look.
#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    /// A digest of their marks. A rank's changes whenever it goes to sleep anew, is woken, or uses the network.
    pub activity: u64,
    /// The transfers that they have begun, less those that have ended at them. Over all nodes, zero is none.
    pub in_flight: u64,
    pub any_inside: bool,
    /// Whether one has yet to answer the latest question.
    pub any_owing: bool,
    /// Whether one has asked for a new one.
    pub any_requesting: bool,
    /// Empty unless the look was a close one.
    pub ranks: Vec<RankSample>,
}

impl Sample {
    pub fn of(subjects: &[MonitoredRank<'_>], closely: bool) -> Self {
        // The answers are read before the marks, so that equal marks vouch for them.
        let any_owing = subjects.iter().any(MonitoredRank::owes_answer);
        let ranks = subjects.iter().filter(|_| closely).map(MonitoredRank::seen).collect();
        let (mut marks, mut in_flight) = (DefaultHasher::new(), 0u64);
        for subject in subjects {
            let ControlBlock { probe: witness, wakeup: alarm, transfers: traffic, .. } = subject.station();
            let (ended, begun) = (traffic.ended.load(Acquire), traffic.begun.load(Acquire));
            (witness.sleeps(), alarm.wake_count(), subject.presence, begun, ended).hash(&mut marks);
            in_flight = in_flight.wrapping_add(begun).wrapping_sub(ended);
        }
        let any_inside = subjects.iter().any(|subject| subject.presence == Presence::Inside);
        let any_requesting = subjects.iter().any(|subject| subject.station().probe.requests_question());
        Self { activity: marks.finish(), in_flight, any_inside, any_owing, any_requesting, ranks }
    }

    /// That of all nodes, from each one's.
    pub fn together(sights: impl Iterator<Item = Self>) -> Self {
        let (mut all, mut marks) = (Self::default(), DefaultHasher::new());
        for sight in sights {
            sight.activity.hash(&mut marks);
            all.in_flight = all.in_flight.wrapping_add(sight.in_flight);
            all.any_inside |= sight.any_inside;
            all.any_owing |= sight.any_owing;
            all.any_requesting |= sight.any_requesting;
            all.ranks.extend(sight.ranks);
        }
        all.ranks.sort_by_key(|rank| (rank.report.job, rank.report.id.1));
        Self { activity: marks.finish(), ..all }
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
    pub fn carry_out(&self, subjects: &[MonitoredRank<'_>]) {
        for subject in subjects {
            let station = subject.station();
            match self {
                Self::Ask { last } => station.probe.ask(*last),
                Self::Release(number, held) if held.binary_search(&subject.who).is_ok() => {
                    station.probe.release(*number);
                    station.wakeup.wake();
                }
                Self::Grow(ranks) if ranks.binary_search(&subject.who).is_ok() => station.probe.ask_to_grow(),
                _ => {}
            }
        }
        if !matches!(self, Self::Release(..)) {
            let owing = subjects.iter().filter(|subject| subject.owes_answer());
            owing.for_each(|subject| subject.station().wakeup.interrupt_sleep());
        }
    }
}
