//! A job's processes: how each ended, and how to reach them all, with their own children.
//!
//! The ranks form one process group, which the kernel kills if the launcher dies. None is reaped before
//! the job is over, so their numbers and the group's cannot come to mean another process.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpgid, pipe2};

use super::deferred::Deferred;
use super::inspect::Processes;
use crate::job::control::parent_death;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

/// The processes that the launcher started, in rank order. Dropping it leaves none of them.
pub struct ProcessGroup {
    pids: Vec<Pid>,
    exits: Vec<Option<Exit>>,
    /// The ranks that have left a core dump.
    pub dumped: Vec<usize>,
    /// The job's process group, once its first member has founded it.
    pub group: Option<Pid>,
    /// Those that have yet to get the last signal that asked for the end.
    pub deferred: Deferred,
    /// Both ends of a pipe. Whichever closes first when the launcher dies, the other kills the group.
    parent_death: [OwnedFd; 2],
}

impl ProcessGroup {
    pub fn new() -> nix::Result<Self> {
        let (pids, exits, dumped, group, deferred) = Default::default();
        Ok(Self { pids, exits, dumped, group, deferred, parent_death: pipe2(OFlag::O_CLOEXEC)?.into() })
    }

    /// Adds the next rank's process. A debugger is not in the job's group.
    pub fn add(&mut self, pid: Pid, is_debugger: bool) {
        if self.group.is_none() && !is_debugger {
            self.group = Some(pid);
            // It has founded the group itself, unless it was killed first. Then the others could not join.
            let _ = nix::unistd::setpgid(pid, pid);
            for end in &self.parent_death {
                // Where a sandbox refuses this, the launcher's own children still die with it.
                let _ = parent_death::arm(end.as_fd(), -pid.as_raw());
            }
        }
        self.pids.push(pid);
        self.exits.push(None);
    }

    pub fn started(&self) -> usize {
        self.pids.len()
    }

    pub fn pid(&self, rank: usize) -> Pid {
        self.pids[rank]
    }

    /// How a rank's process ended, as far as [`poll_exit`](Self::poll_exit) has seen.
    pub fn exit(&self, rank: usize) -> Option<Exit> {
        self.exits[rank]
    }

    /// Looks whether a rank's process has ended. True the first time that it has.
    pub fn poll_exit(&mut self, rank: usize) -> nix::Result<bool> {
        if self.exits[rank].is_some() {
            return Ok(false);
        }
        // Not through nix, which fails on a real-time signal.
        // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` fills in the fields that are read.
        self.exits[rank] = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
            Errno::result(libc::waitid(libc::P_PID, self.pids[rank].as_raw() as u32, &mut info, flags))?;
            self.dumped.extend((info.si_code == libc::CLD_DUMPED).then_some(rank));
            (info.si_pid() != 0).then(|| match info.si_code {
                libc::CLD_EXITED => Exit::Code(info.si_status() as u8),
                _ => Exit::Signal(info.si_status()),
            })
        };
        Ok(self.exits[rank].is_some())
    }

    /// Signals the job's group, and each rank that has left it together with the group that it founded.
    pub fn signal(&self, signal: Signal) {
        let _ = self.group.map(|group| killpg(group, signal));
        for &pid in self.pids.iter().filter(|&&pid| getpgid(Some(pid)).ok() != self.group) {
            let _ = killpg(pid, signal).or_else(|_| kill(pid, signal));
        }
    }

    /// The processes that [`signal`](Self::signal) reaches.
    pub fn members(&self, processes: &Processes) -> HashSet<Pid> {
        self.pids.iter().flat_map(|&pid| processes.group(pid).chain([pid])).collect()
    }

    /// Kills the ranks and their descendants, also those in groups or sessions of their own.
    pub fn kill(&self) {
        // Frozen, they start no more children, and keep those that they have while the search runs.
        self.signal(Signal::SIGSTOP);
        for pid in Processes::read().trees_and_groups(&self.pids) {
            let _ = kill(pid, Signal::SIGKILL);
        }
        self.signal(Signal::SIGKILL);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if self.exits.contains(&None) {
            self.kill();
        }
        // What ranks that ended well have left running, they meant to.
        for end in &self.parent_death {
            let _ = parent_death::disarm(end.as_fd());
        }
        for &pid in &self.pids {
            let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
        }
    }
}
