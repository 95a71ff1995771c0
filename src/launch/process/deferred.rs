//! A signal that is held back from the processes around a rank's program, while that acts on it.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::inspect::Processes;

/// How long after the program has ended its pipe has to drain, and its wrapper to pass on its status.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Deferred {
    by_rank: BTreeMap<usize, Spared>,
    /// The processes that have had the signal. A second one might make them quit.
    pub signaled: HashSet<Pid>,
}

struct Spared {
    pids: Vec<Pid>,
    /// When they get the signal. `None` while a program runs.
    due: Option<Instant>,
    is_delivered: bool,
}

impl Deferred {
    pub fn spare(&mut self, rank: usize, pids: Vec<Pid>) {
        self.by_rank.insert(rank, Spared { pids, due: None, is_delivered: false });
    }

    /// Whether the signal is, or was, held back from this process of a rank.
    pub fn has_spared(&self, rank: usize, pid: Pid) -> bool {
        self.by_rank.get(&rank).is_some_and(|spared| spared.pids.contains(&pid))
    }

    /// The spared processes that are still among `members`. The number of one that has ended may be another's.
    pub fn remaining(&self, members: &HashSet<Pid>) -> Vec<Pid> {
        let all = self.by_rank.values().flat_map(|spared| &spared.pids);
        all.filter(|pid| members.contains(pid)).copied().collect()
    }

    /// Forgets the ranks whose programs have gone on working.
    pub fn lapse(&mut self) {
        self.by_rank.retain(|_, spared| spared.due.is_some());
    }

    /// Lets time pass. Gives the ranks whose spared processes are now to get the signal.
    pub fn take_due(&mut self, now: Instant, has_program: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut ranks = Vec::new();
        for (&rank, spared) in self.by_rank.iter_mut().filter(|(_, spared)| !spared.is_delivered) {
            spared.due = (!has_program(rank)).then(|| spared.due.unwrap_or(now + DRAIN));
            spared.is_delivered = spared.due.is_some_and(|due| due <= now);
            ranks.extend(spared.is_delivered.then_some(rank));
        }
        ranks
    }

    /// The spared processes of these ranks that are still among `members`, with what they have started since.
    pub fn targets(&self, ranks: &[usize], members: &HashSet<Pid>, processes: &Processes) -> HashSet<Pid> {
        let spared = ranks.iter().flat_map(|rank| &self.by_rank[rank].pids);
        let trees = spared.filter(|pid| members.contains(pid)).flat_map(|&pid| processes.tree(pid));
        trees.filter(|pid| members.contains(pid) && !self.signaled.contains(pid)).collect()
    }
}
