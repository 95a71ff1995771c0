//! How this process connects to other jobs, and forgets them again.
//!
//! A job is mapped while a [`JobRefs`] names it or it still runs, so connecting to it again finds the channels
//! as they were. Once it is over and nothing refers to it, the next connect or disconnect frees all that it has cost.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashSet;

use super::lane::Lane;
use super::lanes::lanes;
use crate::base::error::error;
use crate::base::lock::lock;
use crate::base::{Peer, Result};
use crate::job::control::request::{IntercommSide, JobAddress};
use crate::runtime::{Context, Engine, OtherJob, ProcessName};

/// Keeps other jobs mapped. Whatever may reach into their memory has one.
#[derive(Clone, Default)]
pub struct JobRefs(Vec<Arc<OtherJob>>);

/// The members of an [`IntercommSide`] as peers, and its context.
pub struct RemoteGroup {
    pub peers: Vec<Peer>,
    pub context: Context,
    pub jobs: JobRefs,
}

/// Those who spawned this job, until a communicator has them.
static PARENTS: Mutex<Option<RemoteGroup>> = Mutex::new(None);

/// Only one thread at a time maps, connects, disconnects or drops jobs. It may take the lanes' locks.
static CHANGING: Mutex<()> = Mutex::new(());

impl JobRefs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Disconnects from those of its jobs that nothing else holds: their failure no longer ends this one.
    pub fn disconnect(self) {
        if self.is_empty() {
            return;
        }
        let (engine, _changing) = (crate::runtime::engine(), lock(&CHANGING));
        for job in self.0 {
            // The other one is the table's.
            if Arc::strong_count(&job) == 2 && job.is_connected.swap(false, Relaxed) {
                engine.job().note_disconnected(&job.address);
            }
        }
        engine.sweep();
    }
}

impl Engine {
    /// The seeds of the other jobs among some peers, each once.
    fn seeds(&self, peers: impl IntoIterator<Item = Peer>) -> FxHashSet<u64> {
        let others = peers.into_iter().filter(|&peer| !self.peers.is_own(peer));
        others.map(|peer| self.name_of(peer).job).collect()
    }

    /// Holds the jobs of some peers, which something else must hold now.
    pub fn job_refs(&self, peers: impl IntoIterator<Item = Peer>) -> JobRefs {
        JobRefs(self.seeds(peers).into_iter().filter_map(|seed| self.peers.other_job(seed)).collect())
    }

    /// Some peers as any process knows them, with a context to propose.
    pub fn describe_group(&self, peers: &[Peer], context: Context) -> Result<IntercommSide> {
        let ended = || error!(ProcAborted, "the group has members of a job that has ended");
        let others = self.seeds(peers.iter().copied()).into_iter();
        let others = others.map(|seed| Ok(self.peers.other_job(seed).ok_or_else(ended)?.address));
        let own = self.job().known_address().filter(|_| peers.iter().any(|&peer| self.peers.is_own(peer)));
        let members = peers.iter().map(|&peer| self.name_of(peer)).map(|name| (name.job, name.rank));
        let jobs = others.chain(own.map(Ok)).collect::<Result<_>>()?;
        Ok(IntercommSide { context: bytemuck::cast(context), members: members.collect(), jobs })
    }

    /// Connects to a group's jobs. None of its members may send to this process before that is done.
    pub fn connect(&self, group: &IntercommSide) -> Result<RemoteGroup> {
        let mut jobs = JobRefs::default();
        let mut others = group.jobs.iter().filter(|job| job.seed != self.job().seed).peekable();
        if others.peek().is_some() {
            let changing = lock(&CHANGING);
            if let Err(error) = others.try_for_each(|job| self.attach(job).map(|job| jobs.0.push(job))) {
                drop(changing);
                jobs.disconnect();
                return Err(error);
            }
            self.sweep();
        }
        let peers =
            group.members.iter().map(|&(job, rank)| self.peer_named(ProcessName { job, rank })).collect();
        Ok(RemoteGroup { peers, context: bytemuck::cast(group.context), jobs })
    }

    pub(super) fn connect_to_parents(&self) -> Result<()> {
        if let Some(parents) = &self.job().parents {
            *lock(&PARENTS) = Some(self.connect(parents)?);
            self.job().release_parents();
        }
        Ok(())
    }

    /// Those who spawned this job, if any did. Only the first call gives them.
    pub fn take_parents(&self) -> Option<RemoteGroup> {
        lock(&PARENTS).take()
    }

    fn attach(&self, address: &JobAddress) -> Result<Arc<OtherJob>> {
        let known = self.peers.other_job(address.seed);
        if let Some(job) = known.clone().filter(|it| it.is_connected.load(Relaxed) && !it.memory.is_over()) {
            return Ok(job);
        }
        let (memory, end) = address.attach()?;
        let job = known.map_or_else(|| self.peers.add(*address, memory), Ok)?;
        self.job().note_connected(*address, end.as_fd());
        job.is_connected.store(true, Relaxed);
        Ok(job)
    }

    /// Drops the jobs that are over and that nothing holds.
    fn sweep(&self) {
        let launcher = self.job().known_address().map(|own| own.launcher);
        for job in self.peers.unreferenced() {
            let is_over =
                job.memory.is_over() || Some(job.address.launcher) != launcher && job.address.is_orphaned();
            if !is_over {
                continue;
            }
            if lanes().each().all(|mut lane| forget(&mut lane, &job)) {
                // SAFETY: no lane has a channel with it, and all else that reaches into it has a `JobRefs`.
                unsafe { self.peers.remove(&job) };
            }
            // Its last packets may have completed what another thread sleeps for.
            self.control.wakeup.wake();
        }
    }
}

/// Closes a lane's channels with a job that is over, and fails what was under way. False if some must stay.
fn forget(lane: &mut Lane, job: &OtherJob) -> bool {
    lane.drain(|peer| job.has(peer));
    let peers = Vec::from_iter(lane.channels.local.pairs.keys().copied().filter(|&peer| job.has(peer)));
    peers.into_iter().all(|peer| {
        lane.lose_peer(peer, error!(ProcAborted, "a message is under way to or from a job that has ended"));
        // SAFETY: all the job's ranks have ended.
        unsafe { lane.close(peer) }
    })
}
