//! This process as a rank. MPI, its sessions, OpenSHMEM and the Rust interface share it.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::envelope::Context;
use super::peers::{Peers, ProcessName};
use crate::base::lock::threaded;
use crate::base::{Error, Peer, Result};
use crate::job::memory::balance::Balance;
use crate::job::{ControlBlock, JobMemory, LANES, Membership};
use crate::shm::Wakeup;

static ENGINE: OnceLock<Engine> = OnceLock::new();

/// A rank's state. That of a process lives until the process ends, so that MPI can be started again.
pub struct Engine {
    pub control: &'static ControlBlock,
    pub balance: Balance,
    pub peers: Peers,
    /// How many of this node's ranks are in a long sleep.
    pub(super) long_sleepers: &'static AtomicU32,
    job: &'static Membership,
    spans_nodes: bool,
    /// The contexts that this rank has made.
    contexts: AtomicU64,
}

/// This process's place in its job, once it has joined.
pub fn joined() -> Option<&'static Membership> {
    ENGINE.get().map(Engine::job)
}

/// The engine of this process, which must have joined its job.
#[inline(always)]
pub fn engine() -> &'static Engine {
    ENGINE.get().expect("the engine is used before it is acquired")
}

impl Engine {
    pub fn new(job: &'static Membership) -> Self {
        Self {
            control: &job.memory.control_blocks()[job.rank],
            balance: Balance::new(&job.memory, job.settings.balance),
            peers: Peers::new(job.seed, &job.memory),
            long_sleepers: &job.memory.state().long_sleepers,
            job,
            spans_nodes: job.spans_nodes(),
            contexts: AtomicU64::new(0),
        }
    }

    /// Makes it the one that [`engine`] gives.
    pub fn install(self) -> &'static Self {
        ENGINE.get_or_init(|| self)
    }

    #[inline(always)]
    pub fn job(&self) -> &'static Membership {
        self.job
    }

    /// Whether more ranks are awake, of all jobs here, than affinity and quota allow to run at once.
    #[inline(always)]
    pub fn is_oversubscribed(&self) -> bool {
        let surplus = self.control.rx.oversubscription();
        surplus > 0 && surplus > self.long_sleepers.load(Relaxed)
    }

    /// Whether another rank needs this one's CPU, by their number or by where they run now.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.balance.shares_cpu() || self.is_oversubscribed()
    }

    /// Follows a yield, which has `switched` if it let another thread run.
    #[inline]
    pub(super) fn note_yield(&self, switched: bool) {
        self.balance.yielded(switched);
        self.spread_out();
    }

    #[inline]
    pub(super) fn spread_out(&self) {
        // Ranks that sleep do not count here: on a busy machine they soon need the CPU again.
        if self.control.rx.oversubscription() == 0 {
            self.balance.move_apart_if_due();
        }
    }

    /// Whether the job has ranks on other nodes.
    #[inline(always)]
    pub fn spans_nodes(&self) -> bool {
        self.spans_nodes
    }

    /// Whether a peer is on another node. Only the network reaches it: its control block here is blank.
    #[inline(always)]
    pub fn is_remote(&self, peer: Peer) -> bool {
        self.spans_nodes && self.job.locality.is_remote(peer)
    }

    /// This process in its own peer table.
    #[inline]
    pub fn me(&self) -> Peer {
        Peer(self.job.rank as u32)
    }

    /// A context that no rank has made before or will make again.
    ///
    /// The ranks of a job take turns along a run of numbers that starts at the job's random seed. Among
    /// 2^58 numbers, the runs of two jobs all but never meet.
    pub fn new_context(&self) -> Context {
        let made = self.contexts.fetch_add(1, Relaxed);
        let number = self.job.seed.wrapping_add(made * self.job.size as u64 + self.job.rank as u64);
        // One lane is cheaper to poll than many, so only threads spread out.
        Context::new(number, if threaded() { (made as usize + 1) % LANES } else { 0 })
    }

    /// What wakes a peer. That is due after any store to shared memory that it may be waiting for.
    #[inline]
    pub fn wakeup(&self, peer: Peer) -> &'static Wakeup {
        &self.peers.get(peer).control.wakeup
    }

    /// The memory of a peer's job, for as long as this process has a communicator with that peer.
    pub fn memory_of(&self, peer: Peer) -> &'static JobMemory {
        self.peers.get(peer).memory
    }

    /// What every process calls a peer. A [`Peer`] means something only in this one.
    pub fn name_of(&self, peer: Peer) -> ProcessName {
        self.peers.name(peer)
    }

    /// The peer with a name, which must be of a job that this process has a communicator with.
    pub fn peer_named(&self, name: ProcessName) -> Peer {
        self.peers.find(name)
    }

    /// Ends the job for a failure that no call can report, such as memory that runs out during progress.
    #[cold]
    pub fn abort(&self, error: &Error) -> ! {
        self.job.abort(1, &error.to_string())
    }

    #[inline(always)]
    pub fn or_abort<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.abort(&error))
    }
}
