//! The one engine of a process, which MPI, its sessions and the Rust interface share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::peers::{Peers, ProcessName};
use super::task::Tasks;
use super::{Context, wait};
use crate::base::lock::{Guard, Lock, threaded};
use crate::base::{Error, Peer, Result, counters};
use crate::diag::{crash, profile};
use crate::job::memory::balance::Balance;
use crate::job::{self, ControlBlock, JobMemory, LANES, Membership};
use crate::p2p::RemoteGroup;
use crate::p2p::lane::Lane;
use crate::shm::{Backoff, Padded, Wakeup};
use crate::transport::ofi;
use crate::transport::packet::{Handler, Kind};
use crate::transport::shm::budget::Budget;
use crate::transport::shm::rx::ShmRx;

static ENGINE: OnceLock<Engine> = OnceLock::new();
/// How many have acquired the engine and not released it.
static USERS: Mutex<usize> = Mutex::new(0);

/// This process as a rank. It lives until the process ends, so that it can be acquired again.
pub struct Engine {
    lanes: [Padded<Lock<Lane>>; LANES],
    pub control: &'static ControlBlock,
    pub dormant: &'static AtomicU32,
    pub balance: Balance,
    pub budget: Budget,
    pub peers: Peers,
    pub tasks: Tasks,
    job: &'static Membership,
    spans_nodes: bool,
    handlers: [OnceLock<Handler>; Kind::HANDLERS],
    /// The contexts that this rank has made.
    contexts: AtomicU64,
    /// Those who spawned this job, until a communicator has them.
    parents: Mutex<Option<RemoteGroup>>,
}

/// Starts to use the engine. The first call joins the job.
pub fn acquire() -> Result<&'static Engine> {
    let mut users = USERS.lock().unwrap_or_else(PoisonError::into_inner);
    let engine = match ENGINE.get() {
        Some(engine) if *users == 0 => {
            engine.job.rejoin();
            if engine.spans_nodes {
                ofi::resume();
            }
            engine
        }
        Some(engine) => engine,
        None => {
            let job = Box::leak(Box::new(job::join()?));
            let engine = ENGINE.get_or_init(|| Engine::new(job));
            crash::install(engine.job);
            job::memory::forking::install(engine.job);
            if engine.spans_nodes {
                // The other ranks wait for this one, so no handler could let it go on.
                engine.or_abort(ofi::start(engine.job));
            }
            if let Some(parents) = &job.parents {
                *engine.parents.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some(engine.connect(parents)?);
                job.release_parents();
            }
            engine
        }
    };
    engine.or_abort(profile::start(engine));
    *users += 1;
    counters::enable(engine.job.settings.counters);
    engine.control.set_left(false);
    engine.balance.arrive();
    Ok(engine)
}

/// Undoes one [`acquire`]. The last finishes the sends that are still under way, and leaves the job.
pub fn release() {
    let mut users = USERS.lock().unwrap_or_else(PoisonError::into_inner);
    *users -= 1;
    if *users == 0 {
        let engine = engine();
        // From here on it posts no receive, so two ranks with unmatched sends do not wait for each other.
        engine.control.set_left(true);
        (0..LANES).for_each(|lane| engine.lane(lane).watch.channels.iter().for_each(ShmRx::wake_sender));
        wait(|| (0..LANES).all(|lane| !engine.lane(lane).owes_a_peer()));
        if engine.spans_nodes {
            ofi::part();
        }
        engine.balance.leave();
        counters::report(engine.job.rank);
        profile::stop();
        engine.job.leave();
    }
}

/// This process's place in its job, once the engine has been acquired.
pub fn joined() -> Option<&'static Membership> {
    ENGINE.get().map(Engine::job)
}

/// The engine, which must have been acquired once.
#[inline(always)]
pub fn engine() -> &'static Engine {
    ENGINE.get().expect("the engine is used before it is acquired")
}

impl Engine {
    fn new(job: &'static Membership) -> Self {
        let station = &job.memory.control_blocks()[job.rank];
        Backoff::set_ranks_per_cpu(job.locality.ranks_per_cpu());
        let engine = Self {
            lanes: std::array::from_fn(|n| {
                // SAFETY: the interfaces above let two threads in only after `allow_threads`.
                Padded(unsafe { Lock::new(Lane::new(n, &station.rx.doorbells[n])) })
            }),
            control: station,
            dormant: job.memory.long_sleepers(),
            balance: Balance::new(&job.memory, job.settings.balance),
            budget: Budget::new(job.locality.ranks_here()),
            peers: Peers::new(job.seed, &job.memory),
            tasks: Tasks::new(),
            job,
            spans_nodes: job.spans_nodes(),
            handlers: Default::default(),
            contexts: AtomicU64::new(0),
            parents: Mutex::default(),
        };
        engine.register(Kind::CTS, Lane::on_cts);
        engine.register(Kind::CANCEL, Lane::on_retract);
        engine.register(Kind::NOTE, Lane::on_note);
        engine.register(Kind::INQUIRY, Lane::on_inquiry);
        engine.register(Kind::LEFT, Lane::on_left);
        engine
    }

    /// This rank's place in its job.
    #[inline(always)]
    pub fn job(&self) -> &'static Membership {
        self.job
    }

    /// Whether more ranks are awake, of all jobs here, than affinity and quota allow to run at once.
    #[inline(always)]
    pub fn is_oversubscribed(&self) -> bool {
        let surplus = self.control.rx.oversubscription();
        surplus > 0 && surplus > self.dormant.load(Relaxed)
    }

    /// Whether the job has ranks on other nodes.
    #[inline(always)]
    pub fn spans_nodes(&self) -> bool {
        self.spans_nodes
    }

    /// Whether a peer is on another node. Only the network reaches it: its station and memory here are blank.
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

    /// A peer's alarm. A ring is due after any store to shared memory that it may be waiting for.
    #[inline]
    pub fn wakeup(&self, peer: Peer) -> &'static Wakeup {
        &self.peers.get(peer).control.wakeup
    }

    /// The memory of a peer's job, for as long as this process has a communicator with that peer.
    pub fn memory_of(&self, peer: Peer) -> &'static JobMemory {
        self.peers.get(peer).memory
    }

    #[inline(always)]
    pub fn own_control_block(&self) -> &'static ControlBlock {
        self.control
    }

    /// A peer's public lines, for as long as this process has a communicator with it.
    pub fn control_block_of(&self, peer: Peer) -> &'static ControlBlock {
        self.peers.get(peer).control
    }

    /// What every process calls a peer. A [`Peer`] means something only in this one.
    pub fn name_of(&self, peer: Peer) -> ProcessName {
        self.peers.name(peer)
    }

    /// The peer with a name, which must be of a job that this process has a communicator with.
    pub fn peer_named(&self, name: ProcessName) -> Peer {
        self.peers.find(name)
    }

    /// Those who spawned this job, if any did. Only the first call gives them.
    pub fn take_parents(&self) -> Option<RemoteGroup> {
        self.parents.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Names the handler of a kind of packet, before any can arrive.
    pub fn register(&self, kind: Kind, handler: Handler) {
        assert!(self.handlers[kind.handler()].set(handler).is_ok(), "{kind:?} has a handler already");
    }

    pub fn handler(&self, kind: Kind) -> Handler {
        *self.handlers[kind.handler()].get().expect("a packet's kind has a handler")
    }

    #[inline(always)]
    pub fn lane(&self, number: usize) -> Guard<'_, Lane> {
        self.lanes[number].lock()
    }

    #[inline(always)]
    pub fn try_lane(&self, number: usize) -> Option<Guard<'_, Lane>> {
        self.lanes[number].try_lock()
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
