//! The one routine in which every call waits, and the progress that it makes meanwhile.
//!
//! Futures here are polled again and again, so none keeps a waker. Waking means "something moved,
//! do not sleep yet". Another rank that makes a future ready must ring [`Engine::alarm`].

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{self, Poll, RawWaker, RawWakerVTable, Waker};

use super::{Engine, engine, issue_deferred};
use crate::base::lock::threaded;
use crate::diag::deadlock::probe::{self, Stretch};
use crate::diag::profile;
use crate::job::LANES;
use crate::p2p::receive;
use crate::shm::{Backoff, Wakeup};
use crate::transport::ofi;

/// A thread that waits on one lane leaves the others to their own threads, but for one round in so many.
const ROUNDS_AT_HOME: u32 = 64;
/// A round of progress takes as long as a cache line to cross, so a wait for one begins with so many bare looks.
const BARE_POLLS: u32 = 32;
/// A rank that only tests gives back idle memory after so many tests in vain.
const TESTS_A_TRIM: u32 = 1024;

/// Waits until `ready` says yes.
#[inline]
pub fn wait(mut ready: impl FnMut() -> bool) {
    wait_on(None, |_| ready().then_some(()));
}

/// Waits until `look` gives a value.
#[inline]
pub fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    wait_on(None, |_| look())
}

/// Like [`wait_for`], on the user's own memory. A plain store to that wakes nobody, so no sleep is long.
#[inline(always)]
pub fn wait_for_memory<T>(mut look: impl FnMut() -> Option<T>) -> T {
    wait_with(Backoff::polling(), None, true, |_| look())
}

/// Like [`wait_for`], on what another rank stores in shared memory, with no help from this one's progress.
#[inline(always)]
pub fn wait_for_store<T>(mut look: impl FnMut() -> Option<T>) -> T {
    wait_with(
        Backoff::default(),
        None,
        true,
        #[inline(always)]
        |_| look(),
    )
}

/// Waits for a future.
#[inline(always)]
pub fn block_on<F: Future>(future: F) -> F::Output {
    drive(future, false)
}

/// [`wait_for_store`] for a future.
#[inline(always)]
pub fn block_on_stores<F: Future>(future: F) -> F::Output {
    drive(future, true)
}

#[inline(always)]
fn drive<F: Future>(future: F, glances: bool) -> F::Output {
    let mut future = pin!(future);
    wait_with(
        Backoff::default(),
        None,
        glances,
        #[inline(always)]
        |moved| match with_waker(
            moved,
            #[inline(always)]
            |context| future.as_mut().poll(context),
        ) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        },
    )
}

/// Waits until `look` gives a value, advancing all pending work. `look` sets its argument if it has moved on.
/// What it waits for is in the lane `home`, if that is known.
#[inline(always)]
pub fn wait_on<T>(home: Option<usize>, look: impl FnMut(&mut bool) -> Option<T>) -> T {
    wait_with(Backoff::default(), home, false, look)
}

#[inline(always)]
fn wait_with<T>(
    mut idle: Backoff,
    home: Option<usize>,
    glances: bool,
    mut look: impl FnMut(&mut bool) -> Option<T>,
) -> T {
    issue_deferred();
    let (mut stretch, mut glanced) = (None, 0);
    loop {
        let mut moved = false;
        // Completions come first: nothing is taken in while the caller can go on.
        if let Some(value) = look(&mut moved) {
            return value;
        }
        if glances && glanced < BARE_POLLS && (glanced > 0 || may_poll_bare()) {
            glanced += 1;
            std::hint::spin_loop();
        } else {
            go_on(&mut idle, &mut stretch, home, moved);
        }
    }
}

/// Whether neither another rank nor any work of this one's has a better use for a microsecond.
#[inline(always)]
fn may_poll_bare() -> bool {
    let engine = engine();
    !(engine.is_oversubscribed() || engine.spans_nodes() || engine.tasks.has_work() || profile::is_on())
}

/// One round of a wait that is not over: progress, and a pause unless anything has `moved`.
#[inline(never)]
fn go_on(idle: &mut Backoff, stretch: &mut Option<Stretch>, home: Option<usize>, moved: bool) {
    let engine = engine();
    let stay_home = threaded() && !idle.is_long() && idle.rounds() % ROUNDS_AT_HOME != ROUNDS_AT_HOME - 1;
    let lanes = home.filter(|_| stay_home).map_or(u32::MAX, |lane| 1 << lane);
    if advance(engine, lanes, Some(idle)) || moved {
        idle.restart();
        *stretch = None;
    } else if !(idle.will_sleep()
        && stretch.get_or_insert_with(|| Stretch::begin(engine, idle)).attend(engine))
    {
        let (alarm, crowded) = (&engine.control.wakeup, engine.is_oversubscribed());
        if idle.will_sleep() {
            engine.tasks.do_chore();
            if engine.spans_nodes() {
                ofi::hand_over();
            }
        }
        // One of several threads does not speak for its rank.
        let is_dormant = idle.is_dormant() && !threaded();
        if is_dormant {
            engine.dormant.fetch_add(1, Relaxed);
        }
        if idle.will_sleep() {
            engine.balance.around_sleep(idle.is_dormant(), || pause(idle, alarm, crowded));
        } else {
            pause(idle, alarm, crowded);
            if idle.is_long() {
                engine.balance.yielded(idle.has_switched());
            }
        }
        if is_dormant {
            engine.dormant.fetch_sub(1, Relaxed);
        }
    }
}

#[inline(always)]
fn pause(idle: &mut Backoff, alarm: &Wakeup, crowded: bool) {
    if profile::is_on() {
        profile::idle(idle.rounds() == 0, &mut || idle.pause(alarm, crowded));
    } else {
        idle.pause(alarm, crowded);
    }
}

/// Advances the tasks, and the lanes in a set. Says whether anything moved. `idle` is the caller's, if it waits.
#[inline(always)]
fn advance(engine: &Engine, lanes: u32, idle: Option<&Backoff>) -> bool {
    issue_deferred();
    let thorough = idle.is_some_and(Backoff::is_long);
    let (mut lanes, mut moved) = (lanes & engine.control.rx.open_lanes(), false);
    while lanes != 0 {
        // A lane that is held is being advanced by another thread.
        if let Some(mut lane) = engine.try_lane(lanes.trailing_zeros() as usize) {
            moved |= lane.progress(thorough);
        }
        lanes &= lanes - 1;
    }
    if engine.spans_nodes() {
        moved |= ofi::progress(idle.is_some() && !thorough);
    }
    moved |= engine.tasks.advance();
    if moved && threaded() {
        // It may have completed what another thread sleeps for.
        engine.control.wakeup.wake();
    }
    moved
}

/// Advances all pending work once, and says whether anything moved.
#[inline(never)]
pub fn progress() -> bool {
    advance(engine(), u32::MAX, None)
}

/// The progress of a call that tests, and may be one turn of the user's own waiting loop.
#[inline]
pub fn poll() {
    if progress() {
        return;
    }
    let engine = engine();
    if engine.control.probe.is_asked() {
        probe::attend_poll(engine);
    }
    // Threads may lose counts, which only delays the next trim.
    static IN_VAIN: AtomicU32 = AtomicU32::new(0);
    let in_vain = IN_VAIN.load(Relaxed).wrapping_add(1);
    IN_VAIN.store(in_vain, Relaxed);
    if in_vain.is_multiple_of(TESTS_A_TRIM) {
        (0..LANES).filter_map(|lane| engine.try_lane(lane)).for_each(|mut lane| lane.trim());
        engine.tasks.do_chore();
        receive::attend_backlog();
    }
    share_cpu(engine);
    if profile::is_on() {
        profile::tested_in_vain();
    }
}

/// The progress of a call that works on shared memory, which moves nothing here and yet is no sign of a stall.
pub fn poll_amid_work() {
    if !progress() {
        share_cpu(engine());
    }
}

#[inline]
fn share_cpu(engine: &Engine) {
    if engine.is_oversubscribed() {
        std::thread::yield_now();
        engine.balance.yielded(true);
    }
}

/// Looks, and if that gives nothing, polls and looks again.
#[inline(always)]
pub fn poll_for<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    issue_deferred();
    look().or_else(|| {
        poll();
        look()
    })
}

/// A future that is ready once `ready` says yes.
#[inline(always)]
pub fn until(mut ready: impl FnMut() -> bool) -> impl Future<Output = ()> {
    when(move || ready().then_some(()))
}

/// A future of the first value that `look` gives.
#[inline(always)]
pub fn when<T>(mut look: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    let mut waited = false;
    std::future::poll_fn(move |context| {
        let Some(value) = look() else {
            waited = true;
            return Poll::Pending;
        };
        if waited {
            context.waker().wake_by_ref();
        }
        Poll::Ready(value)
    })
}

/// Runs `poll` with a waker that sets `moved`. A clone of it does nothing.
#[inline(always)]
pub fn with_waker<R>(moved: &mut bool, poll: impl FnOnce(&mut task::Context<'_>) -> R) -> R {
    static INERT: RawWakerVTable = RawWakerVTable::new(inert, |_| {}, |_| {}, |_| {});
    static FLAG: RawWakerVTable = RawWakerVTable::new(inert, set, set, |_| {});
    fn inert(_: *const ()) -> RawWaker {
        RawWaker::new(std::ptr::null(), &INERT)
    }
    unsafe fn set(flag: *const ()) {
        // SAFETY: the only waker with this table is lent out while its flag lives.
        unsafe { &*flag.cast::<AtomicBool>() }.store(true, Relaxed);
    }
    let flag = AtomicBool::new(false);
    // SAFETY: the table's functions are thread-safe, and no clone refers to the flag.
    let waker = std::mem::ManuallyDrop::new(unsafe { Waker::new((&raw const flag).cast(), &FLAG) });
    let result = poll(&mut task::Context::from_waker(&waker));
    *moved |= flag.load(Relaxed);
    result
}
