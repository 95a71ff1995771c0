//! Contexts, and the sessions on them.
//!
//! A context is never freed, only reused. So any thread can walk the list without a lock, and a destroyed
//! one gives a clear error: it has no PEs.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicUsize, fence};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use super::world::{is_forked, running};
use super::{Call, Members, Word, World, address, world};
use crate::base::error::{ensure, error};
use crate::base::lock::lock;
use crate::base::{Peer, Result};
use crate::runtime::{Enabled, Hook, Point};
use crate::shm::Padded;
use crate::shm::biased::BiasedLock;
use crate::shm::sync::enable_heavy_fence;
use crate::transport::Completion;
use crate::transport::ofi::Pace;
use crate::transport::rma::symmetric::{AreaRange, SymmetricAddress, SymmetricRange};
use crate::transport::rma::timer::{self, Found, Timed};
use crate::transport::rma::{Aggregator, Chain, RemoteBatcher};

static MAIN: Context = Context::new();

/// A numbering of PEs, and a stream of operations that is ordered and completed on its own.
pub struct Context {
    /// Like `local_size`, but zero in a session. One comparison so admits an access to the fast path.
    direct: AtomicU32,
    /// The same, but zero only while its chain holds something. See [`ContextRef::direct_store`].
    unqueued: AtomicU32,
    /// Its size if `start` and `stride` lead to numbers on this node. Zero if they lead to PEs of a world of several nodes.
    local_size: AtomicU32,
    size: AtomicU32,
    start: AtomicU32,
    stride: AtomicI32,
    /// What its maker calls its team.
    team: AtomicUsize,
    /// The one thread that uses it, or zero.
    owner: AtomicUsize,
    next: OnceLock<&'static Context>,
    guarded: Padded<Guarded>,
}

/// The state, which one of the program's threads owns at a time, and which the timer visits.
struct Guarded {
    state: BiasedLock<ContextState>,
    /// [`EMPTY`], [`QUEUED`] or [`OLD`]. It only tells the timer when a visit is due.
    age: AtomicU8,
}

const EMPTY: u8 = 0;
const QUEUED: u8 = 1;
/// The timer has found something queued, and the queues have not been empty since.
const OLD: u8 = 2;

struct ContextState {
    /// There is one while operations are chained.
    session: Option<Session>,
    chain: Chain,
    remote: Aggregator,
}

impl ContextState {
    #[inline(always)]
    fn issue(&mut self, pace: Pace) {
        self.chain.issue();
        self.remote.send(pace);
    }

    /// Tells threads that do not hold it what it has queued.
    #[inline(always)]
    fn publish(&self, context: &Context) {
        let (age, is_unqueued) = (&context.guarded.age, self.chain.is_empty());
        if is_unqueued && self.remote.is_empty() {
            age.store(EMPTY, Relaxed);
        } else if age.load(Relaxed) == EMPTY {
            age.store(QUEUED, Relaxed);
        }
        // A thread that finds the chain empty comes after all that was in it.
        context.unqueued.store(if is_unqueued { context.local_size.load(Relaxed) } else { 0 }, Release);
    }
}

/// An address in the process of a PE on another node.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    pub pe: Peer,
    pub address: usize,
}

/// Where some words of a PE are.
pub enum Location<W> {
    Local(AreaRange<W>),
    Remote(RemoteAddress),
}

/// What names a context.
pub trait ContextRef: Copy {
    /// Whether it is known at compile time to number PEs as the world does.
    const IS_WORLD: bool = false;

    fn context(self) -> &'static Context;

    /// The number of one of its PEs on this node, or else in the world. See `Context::local_size`.
    #[inline(always)]
    fn number(self, pe: i32) -> u32 {
        if Self::IS_WORLD {
            return pe as u32;
        }
        let context = self.context();
        context.start.load(Relaxed).wrapping_add_signed(pe.wrapping_mul(context.stride.load(Relaxed)))
    }

    /// So many words on a PE of this node, if nothing is unusual and no session is open.
    #[inline(always)]
    fn direct<W: Word>(self, at: SymmetricAddress, count: usize, pe: i32) -> Option<AreaRange<W>> {
        let is_valid = (pe as u32) < self.context().direct.load(Acquire);
        let range = is_valid.then(|| SymmetricRange::find(at.as_ptr(), count))??;
        // SAFETY: the limit is at most `local_size`, below which each PE has an area.
        Some(unsafe { range.in_area(self.number(pe)) })
    }

    /// The same for plain stores, also in a session whose chain is empty.
    ///
    /// The processor overlaps the misses of stores by itself, so they are queued only to keep their order.
    #[inline(always)]
    fn direct_store<W: Word>(self, at: SymmetricAddress, count: usize, pe: i32) -> Option<AreaRange<W>> {
        let is_valid = (pe as u32) < self.context().unqueued.load(Acquire);
        let range = is_valid.then(|| SymmetricRange::find(at.as_ptr(), count))??;
        // SAFETY: as above.
        Some(unsafe { range.in_area(self.number(pe)) })
    }

    /// Where one or more words are on any PE. If they are not symmetric, the job ends.
    #[inline(always)]
    fn locate<W: Word>(self, at: SymmetricAddress, count: usize, pe: i32, call: Call) -> Location<W> {
        #[inline(never)]
        fn home(pe: u32) -> (Option<u32>, usize) {
            world().home_of(pe)
        }
        let (context, size, address) = (self.context(), size_of::<W>(), at.as_ptr());
        let (pe, range) = match SymmetricRange::find(address, count) {
            Some(range) if (pe as u32) < context.local_size.load(Relaxed) => {
                // SAFETY: below `local_size` each PE has an area.
                return Location::Local(unsafe { range.in_area(self.number(pe)) });
            }
            Some(range) if (pe as u32) < context.size.load(Relaxed) => (self.number(pe), range),
            _ => {
                let (pe, offset) = context.explain(address, count * size, size, pe, call);
                (pe, SymmetricRange::at(offset, count))
            }
        };
        std::hint::cold_path();
        match home(pe) {
            // SAFETY: that is the area of a PE of the world, and `explain` refuses an empty range.
            (Some(area), _) => Location::Local(unsafe { range.in_area(area) }),
            (None, area) => Location::Remote(RemoteAddress { pe: Peer(pe), address: area + range.offset() }),
        }
    }
}

/// The default context.
#[derive(Clone, Copy)]
pub struct Main;

impl ContextRef for Main {
    const IS_WORLD: bool = true;

    #[inline(always)]
    fn context(self) -> &'static Context {
        &MAIN
    }
}

impl ContextRef for &'static Context {
    #[inline(always)]
    fn context(self) -> &'static Context {
        self
    }
}

impl Context {
    /// One without PEs.
    pub const fn new() -> Self {
        let state = ContextState { session: None, chain: Chain::new(), remote: Aggregator::new() };
        // SAFETY: the interfaces let two threads in only after `allow_threads`.
        let state = unsafe { BiasedLock::new(state) };
        Self {
            direct: AtomicU32::new(0),
            unqueued: AtomicU32::new(0),
            local_size: AtomicU32::new(0),
            size: AtomicU32::new(0),
            start: AtomicU32::new(0),
            stride: AtomicI32::new(1),
            team: AtomicUsize::new(0),
            owner: AtomicUsize::new(0),
            next: OnceLock::new(),
            guarded: Padded(Guarded { state, age: AtomicU8::new(EMPTY) }),
        }
    }

    #[inline(always)]
    pub fn main() -> &'static Self {
        &MAIN
    }

    /// A new one. A `private` one is used only by the calling thread.
    pub fn create(members: Members, team: usize, private: bool) -> &'static Self {
        static MAKING: Mutex<()> = Mutex::new(());
        let _making = lock(&MAKING);
        let mut context = &MAIN;
        while context.is_live() {
            context = context.next.get_or_init(|| Box::leak(Box::new(Self::new())));
        }
        context.team.store(team, Relaxed);
        context.owner.store(if private { this_thread() } else { 0 }, Relaxed);
        context.open(members);
        context
    }

    pub(super) fn open(&self, Members { start, stride, size, among }: Members) {
        let local_size = if among.is_none() && world().spans_nodes() { 0 } else { size };
        self.with_state(|_| {
            self.start.store(start, Relaxed);
            self.stride.store(stride, Relaxed);
            self.local_size.store(local_size, Relaxed);
            self.direct.store(local_size, Relaxed);
            self.size.store(size, Release);
        });
    }

    /// Completes its operations, and leaves it for reuse.
    pub fn destroy(&self, call: Call) {
        self.stop_session();
        self.quiet(call);
        self.with_state(|_| {
            self.direct.store(0, Relaxed);
            self.local_size.store(0, Relaxed);
        });
        self.size.store(0, Release);
    }

    /// All that are live.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        std::iter::successors(Some(&MAIN), |context| context.next.get().copied()).filter(|it| it.is_live())
    }

    pub fn is_live(&self) -> bool {
        self.size.load(Acquire) != 0
    }

    pub fn team(&self) -> usize {
        self.team.load(Relaxed)
    }

    /// Chains its operations from now on.
    pub fn start_session(&self) {
        self.with_state(|state| {
            state.session = state.session.take().or_else(Session::open);
            state.session.as_ref().inspect(|_| self.direct.store(0, Relaxed));
        });
    }

    /// Issues its chain, and chains no more.
    pub fn stop_session(&self) {
        self.with_state(|state| {
            state.issue(Pace::Now);
            state.session = None;
            // Other threads take the fast path from here on, and so after the chain.
            self.direct.store(self.local_size.load(Relaxed), Release);
        });
    }

    #[inline(always)]
    fn with_state<R>(&self, work: impl FnOnce(&mut ContextState) -> R) -> R {
        self.guarded.state.own(|state| {
            let result = work(state);
            state.publish(self);
            result
        })
    }

    /// Shows `work` the chain, if a session is open.
    #[inline(always)]
    pub(super) fn with_chain<R>(&self, work: impl FnOnce(Option<&mut Chain>) -> R) -> R {
        self.with_state(|state| work(state.session.as_ref().map(|_| &mut state.chain)))
    }

    /// Lets `work` add operations towards another node. At [`Pace::Now`] and outside a session it sends them.
    #[inline(never)]
    pub(super) fn issue_remote(&self, pe: Peer, pace: Pace, work: impl FnOnce(&mut RemoteBatcher)) {
        self.with_state(|state| {
            state.remote.issue(pe, work);
            if pace == Pace::Now && state.session.is_none() {
                state.remote.send(Pace::Now);
            }
        });
    }

    /// Issues what has been queued since the last such call. Says whether anything was queued.
    fn issue_if_old(&self) -> bool {
        let Guarded { state, age, .. } = &*self.guarded;
        let found = age.compare_exchange(QUEUED, OLD, Relaxed, Relaxed);
        if found == Err(OLD) {
            // An owner that is never found outside goes on queueing, and so fills the queues.
            state.try_visit(|state| {
                // The program may have emptied them and queued more since the look.
                if age.load(Relaxed) == OLD {
                    state.issue(Pace::Soon);
                    state.publish(self);
                }
            });
        }
        found != Err(EMPTY)
    }

    /// Whether it may have operations that are not complete. A forked child has a copy, which is its parent's.
    #[inline(always)]
    fn may_be_busy(&self) -> bool {
        self.unqueued.load(Acquire) == 0 && !is_forked()
    }

    /// Issues its chain, and at some pace sends its batches.
    #[inline(always)]
    pub(super) fn issue(&self, pace: Pace) {
        #[inline(never)]
        fn slow(context: &Context, pace: Pace) {
            context.with_state(|state| state.issue(pace));
        }
        if self.may_be_busy() {
            slow(self, pace);
        }
    }

    /// Orders its earlier operations before its later ones.
    #[inline(always)]
    pub fn fence(&self) {
        self.issue(Pace::Soon);
        fence(Release);
    }

    /// Completes its operations. All PEs can see them before this one reads anything more.
    #[inline(always)]
    pub fn quiet(&self, call: Call) {
        #[inline(never)]
        fn slow(context: &Context, call: Call) {
            let flushing = context.with_state(|state| {
                state.chain.issue();
                state.remote.start_flush()
            });
            if !flushing.is_empty() {
                call.wait_for_remote(|| {
                    crate::runtime::wait(|| flushing.iter().all(Completion::is_done));
                    flushing.iter().try_for_each(Completion::outcome)
                });
            }
        }
        if self.may_be_busy() {
            slow(self, call);
        }
        fence(SeqCst);
    }

    /// The world's number for a PE that the program named, about `address`.
    pub fn check_pe(&'static self, pe: i32, address: *const u8) -> Result<u32> {
        running()?;
        let size = self.size.load(Relaxed);
        ensure!(size > 0, Arg, "the context is SHMEM_CTX_INVALID, or has been destroyed");
        if pe as u32 >= size {
            let about =
                if address.is_null() { String::new() } else { format!(", for the address {address:p}") };
            return Err(error!(Rank, "there is no PE {pe}{about}: the PEs are 0 to {}", size - 1));
        }
        let (number, is_local) = (self.number(pe), self.local_size.load(Relaxed) > 0);
        Ok(world().shared.members.get(number as i32).filter(|_| is_local).unwrap_or(number))
    }

    /// The PE of the world and the offset for `len` bytes that are unusual, or else the end of the job.
    #[cold]
    #[inline(never)]
    fn explain(&'static self, at: *const u8, len: usize, align: usize, pe: i32, call: Call) -> (u32, usize) {
        assert!(len > 0);
        let world_pe = call.check(self.check_pe(pe, at));
        (world_pe, call.check(address::explain(at, len, align, world_pe, pe)))
    }
}

impl World {
    /// Makes the next sync a barrier, which completes the default context's operations. On one node each is.
    #[inline(always)]
    pub(super) fn quiet_if_remote(&self) {
        if self.spans_nodes() {
            MAIN.quiet(Call::UNNAMED);
        }
    }

    /// Returns once all PEs have called it, and their operations on the default context are complete.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.quiet_if_remote();
        self.team.sync()
    }
}

fn this_thread() -> usize {
    nix::sys::pthread::pthread_self() as usize
}

/// Issues every chain that the calling thread may use.
static ISSUE_ALL: Hook = Hook::new(Point::Flush, |_| {
    let me = this_thread();
    let usable = Context::all().filter(|context| [0, me].contains(&context.owner.load(Relaxed)));
    usable.for_each(|context| context.issue(Pace::Now));
    false
});

static SESSIONS: LazyLock<Arc<Mutex<Sessions>>> = LazyLock::new(Arc::default);

/// The timer issues what sessions have queued for too long, since a PE may be polling with plain loads.
#[derive(Default)]
struct Sessions {
    open: usize,
    is_watched: bool,
    /// The timer's looks in a row that found nothing queued.
    in_vain: u32,
}

/// While one exists, every wait and the timer issue what is queued.
struct Session {
    _flushing: Enabled,
}

impl Session {
    /// There is none if the system denies the timer its thread or its fence. Then nothing may be queued.
    fn open() -> Option<Self> {
        static HAS_FENCE: LazyLock<bool> = LazyLock::new(enable_heavy_fence);
        let mut sessions = HAS_FENCE.then(|| lock(&SESSIONS))?;
        timer::watch((!sessions.is_watched).then(|| Arc::downgrade(&*SESSIONS) as Weak<dyn Timed>)).ok()?;
        *sessions = Sessions { open: sessions.open + 1, is_watched: true, in_vain: 0 };
        Some(Self { _flushing: ISSUE_ALL.enabled() })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        lock(&SESSIONS).open -= 1;
    }
}

impl Timed for Mutex<Sessions> {
    fn look(&self) -> Found {
        /// After so many looks in vain, the timer may slow down.
        const PATIENCE: u32 = 16;
        let busy = Context::all().filter(|context| context.issue_if_old()).count();
        let mut sessions = lock(self);
        sessions.in_vain = if busy > 0 { 0 } else { sessions.in_vain.saturating_add(1) };
        sessions.is_watched = sessions.open > 0 || sessions.in_vain < PATIENCE;
        match sessions.is_watched {
            true if sessions.in_vain < PATIENCE => Found::Expected,
            true => Found::Blocked,
            false => Found::Nothing,
        }
    }
}
