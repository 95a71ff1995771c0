//! Contexts, and the sessions on them.
//!
//! A context is never freed, only reused. So any thread can walk the list without a lock, and a destroyed
//! one gives a clear error: it has no PEs.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicUsize, fence};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::address::{self, LocalOffset, Location};
use super::biased::{Biased, Owned};
use super::chain::Chain;
use super::outbox::Outbox;
use super::timer::Timed;
use super::{Call, Members, World, runtime, world};
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::base::lock::{Guard, Lock};
use crate::runtime::Deferral;
use crate::shm::Padded;
use crate::shm::sync::UnsafeCell;
use crate::transport::ofi::{Completion, Pace};

static MAIN: Context = Context::new();

/// A numbering of PEs, and a stream of operations that is ordered and completed on its own.
pub struct Context {
    /// Like `seated`, but zero in a session. One comparison so admits an access to the direct way.
    direct: AtomicU32,
    /// The same, but zero only while its chain holds something. See [`ContextRef::direct_store`].
    unqueued: AtomicU32,
    /// Its size if `start` and `stride` lead to seats. Zero if they lead to PEs of a world of several nodes.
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

/// A session, which the program's threads take turns to own, and which the [timer](super::timer) visits.
struct Guarded {
    turn: Lock<()>,
    session: Biased<ContextState>,
    /// [`EMPTY`], [`QUEUED`] or [`OLD`]. It only tells the timer when a visit is due.
    age: AtomicU8,
}

const EMPTY: u8 = 0;
const QUEUED: u8 = 1;
/// The timer has found something queued, and the queues have not been empty since.
const OLD: u8 = 2;

pub(super) struct ContextState {
    /// There is one while operations are chained.
    open: Option<(Deferral, Timed)>,
    chain: Chain,
    pub outbox: Outbox,
}

impl ContextState {
    /// The chain, if operations go there.
    #[inline(always)]
    pub fn chain(&mut self) -> Option<&mut Chain> {
        self.open.as_ref().map(|_| &mut self.chain)
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Ends a write to another node.
    #[inline(always)]
    pub fn send_unless_open(&mut self) {
        if !self.is_open() {
            self.outbox.issue(Pace::Now);
        }
    }

    #[inline(always)]
    fn issue(&mut self, pace: Pace) {
        self.chain.issue();
        self.outbox.issue(pace);
    }

    /// Tells threads that do not hold it what it has queued.
    #[inline(always)]
    fn publish(&self, context: &Context) {
        let (age, is_unqueued) = (&context.guarded.age, self.chain.is_empty());
        if is_unqueued && self.outbox.is_empty() {
            age.store(EMPTY, Relaxed);
        } else if age.load(Relaxed) == EMPTY {
            age.store(QUEUED, Relaxed);
        }
        // A thread that finds the chain empty comes after all that was in it.
        context.unqueued.store(if is_unqueued { context.local_size.load(Relaxed) } else { 0 }, Release);
    }
}

/// A context's session, for one thread at a time.
pub(super) struct StateGuard<'a> {
    context: &'a Context,
    session: Owned<'a, ContextState>,
    _turn: Guard<'a, ()>,
}

impl Deref for StateGuard<'_> {
    type Target = ContextState;

    #[inline(always)]
    fn deref(&self) -> &ContextState {
        &self.session
    }
}

impl DerefMut for StateGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut ContextState {
        &mut self.session
    }
}

impl Drop for StateGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.session.publish(self.context);
    }
}

/// What names a context.
pub trait ContextRef: Copy {
    /// Whether it is known at compile time to number PEs as the world does.
    const IS_WORLD: bool = false;

    fn context(self) -> &'static Context;

    /// The seat of one of its PEs, or the world's number for it. See `Context::seated`.
    #[inline(always)]
    fn number(self, pe: i32) -> u32 {
        if Self::IS_WORLD {
            return pe as u32;
        }
        let context = self.context();
        context.start.load(Relaxed).wrapping_add_signed(pe.wrapping_mul(context.stride.load(Relaxed)))
    }

    /// The spot for a place, if nothing is unusual and no session is open.
    #[inline(always)]
    fn direct(self, pe: i32, place: impl FnOnce() -> Option<usize>) -> Option<LocalOffset> {
        self.admit(&self.context().direct, pe, place)
    }

    /// The same for plain stores, also in a session whose chain is empty.
    ///
    /// The processor overlaps the misses of stores by itself, so they are queued only to keep their order.
    #[inline(always)]
    fn direct_store(self, pe: i32, place: impl FnOnce() -> Option<usize>) -> Option<LocalOffset> {
        self.admit(&self.context().unqueued, pe, place)
    }

    /// The spot for a place, if the PE is below a limit.
    #[inline(always)]
    fn admit(self, limit: &AtomicU32, pe: i32, place: impl FnOnce() -> Option<usize>) -> Option<LocalOffset> {
        if pe as u32 >= limit.load(Acquire) {
            return None;
        }
        Some(LocalOffset { offset: place()?, local_pe: self.number(pe) })
    }

    /// The way to an aligned word. If there is none, the job ends.
    #[inline(always)]
    fn locate_word<W>(self, address: *const u8, pe: i32, call: Call) -> Location {
        self.route(address::offset_of_word::<W>(address), pe, || {
            self.context().locate_unusual(address, size_of::<W>(), size_of::<W>(), pe, call)
        })
    }

    /// The way to `len` bytes, which is not zero. If there is none, the job ends.
    #[inline(always)]
    fn locate(self, address: *const u8, len: usize, align: usize, pe: i32, call: Call) -> Location {
        let place = address::place(address, len).filter(|_| address.addr() & (align - 1) == 0);
        self.route(place, pe, || self.context().locate_unusual(address, len, align, pe, call))
    }

    /// The way to a usual place on a valid PE, or else to the PE of the world and the place that `unusual` gives.
    #[inline(always)]
    fn route(self, place: Option<usize>, pe: i32, unusual: impl FnOnce() -> (u32, usize)) -> Location {
        let (pe, place) = match place {
            Some(place) if (pe as u32) < self.context().local_size.load(Relaxed) => {
                return Location::Local(LocalOffset { local_pe: self.number(pe), offset: place });
            }
            Some(place) if (pe as u32) < self.context().size.load(Relaxed) => (self.number(pe), place),
            _ => unusual(),
        };
        std::hint::cold_path();
        Location::to(pe, place)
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
        let value = UnsafeCell::new(ContextState { open: None, chain: Chain::new(), outbox: Outbox::new() });
        let session = Biased { owner: AtomicU32::new(0), visitor: AtomicU32::new(0), value };
        // SAFETY: the interfaces above let two threads in only after `allow_threads`.
        let turn = unsafe { Lock::new(()) };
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
            guarded: Padded(Guarded { turn, session, age: AtomicU8::new(EMPTY) }),
        }
    }

    #[inline(always)]
    pub fn main() -> &'static Self {
        &MAIN
    }

    /// A new one. A `private` one is used only by the calling thread.
    pub fn create(members: Members, team: usize, private: bool) -> &'static Self {
        static MAKING: Mutex<()> = Mutex::new(());
        let _making = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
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
        let seated = if among.is_none() && world().spans_nodes() { 0 } else { size };
        let _held = self.session();
        self.start.store(start, Relaxed);
        self.stride.store(stride, Relaxed);
        self.size.store(size, Relaxed);
        self.local_size.store(seated, Relaxed);
        self.direct.store(seated, Relaxed);
    }

    /// Completes its operations, and leaves it for reuse.
    pub fn destroy(&self, call: Call) {
        self.stop_session();
        self.quiet(call);
        let _held = self.session();
        self.direct.store(0, Relaxed);
        self.local_size.store(0, Relaxed);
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
        let mut session = self.session();
        if !session.is_open()
            && let Some(timed) = Timed::new()
        {
            session.open = Some((Deferral::new(issue_all), timed));
            self.direct.store(0, Relaxed);
        }
    }

    /// Issues its chain, and chains no more.
    pub fn stop_session(&self) {
        let mut session = self.session();
        session.issue(Pace::Now);
        session.open = None;
        // Other threads go the direct way from here on, and so after the chain.
        self.direct.store(self.local_size.load(Relaxed), Release);
    }

    #[inline(always)]
    pub(super) fn session(&self) -> StateGuard<'_> {
        let _turn = self.guarded.turn.lock();
        // SAFETY: the turn admits one owner, and outlasts it.
        StateGuard { context: self, session: unsafe { self.guarded.session.own() }, _turn }
    }

    /// Issues what has been queued since the last such call. Says whether anything was queued.
    ///
    /// # Safety
    /// No other thread calls it meanwhile.
    pub(super) unsafe fn issue_if_old(&self) -> bool {
        let Guarded { session, age, .. } = &*self.guarded;
        let found = age.compare_exchange(QUEUED, OLD, Relaxed, Relaxed);
        if found == Err(OLD) {
            // An owner that is never found outside goes on queueing, and so fills the queues.
            // SAFETY: the caller's promise.
            unsafe {
                session.try_visit(|session| {
                    // The program may have emptied them and queued more since the look.
                    if age.load(Relaxed) == OLD {
                        session.issue(Pace::Soon);
                        session.publish(self);
                    }
                });
            }
        }
        found != Err(EMPTY)
    }

    /// Whether it may have operations that are not complete. A forked child has a copy, which is its parent's.
    #[inline(always)]
    fn may_be_busy(&self) -> bool {
        self.unqueued.load(Acquire) == 0 && !runtime::is_forked()
    }

    /// Issues its chain, and at some pace its outbox.
    #[inline(always)]
    pub(super) fn issue(&self, pace: Pace) {
        #[inline(never)]
        fn indirectly(context: &Context, pace: Pace) {
            context.session().issue(pace);
        }
        if self.may_be_busy() {
            indirectly(self, pace);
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
        fn indirectly(context: &Context, call: Call) {
            let mut session = context.session();
            session.chain.issue();
            if session.outbox.is_busy() {
                let open = session.outbox.close();
                drop(session);
                if !open.is_empty() {
                    call.wait(|| open.iter().all(Completion::is_done));
                }
            }
        }
        if self.may_be_busy() {
            indirectly(self, call);
        }
        fence(SeqCst);
    }

    /// The world's number for a PE that the program named, about `address`.
    pub fn check_pe(&'static self, pe: i32, address: *const u8) -> Result<u32> {
        runtime::running()?;
        let size = self.size.load(Relaxed);
        ensure!(size > 0, Arg, "the context is SHMEM_CTX_INVALID, or has been destroyed");
        if pe as u32 >= size {
            let about =
                if address.is_null() { String::new() } else { format!(", for the address {address:p}") };
            return Err(error!(Rank, "there is no PE {pe}{about}: the PEs are 0 to {}", size - 1));
        }
        let (number, is_seat) = (self.number(pe), self.local_size.load(Relaxed) > 0);
        Ok(world().shared.members.get(number as i32).filter(|_| is_seat).unwrap_or(number))
    }

    #[cold]
    #[inline(never)]
    fn locate_unusual(
        &'static self,
        address: *const u8,
        len: usize,
        align: usize,
        pe: i32,
        call: Call,
    ) -> (u32, usize) {
        let world_pe = call.check(self.check_pe(pe, address));
        (world_pe, call.check(address::explain(address, len, align, world_pe, pe)))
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
fn issue_all() {
    let me = this_thread();
    let usable = Context::all().filter(|context| [0, me].contains(&context.owner.load(Relaxed)));
    usable.for_each(|context| context.issue(Pace::Now));
}
