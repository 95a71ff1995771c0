//! The one loop in which every call waits, and the progress that it makes meanwhile.
//!
//! A round of progress issues what is held back, advances the lanes, runs the hooks, and polls the tasks.

use std::pin::pin;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use super::activity;
use super::engine::{Engine, engine};
use super::hooks::{Event, Point, has_hooks, issue_deferred, run_hooks};
use super::task::{self, has_tasks, with_waker};
use crate::base::lock::threaded;
use crate::shm::Backoff;

/// A thread that waits on one lane leaves the others to their own threads, but for one round in so many.
const ROUNDS_ON_OWN_LANE: u32 = 64;
/// A round of progress takes as long as a cache line to cross, so a wait for one first looks so often without any.
const BARE_POLLS: u32 = 32;
/// While packets arrive, a round advances the lanes once more for so many tasks.
const TASKS_AN_INTAKE: usize = 8;
/// The least time between two [`Event::Housekeeping`]s.
const HOUSEKEEPING: Duration = Duration::from_secs(1);
/// A rank that does not sleep reads the clock for that only after so many yields.
const YIELDS_A_CHECK: u32 = 64;
/// A rank that spins looks once in so many rounds whether another has come to its CPU.
const SPINS_A_LOOK: u32 = 64;

/// The lanes, which belong to the layer of messages. The provided methods are compiled for that one type, so a round
/// reaches its lanes with no dynamic dispatch.
pub trait Progress: Sync {
    fn engine(&self) -> &Engine;

    /// Advances the lanes in a set, and says whether anything moved. With `thorough`, the caller has time to spare.
    fn advance_lanes(&self, lanes: u32, thorough: bool) -> bool;

    /// Does what [`Self::advance_lanes`] does with such time.
    fn use_spare_time(&self);

    /// The round of a call that does not wait.
    #[inline(never)]
    fn round(&self) -> bool {
        advance(self, u32::MAX, None)
    }

    /// A round of a wait that is not over, and a pause unless anything has `moved`.
    #[inline(never)]
    fn waiting_round(&self, waiter: &mut WaitLoop, lane: Option<usize>, moved: bool) {
        let backoff = &mut waiter.backoff;
        let is_narrow = threaded()
            && !backoff.is_long()
            && backoff.rounds() % ROUNDS_ON_OWN_LANE != ROUNDS_ON_OWN_LANE - 1;
        let lanes = lane.filter(|_| is_narrow).map_or(u32::MAX, |number| 1 << number);
        if advance(self, lanes, Some(backoff)) || moved {
            backoff.restart();
            waiter.sleep = None;
        } else if backoff.will_sleep() {
            waiter.sleep(self.engine());
        } else {
            waiter.spin_or_yield(self.engine());
        }
    }
}

static PROGRESS: OnceLock<&dyn Progress> = OnceLock::new();

/// Names this process's lanes, before anything waits.
pub fn set_progress(lanes: &'static dyn Progress) {
    PROGRESS.get_or_init(|| lanes);
}

#[inline(always)]
pub(super) fn lanes() -> &'static dyn Progress {
    *PROGRESS.get().expect("the engine is used before it is acquired")
}

/// One round, for the lanes in a set. Says whether anything moved. `backoff` is the caller's, if it waits.
#[inline(always)]
fn advance(progress: &(impl Progress + ?Sized), lanes: u32, backoff: Option<&Backoff>) -> bool {
    issue_deferred();
    let thorough = backoff.is_some_and(Backoff::is_long);
    let mut moved = progress.advance_lanes(lanes, thorough);
    moved |= run_hooks(Event::Poll { is_spinning: backoff.is_some() && !thorough });
    if has_tasks() {
        // Polling many tasks for each few packets would take the square of their number.
        if moved && task::active_count() > TASKS_AN_INTAKE {
            take_in_more(&|| progress.advance_lanes(lanes, false));
        }
        moved |= task::poll(backoff.is_some_and(Backoff::will_sleep));
    }
    if moved && threaded() {
        // It may have completed what another thread sleeps for.
        progress.engine().control.wakeup.wake();
    }
    moved
}

#[cold]
fn take_in_more(advance_lanes: &dyn Fn() -> bool) {
    (0..task::active_count() / TASKS_AN_INTAKE).for_each(|_| _ = advance_lanes());
}

/// The state of one wait.
pub struct WaitLoop {
    backoff: Backoff,
    /// The number of its [`Event::Sleep`], from when it stops yielding until something moves.
    sleep: Option<u32>,
}

impl WaitLoop {
    #[inline(always)]
    fn spin_or_yield(&mut self, engine: &Engine) {
        static YIELDS: AtomicU32 = AtomicU32::new(0);
        if self.backoff.rounds() % SPINS_A_LOOK == SPINS_A_LOOK - 1 {
            engine.balance.arrive();
        }
        self.pause(engine, engine.is_crowded());
        if self.backoff.is_long() {
            engine.note_yield(self.backoff.has_switched());
            if count(&YIELDS).is_multiple_of(YIELDS_A_CHECK) {
                run_housekeeping();
            }
        }
    }

    #[cold]
    fn sleep(&mut self, engine: &Engine) {
        let number = *self.sleep.get_or_insert_with(|| engine.control.probe.begin_sleep());
        if run_hooks(Event::Sleep { number, on_memory: self.backoff.is_polling() }) {
            return;
        }
        run_housekeeping();
        let (is_long, is_crowded) = (self.backoff.is_dormant(), engine.is_crowded());
        // One of several threads does not speak for its rank.
        let frees_cpu = is_long && !threaded();
        if frees_cpu {
            engine.long_sleepers.fetch_add(1, Relaxed);
        }
        engine.balance.around_sleep(is_long, || self.pause(engine, is_crowded));
        engine.spread_out();
        if frees_cpu {
            engine.long_sleepers.fetch_sub(1, Relaxed);
        }
    }

    #[inline(always)]
    fn pause(&mut self, engine: &Engine, is_crowded: bool) {
        let (backoff, wakeup) = (&mut self.backoff, &engine.control.wakeup);
        if activity::is_on() {
            activity::measure_pause(backoff.rounds() == 0, &mut || backoff.pause(wakeup, is_crowded));
        } else {
            backoff.pause(wakeup, is_crowded);
        }
    }
}

/// Adds one, and gives the sum. Threads may lose counts, which only delays housekeeping.
#[inline(always)]
pub(super) fn count(counter: &AtomicU32) -> u32 {
    let sum = counter.load(Relaxed).wrapping_add(1);
    counter.store(sum, Relaxed);
    sum
}

/// Runs the housekeeping hooks, if that is due and no other thread is at it.
#[inline(never)]
pub(super) fn run_housekeeping() {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    if let Ok(mut last) = LAST.try_lock()
        && last.get_or_insert_with(Instant::now).elapsed() >= HOUSEKEEPING
    {
        run_hooks(Event::Housekeeping);
        *last = Some(Instant::now());
    }
}

/// Waits until `look` gives a value. `look` sets its argument if it has moved on. What it waits for is in
/// `lane`, if that is known. With `polls_bare`, it needs no progress of this rank's.
#[inline(always)]
fn wait_with<T, P: Progress + ?Sized + 'static>(
    progress: impl Fn() -> &'static P,
    backoff: Backoff,
    lane: Option<usize>,
    polls_bare: bool,
    mut look: impl FnMut(&mut bool) -> Option<T>,
) -> T {
    issue_deferred();
    let (mut waiter, mut polled) = (WaitLoop { backoff, sleep: None }, 0);
    loop {
        let mut moved = false;
        // Completions come first: nothing is taken in while the caller can go on.
        if let Some(value) = look(&mut moved) {
            return value;
        }
        if polls_bare && polled < BARE_POLLS && (polled > 0 || may_poll_bare()) {
            polled += 1;
            std::hint::spin_loop();
        } else {
            progress().waiting_round(&mut waiter, lane, moved);
        }
    }
}

/// Whether neither another rank nor any work of this one's has a better use for a microsecond.
#[inline(always)]
fn may_poll_bare() -> bool {
    !(engine().is_crowded() || has_hooks(Point::Poll) || has_tasks() || activity::is_on())
}

/// Looks for what another rank stores in shared memory, for as long as [`wait_for_store`] would without progress, or
/// only once.
#[inline(always)]
pub fn look_briefly<T>(may_spin: bool, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let mut polls = 0;
    loop {
        let found = look();
        if found.is_some() || polls == BARE_POLLS || polls == 0 && !(may_spin && may_poll_bare()) {
            return found;
        }
        polls += 1;
        std::hint::spin_loop();
    }
}

/// [`task::when`] for the same. In a blocking call it starts with [`look_briefly`].
#[inline(always)]
#[expect(clippy::redundant_closure, reason = "a reference to it would not be inlined")]
pub fn when_stored<T>(mut is_blocking: bool, mut look: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    task::when(
        #[inline(always)]
        move || {
            look_briefly(
                std::mem::take(&mut is_blocking),
                #[inline(always)]
                || look(),
            )
        },
    )
}

#[inline]
pub fn wait(mut ready: impl FnMut() -> bool) {
    wait_for(|| ready().then_some(()));
}

/// Waits until `look` gives a value.
#[inline]
pub fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    wait_with(lanes, Backoff::default(), None, false, |_| look())
}

/// Like [`wait_for`], on what happens in one of the lanes that `progress` gives.
#[inline(always)]
pub fn wait_on_lane<T, P: Progress + 'static>(
    progress: impl Fn() -> &'static P,
    lane: usize,
    look: impl FnMut(&mut bool) -> Option<T>,
) -> T {
    wait_with(progress, Backoff::default(), Some(lane), false, look)
}

/// Like [`wait_for`], on the user's own memory. A plain store to that wakes nobody, so no sleep is long.
#[inline(always)]
pub fn wait_for_memory<T>(mut look: impl FnMut() -> Option<T>) -> T {
    wait_with(lanes, Backoff::polling(), None, true, |_| look())
}

/// Like [`wait_for`], on what another rank stores in shared memory, with no help from this one's progress.
#[inline(always)]
pub fn wait_for_store<T>(mut look: impl FnMut() -> Option<T>) -> T {
    wait_with(
        lanes,
        Backoff::default(),
        None,
        true,
        #[inline(always)]
        |_| look(),
    )
}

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
fn drive<F: Future>(future: F, polls_bare: bool) -> F::Output {
    let mut future = pin!(future);
    wait_with(
        lanes,
        Backoff::default(),
        None,
        polls_bare,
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

/// Advances all pending work once, and says whether anything moved.
#[inline]
pub fn progress() -> bool {
    lanes().round()
}
