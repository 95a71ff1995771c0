//! The table of the processes that this one can reach.
//!
//! It is a list of jobs, each with a run of [`Peer`] numbers. Its own job comes first, and takes no lock.
//! Numbers are never used twice, so a group keeps its meaning when one of its jobs has been dropped.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::base::error::error;
use crate::base::lock::lock;
use crate::base::{Peer, Rank, Result};
use crate::job::control::request::JobAddress;
use crate::job::{ControlBlock, JobMemory};

/// What all processes call one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct ProcessName {
    /// Its job's seed.
    pub job: u64,
    /// Its number in that job.
    pub rank: u32,
}

impl ProcessName {
    /// Stands for it where no communicator gives it a rank. Seeds are random, so two all but never agree.
    pub fn as_source(self) -> Rank {
        Rank((self.job as u32).wrapping_add(self.rank) & i32::MAX as u32)
    }
}

/// A process on this machine. One of another job is valid until that is [removed](Peers::remove).
#[derive(Clone, Copy)]
pub struct LocalPeer {
    pub name: ProcessName,
    /// Its job's memory, which holds its control block, its pools and the rings towards it.
    pub memory: &'static JobMemory,
    pub control: &'static ControlBlock,
}

/// Another job, whose memory this process has mapped.
pub struct OtherJob {
    pub address: JobAddress,
    pub memory: JobMemory,
    first: u32,
    /// Whether this process's launcher takes it to be connected to that job.
    pub is_connected: AtomicBool,
}

impl OtherJob {
    pub fn has(&self, peer: Peer) -> bool {
        (peer.0.wrapping_sub(self.first) as usize) < self.address.size
    }
}

pub struct Peers {
    seed: u64,
    memory: &'static JobMemory,
    controls: &'static [ControlBlock],
    others: Mutex<Others>,
}

struct Others {
    /// The first number and the seed of each job that there has been, in order.
    runs: Vec<(u32, u64)>,
    next: u32,
    /// By seed.
    mapped: FxHashMap<u64, Arc<OtherJob>>,
}

impl Peers {
    /// The table of a process in this job.
    pub fn new(seed: u64, memory: &'static JobMemory) -> Self {
        let controls = memory.control_blocks();
        let others = Others { runs: Vec::new(), next: controls.len() as u32, mapped: FxHashMap::default() };
        Self { seed, memory, controls, others: Mutex::new(others) }
    }

    /// Whether a peer is of this process's own job.
    #[inline]
    pub fn is_own(&self, peer: Peer) -> bool {
        peer.index() < self.controls.len()
    }

    #[inline]
    pub fn get(&self, peer: Peer) -> LocalPeer {
        let Some(control) = self.controls.get(peer.index()) else { return self.get_other(peer) };
        LocalPeer { name: ProcessName { job: self.seed, rank: peer.0 }, memory: self.memory, control }
    }

    #[cold]
    fn get_other(&self, peer: Peer) -> LocalPeer {
        let name = self.name(peer);
        let job = self.other_job(name.job).expect("a process is addressed after its job has ended");
        // SAFETY: the table keeps the job until `remove`, whose caller vouches that nothing uses it any more.
        let memory = unsafe { &*std::ptr::from_ref(&job.memory) };
        LocalPeer { name, memory, control: &memory.control_blocks()[name.rank as usize] }
    }

    pub fn name(&self, peer: Peer) -> ProcessName {
        if self.is_own(peer) {
            return ProcessName { job: self.seed, rank: peer.0 };
        }
        let runs = &lock(&self.others).runs;
        let (first, job) = runs[runs.partition_point(|&(first, _)| first <= peer.0) - 1];
        ProcessName { job, rank: peer.0 - first }
    }

    pub fn find(&self, ProcessName { job, rank }: ProcessName) -> Peer {
        let first =
            if job == self.seed { 0 } else { self.other_job(job).expect("only known jobs call").first };
        Peer(first + rank)
    }

    /// The other job with this seed, while it is mapped.
    pub fn other_job(&self, seed: u64) -> Option<Arc<OtherJob>> {
        lock(&self.others).mapped.get(&seed).cloned()
    }

    /// The other jobs that nothing but the table holds.
    pub fn unreferenced(&self) -> Vec<Arc<OtherJob>> {
        lock(&self.others).mapped.values().filter(|job| Arc::strong_count(job) == 1).cloned().collect()
    }

    /// Gives the next numbers to the ranks of a job.
    pub fn add(&self, address: JobAddress, memory: JobMemory) -> Result<Arc<OtherJob>> {
        let mut others = lock(&self.others);
        let first = others.next;
        let too_many = || error!(NoMem, "this process has met 2^32 others, which is the limit");
        others.next = first.checked_add(address.size as u32).ok_or_else(too_many)?;
        others.runs.push((first, address.seed));
        let job = Arc::new(OtherJob { address, memory, first, is_connected: AtomicBool::new(false) });
        others.mapped.insert(address.seed, job.clone());
        Ok(job)
    }

    /// Drops a job, and with it its memory.
    ///
    /// # Safety
    /// No [`LocalPeer`] of it, and nothing that was taken from one, is used again.
    pub unsafe fn remove(&self, job: &OtherJob) {
        lock(&self.others).mapped.remove(&job.address.seed);
    }
}
