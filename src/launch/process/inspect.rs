//! What `/proc` shows of other processes: how they are related, and what each does on a signal.

use std::collections::{HashMap, HashSet};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::job::procfs;

/// Whether `/proc` is this PID namespace's. Another's has numbers that mean other processes here.
fn is_ours() -> bool {
    procfs::own_pid() == Some(Pid::this())
}

/// A process and its ancestors, nearest first.
pub fn ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    procfs::lineage(pid).take(if is_ours() { usize::MAX } else { 1 })
}

/// Every process at one moment.
#[derive(Default)]
pub struct Processes {
    by_parent: HashMap<Pid, Vec<Pid>>,
    by_group: HashMap<Pid, Vec<Pid>>,
}

impl Processes {
    pub fn read() -> Self {
        let mut all = Self::default();
        for (pid, stat) in is_ours().then(procfs::processes).into_iter().flatten() {
            all.by_parent.entry(stat.parent).or_default().push(pid);
            all.by_group.entry(stat.group).or_default().push(pid);
        }
        all
    }

    /// The members of the process group that `leader` leads.
    pub fn group(&self, leader: Pid) -> impl Iterator<Item = Pid> {
        self.by_group.get(&leader).into_iter().flatten().copied()
    }

    fn children(&self, parent: Pid) -> impl Iterator<Item = Pid> {
        self.by_parent.get(&parent).into_iter().flatten().copied()
    }

    /// A process and its descendants.
    pub fn tree(&self, root: Pid) -> HashSet<Pid> {
        reach(vec![root], |pid| self.children(pid))
    }

    /// These, their descendants, and the members of any group that one of all those leads.
    pub fn trees_and_groups(&self, roots: &[Pid]) -> HashSet<Pid> {
        reach(roots.to_vec(), |pid| self.children(pid).chain(self.group(pid)))
    }
}

fn reach<I: Iterator<Item = Pid>>(mut open: Vec<Pid>, next: impl Fn(Pid) -> I) -> HashSet<Pid> {
    let mut found = HashSet::new();
    while let Some(pid) = open.pop() {
        if found.insert(pid) {
            open.extend(next(pid));
        }
    }
    found
}

/// What a process does on a signal that ends a process by default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Response {
    Dies,
    /// It ignores the signal, or is stopped.
    Nothing,
    /// It has a handler, or blocks the signal, as for `sigwait` or `signalfd`.
    Handles,
}

impl Response {
    /// A process that `/proc` does not show counts as one that dies.
    pub fn of(pid: Pid, signal: Signal) -> Self {
        let status = if is_ours() { procfs::text(format!("/proc/{pid}/status")) } else { String::new() };
        let field = |name| procfs::field(&status, name).unwrap_or_default();
        let has =
            |name| u64::from_str_radix(field(name), 16).is_ok_and(|set| set >> (signal as u32 - 1) & 1 == 1);
        if field("State:").starts_with('Z') && field("Threads:") == "1" {
            Self::Dies
        } else if has("SigIgn:") || field("State:").starts_with('T') {
            Self::Nothing
        } else if has("SigCgt:") || has("SigBlk:") {
            Self::Handles
        } else {
            Self::Dies
        }
    }
}
