//! The jobs that a job is connected to, in the standard's sense, whichever launcher runs them.
//!
//! A rank that attaches to another job leaves a connection between the two launchers. There the other job's end is told,
//! so a job that waits for a failed one can be ended.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::job::control::{codec, packet};
use crate::job::{JobAddress, JobEnd, JobMemory, LauncherReply, Requester};
use crate::launch::{Events, READABLE, Source, unblock, within};

/// One side may leave `MPI_Comm_disconnect` and fail before the other has left it. That has so long.
const DISCONNECT_TIME: Duration = Duration::from_millis(500);

/// A job that ranks of this one are connected to.
struct ConnectedJob {
    address: JobAddress,
    ranks: BTreeSet<usize>,
    state: JobState,
}

enum JobState {
    /// Its [`JobEnd`] will come here.
    Running(OwnedFd),
    /// When that counts, and the text for it.
    Failed(Instant, String),
}

pub struct ConnectedJobs {
    job: usize,
    /// Those that await this job's end, by descriptor.
    attached: BTreeMap<usize, OwnedFd>,
    /// By seed.
    others: BTreeMap<u64, ConnectedJob>,
}

impl ConnectedJobs {
    pub fn new(job: usize) -> Self {
        Self { job, attached: BTreeMap::new(), others: BTreeMap::new() }
    }

    /// Gives a requester this job's memory, and keeps it for the [`JobEnd`].
    pub fn attach(&mut self, requester: Requester, memory: &JobMemory, events: &Events) -> nix::Result<()> {
        let Requester(socket) = requester;
        if packet::send(&socket, &LauncherReply::Done, Some(memory.memory().as_fd())).is_ok() {
            let number = socket.as_raw_fd() as usize;
            events.watch(&socket, READABLE, Source::Attached, within(self.job, number))?;
            self.attached.insert(number, socket);
        }
        Ok(())
    }

    /// Handles an event of [`Source::Attached`]. Such a socket carries nothing more, so it has hung up.
    pub fn drop_attached(&mut self, number: usize) {
        let is_silent = |socket: &OwnedFd| matches!(packet::receive(socket.as_fd()), Err(Errno::EAGAIN));
        if !self.attached.get(&number).is_some_and(is_silent) {
            self.attached.remove(&number);
        }
    }

    /// Tells all that have attached how this job has ended, and forgets the other jobs.
    pub fn end(&mut self, end: &JobEnd) {
        for socket in std::mem::take(&mut self.attached).into_values() {
            let _ = packet::send(&socket, end, None);
        }
        self.others.clear();
    }

    /// Notes that a rank is connected to a job, whose end the socket `end` will tell.
    pub fn add(&mut self, rank: usize, job: JobAddress, end: OwnedFd, events: &Events) -> nix::Result<()> {
        if !self.others.contains_key(&job.seed) {
            unblock(&end)?;
            events.watch(&end, READABLE, Source::Connected, within(self.job, end.as_raw_fd() as usize))?;
        }
        let new = ConnectedJob { address: job, ranks: BTreeSet::new(), state: JobState::Running(end) };
        self.others.entry(job.seed).or_insert(new).ranks.insert(rank);
        Ok(())
    }

    pub fn remove(&mut self, rank: usize, seed: u64) {
        if let Some(other) = self.others.get_mut(&seed)
            && other.ranks.remove(&rank)
            && other.ranks.is_empty()
        {
            self.others.remove(&seed);
        }
    }

    /// Handles an event of [`Source::Connected`].
    pub fn read_end(&mut self, number: usize, now: Instant) {
        self.others.retain(|_, other| {
            let JobState::Running(socket) = &other.state else { return true };
            if socket.as_raw_fd() as usize != number {
                return true;
            }
            let words = match packet::receive(socket.as_fd()).map(|(packet, _)| codec::decode(&packet)) {
                Err(Errno::EAGAIN) => return true,
                Ok(Some(JobEnd::Harmless)) => return false,
                Ok(Some(JobEnd::Failed(name))) => format!("a job that has failed ({name})"),
                _ => "a job whose launcher has died".into(),
            };
            other.state = JobState::Failed(now + DISCONNECT_TIME, words);
            true
        });
    }

    /// When [`lost`](Self::lost) has something to look at.
    pub fn deadline(&self) -> Option<Instant> {
        let due = |other: &ConnectedJob| match other.state {
            JobState::Failed(due, _) => Some(due),
            JobState::Running(_) => None,
        };
        self.others.values().filter_map(due).min()
    }

    /// The text for a failed job to which a rank that `may_wait` is still connected.
    pub fn lost(&mut self, now: Instant, may_wait: impl Fn(usize) -> bool) -> Option<String> {
        let is_due = |other: &ConnectedJob| matches!(other.state, JobState::Failed(due, _) if due <= now);
        let lost =
            self.others.extract_if(.., |_, other| is_due(other)).filter_map(|(_, other)| match other.state {
                JobState::Failed(_, words) if other.ranks.iter().any(|&rank| may_wait(rank)) => Some(words),
                _ => None,
            });
        lost.last()
    }

    /// The jobs that this one is connected to, as long as they run or their failure is yet to count.
    pub fn addresses(&self) -> impl Iterator<Item = &JobAddress> {
        self.others.values().map(|other| &other.address)
    }
}
