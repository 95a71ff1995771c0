//! What ties a job to those that it is connected to, whichever launcher runs them.
//!
//! A rank that attaches to another job leaves a connection between the two launchers. There the other
//! job's end is told, so a job that waits for a failed one can be ended.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::listener::Requester;
use crate::job::JobMemory;
use crate::job::control::codec;
use crate::job::control::request::{JobAddress, JobEnd, LauncherReply};
use crate::launch::events::{Events, READABLE, Source, within};

/// One side may leave `MPI_Comm_disconnect` and fail before the other has left it. That has so long.
const PARTING: Duration = Duration::from_millis(500);

/// A job that ranks of this one are connected to.
struct ConnectedJob {
    address: JobAddress,
    ranks: BTreeSet<usize>,
    fate: JobState,
}

enum JobState {
    /// Its [`JobEnd`] will come here.
    Running(OwnedFd),
    /// When that counts, and the words for it.
    Failed(Instant, String),
}

pub struct ConnectedJobs {
    job: usize,
    /// Those that await this job's end, by descriptor.
    watchers: BTreeMap<usize, OwnedFd>,
    /// By seed.
    partners: BTreeMap<u64, ConnectedJob>,
}

impl ConnectedJobs {
    pub fn new(job: usize) -> Self {
        Self { job, watchers: BTreeMap::new(), partners: BTreeMap::new() }
    }

    /// Gives a visitor this job's memory, and keeps it for the [`JobEnd`].
    pub fn serve(
        &mut self,
        Requester(socket): Requester,
        memory: &JobMemory,
        events: &Events,
    ) -> nix::Result<()> {
        if codec::send(
            socket.as_fd(),
            [&codec::encode(&LauncherReply::Done), &[]],
            Some(memory.memory().as_fd()),
        )
        .is_ok()
        {
            let number = socket.as_raw_fd() as usize;
            events.watch(&socket, READABLE, Source::Watcher, within(self.job, number))?;
            self.watchers.insert(number, socket);
        }
        Ok(())
    }

    /// Handles an event of [`Source::Watcher`]. A watcher says nothing, so it has hung up.
    pub fn drop_watcher(&mut self, number: usize) {
        let is_silent = |socket: &OwnedFd| matches!(codec::receive(socket.as_fd()), Err(Errno::EAGAIN));
        if !self.watchers.get(&number).is_some_and(is_silent) {
            self.watchers.remove(&number);
        }
    }

    /// Tells the watchers how this job has ended, and forgets its partners.
    pub fn end(&mut self, farewell: &JobEnd) {
        let packet = codec::encode(farewell);
        for socket in std::mem::take(&mut self.watchers).into_values() {
            let _ = codec::send(socket.as_fd(), [&packet, &[]], None);
        }
        self.partners.clear();
    }

    /// Notes that a rank is connected to a job, whose end `socket` will tell.
    pub fn bind(
        &mut self,
        rank: usize,
        address: JobAddress,
        socket: OwnedFd,
        events: &Events,
    ) -> nix::Result<()> {
        if let Some(partner) = self.partners.get_mut(&address.seed) {
            partner.ranks.insert(rank);
            return Ok(());
        }
        fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        events.watch(&socket, READABLE, Source::Partner, within(self.job, socket.as_raw_fd() as usize))?;
        self.partners.insert(
            address.seed,
            ConnectedJob { address, ranks: [rank].into(), fate: JobState::Running(socket) },
        );
        Ok(())
    }

    pub fn unbind(&mut self, rank: usize, seed: u64) {
        if let Some(partner) = self.partners.get_mut(&seed)
            && partner.ranks.remove(&rank)
            && partner.ranks.is_empty()
        {
            self.partners.remove(&seed);
        }
    }

    /// Handles an event of [`Source::ConnectedJob`].
    pub fn hear(&mut self, number: usize, now: Instant) {
        self.partners.retain(|_, partner| {
            let heard = match &partner.fate {
                JobState::Running(socket) if socket.as_raw_fd() as usize == number => {
                    codec::receive(socket.as_fd())
                }
                _ => return true,
            };
            let words = match heard.map(|(packet, _)| codec::decode(&packet)) {
                Err(Errno::EAGAIN) => return true,
                Ok(Some(JobEnd::Harmless)) => return false,
                Ok(Some(JobEnd::Failed(name))) => format!("a job that has failed ({name})"),
                _ => "a job whose launcher has died".into(),
            };
            partner.fate = JobState::Failed(now + PARTING, words);
            true
        });
    }

    /// When [`lost`](Self::lost) has something to look at.
    pub fn deadline(&self) -> Option<Instant> {
        let due = |partner: &ConnectedJob| match partner.fate {
            JobState::Failed(due, _) => Some(due),
            JobState::Running(_) => None,
        };
        self.partners.values().filter_map(due).min()
    }

    /// The words for a failed job to which a rank that `may_wait` is still connected.
    pub fn lost(&mut self, now: Instant, may_wait: impl Fn(usize) -> bool) -> Option<String> {
        let mut lost = None;
        self.partners.retain(|_, partner| match &partner.fate {
            JobState::Failed(due, words) if *due <= now => {
                if partner.ranks.iter().any(|&rank| may_wait(rank)) {
                    lost = Some(words.clone());
                }
                false
            }
            _ => true,
        });
        lost
    }

    /// The jobs that this one is connected to, as long as they run or their failure is yet to count.
    pub fn partners(&self) -> impl Iterator<Item = &JobAddress> {
        self.partners.values().map(|partner| &partner.address)
    }
}
