//! Stops a job. The first cause is the one reported.
//!
//! SIGKILL would cut a core dump short, so a job is not killed while a rank writes one.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::state::{Cause, JobTimer, RunningJob};
use crate::job::procfs;

/// How often processes are looked at where there is no pidfd, or while they dump.
pub const POLL: Duration = Duration::from_millis(10);
/// A dump that takes longer is mentioned.
const QUIET: Duration = Duration::from_secs(2);

/// Only a process that has not finished its dump says so.
fn is_dumping(pid: Pid) -> bool {
    let says_so = |task: fs::DirEntry| procfs::text(task.path().join("status")).contains("\nCoreDumping:\t1");
    // The first thread may have ended long ago.
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().take(2).any(says_so)
}

impl RunningJob {
    pub fn fail(&mut self, cause: Cause) {
        self.fail_within(cause, Duration::ZERO);
    }

    /// Notes a cause if it is the first, for a stop that follows.
    pub fn blame(&mut self, cause: Cause) {
        self.cause.get_or_insert(cause);
    }

    /// Stops it without a word.
    pub fn cancel(&mut self) {
        self.fail(Cause::Cancelled);
    }

    /// Notes a cause if it is the first, and stops the job. After a signal the ranks keep their time of grace.
    pub(super) fn fail_within(&mut self, cause: Cause, time: Duration) {
        self.blame(cause);
        match self.interrupted {
            true => {}
            false if self.pending_signal().is_some() => self.stop_after(self.plan.settings.time_to_end()),
            false if time.is_zero() => self.stop(),
            false => self.set(JobTimer::Stop, time),
        }
    }

    /// Kills whatever still runs. A singleton dies with the launcher.
    pub(super) fn stop(&mut self) {
        if self.stopped.is_some() {
            return;
        }
        self.start = None;
        if self.must_wait_for_dumps() {
            return self.set(JobTimer::Stop, POLL);
        }
        let is_culprit = |rank| matches!(self.cause, Some(Cause::Rank(culprit, _)) if culprit == rank);
        let started = 0..self.processes.started();
        self.stopped = Some(started.clone().filter(|&rank| !self.gone[rank] && !is_culprit(rank)).count());
        self.processes.kill();
        for rank in started {
            self.table.close(rank);
            if self.processes.exit(rank).is_some() {
                self.note_gone(rank);
            }
        }
        if self.is_singleton {
            self.running = 0;
        }
    }

    /// Kills what outlasts `time`. A failure no longer shortens that.
    pub(super) fn stop_after(&mut self, time: Duration) {
        (self.interrupted, self.start) = (true, None);
        self.set(JobTimer::Stop, if self.running == 0 { Duration::ZERO } else { time });
    }

    fn is_dumping(&self, rank: usize) -> bool {
        !self.gone[rank] && is_dumping(self.table.entries[rank].pid.unwrap_or(self.processes.pid(rank)))
    }

    /// Freezes the job, so that no further dump begins, and says whether one is under way.
    fn must_wait_for_dumps(&mut self) -> bool {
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
    pub fn dump_notice(&mut self, now: Instant) -> Option<String> {
        let crashed = (0..self.processes.started()).filter(|&rank| self.crash_signal(rank).is_some());
        let mut suspects = self.dumps.writers.iter().flatten().copied().chain(crashed);
        let rank = suspects.find(|&rank| !self.dumps.told && self.is_dumping(rank))?;
        self.dumps.told = now >= *self.dumps.since.get_or_insert(now) + QUIET;
        let rank = self.plan.world(rank);
        self.dumps.told.then(|| format!("rank {rank} has crashed; waiting for its core dump"))
    }
}
