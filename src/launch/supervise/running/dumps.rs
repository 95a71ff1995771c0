//! Lets core dumps finish. SIGKILL would cut one short, so a job is not killed while a rank writes one.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::RunningJob;
use crate::diag::crash;

/// A dump that takes longer is mentioned.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Dumps {
    /// Once the job has been frozen, the ranks that may still be dumping.
    writers: Option<Vec<usize>>,
    /// When one was first seen.
    since: Option<Instant>,
    told: bool,
    /// Whether the user has asked twice for the end.
    pub abandoned: bool,
}

/// Only a process that has not finished its dump says so.
fn is_dumping(pid: Pid) -> bool {
    let says_so = |thread: fs::DirEntry| {
        fs::read(thread.path().join("status"))
            .is_ok_and(|status| String::from_utf8_lossy(&status).contains("\nCoreDumping:\t1"))
    };
    // The first thread may have ended long ago.
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().take(2).any(says_so)
}

impl RunningJob {
    fn is_dumping(&self, rank: usize) -> bool {
        !self.gone[rank] && is_dumping(self.table.entries[rank].pid.unwrap_or(self.processes.pid(rank)))
    }

    /// Freezes the job, so that no further dump begins, and says whether one is under way.
    pub(super) fn must_wait_for_dumps(&mut self) -> bool {
        let mut writers = self.dumps.writers.take().unwrap_or_else(|| {
            self.processes.signal(Signal::SIGSTOP);
            (0..self.processes.started()).collect()
        });
        writers.retain(|&rank| !self.dumps.abandoned && self.is_dumping(rank));
        !self.dumps.writers.insert(writers).is_empty()
    }

    /// Whether it would have been stopped, but for a dump.
    pub fn waits_for_dumps(&self) -> bool {
        !self.has_ended() && self.dumps.writers.as_ref().is_some_and(|writers| !writers.is_empty())
    }

    /// A line for the user, once, if the job's end waits for a dump. It is due a few times a second.
    pub fn news_of_dumps(&mut self, now: Instant) -> Option<String> {
        let crashed = (0..self.processes.started())
            .filter(|&rank| crash::signal(&self.table.memory, self.plan.world(rank)).is_some());
        let mut suspects = self.dumps.writers.iter().flatten().copied().chain(crashed);
        let rank = suspects.find(|&rank| !self.dumps.told && self.is_dumping(rank))?;
        self.dumps.told = now >= *self.dumps.since.get_or_insert(now) + QUIET;
        self.dumps
            .told
            .then(|| format!("rank {} has crashed; waiting for its core dump", self.plan.world(rank)))
    }
}
