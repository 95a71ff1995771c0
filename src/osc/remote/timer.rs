//! Sends the batches that the program leaves unflushed.
//!
//! The standard lets an operation wait for its flush, but programs poll for what it causes, even with no call at all.
//! So a thread looks at all batches now and then, and sends those that have stopped growing or have become old.
//! It looks ever less often while the program flushes by itself, and not at all while there is no batch.

use std::mem;
use std::ops::DerefMut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Condvar, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::base::lock::Lock;
use crate::job;
use crate::osc::window::lock;
use crate::runtime::{ExternalWork, engine};

/// The bounds of the time between two looks.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(16);
/// A batch that keeps growing is sent at this age.
const OLD: Duration = Duration::from_millis(20);
/// The time between two looks for an answer.
const NAP: Duration = Duration::from_micros(50);

static TIMER: Mutex<Timer> = Mutex::new(Timer { listed: Vec::new(), thread: None, is_parked: false });
static WAKE: Condvar = Condvar::new();
static STOPPING: AtomicBool = AtomicBool::new(false);
/// Set by a thread that has found a batcher's lock taken, and so may sleep.
static IS_AWAITED: AtomicBool = AtomicBool::new(false);

struct Timer {
    listed: Vec<Weak<dyn Batcher>>,
    thread: Option<JoinHandle<()>>,
    is_parked: bool,
}

/// What collects operations towards one target.
pub trait Batcher: Send + Sync {
    /// Sends the batch if it [is due](Age::is_due). Any thread may call it, so it must not make progress on the lanes.
    fn look(&self) -> Found;
}

/// The outcome of a look. The later ones need the next sooner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Found {
    /// No operation is left, and the batcher has [left the list](Age::unlist).
    Nothing,
    /// Another thread is at work there, or only another rank can let the operations go on.
    Blocked,
    /// A batch that is not due yet.
    Young,
    Moved,
}

/// What a batcher keeps for the timer, under its own lock.
#[derive(Default)]
pub struct Age {
    is_listed: bool,
    /// When a look first saw the batch, and its length at the last one.
    seen: Option<(Instant, usize)>,
}

impl Age {
    /// Has the timer look at a batcher until that finds nothing.
    #[inline(always)]
    pub fn list<T: Batcher + 'static>(&mut self, batcher: &Weak<T>) {
        if !mem::replace(&mut self.is_listed, true) {
            enlist([batcher.clone() as Weak<dyn Batcher>]);
        }
    }

    pub fn unlist(&mut self) -> Found {
        *self = Self::default();
        Found::Nothing
    }

    /// Notes that the batch has been sent.
    #[inline(always)]
    pub fn reset(&mut self) {
        self.seen = None;
    }

    /// Counts a look at a batch of so many bytes.
    pub fn is_due(&mut self, len: usize) -> bool {
        let (since, before) = self.seen.get_or_insert_with(|| (Instant::now(), 0));
        mem::replace(before, len) == len || since.elapsed() >= OLD
    }
}

#[cold]
fn enlist(batchers: impl IntoIterator<Item = Weak<dyn Batcher>>) {
    let mut timer = lock(&TIMER);
    timer.listed.extend(batchers);
    if timer.thread.is_none() && !STOPPING.load(Relaxed) {
        let refused = |cause| {
            engine()
                .job()
                .abort(1, &format!("cannot start the thread that sends one-sided operations: {cause}"))
        };
        timer.thread = Some(job::threads::spawn_helper(run).unwrap_or_else(refused));
    }
    if mem::take(&mut timer.is_parked) {
        WAKE.notify_one();
    }
}

/// Tries a batcher's lock. If a look holds it, that rings this rank's alarm afterwards.
#[inline(always)]
pub fn try_turn<T>(lock: &Lock<T>) -> Option<impl DerefMut<Target = T>> {
    lock.try_lock_atomically().or_else(|| {
        IS_AWAITED.store(true, Relaxed);
        // With the fence in `is_awaited`: this finds the lock free, or the look finds the flag.
        fence(SeqCst);
        lock.try_lock_atomically()
    })
}

/// Whether a thread has missed a lock that this one has let go of.
fn is_awaited() -> bool {
    fence(SeqCst);
    IS_AWAITED.swap(false, Relaxed)
}

/// Looks at all batches once. A thread of the program's does so where it seems to poll, which is quicker than the timer.
#[inline(never)]
pub fn look_at_batches() -> Found {
    let (mut batchers, mut most) = (mem::take(&mut lock(&TIMER).listed), Found::Nothing);
    batchers.retain(|batcher| {
        let found = batcher.upgrade().map_or(Found::Nothing, |batcher| batcher.look());
        most = most.max(found);
        // At once, since the next look may wait.
        if is_awaited() {
            engine().wakeup(engine().me()).wake();
        }
        found != Found::Nothing
    });
    if most == Found::Moved {
        // A thread may wait for a result.
        engine().wakeup(engine().me()).wake();
    }
    if !batchers.is_empty() {
        enlist(batchers);
    }
    most
}

fn run() {
    // While a batch may yet go, a rank that waits is not deadlocked.
    let (mut period, mut _live) = (SHORTEST, Some(ExternalWork::begin()));
    loop {
        let running = |_: &mut Timer| !STOPPING.load(Relaxed);
        let sleep = WAKE.wait_timeout_while(lock(&TIMER), period, running);
        let (mut timer, _) = sleep.unwrap_or_else(PoisonError::into_inner);
        if STOPPING.load(Relaxed) {
            return;
        }
        if timer.listed.is_empty() && period == LONGEST {
            (timer.is_parked, _live) = (true, None);
            drop(WAKE.wait_while(timer, |timer| timer.is_parked));
            (period, _live) = (SHORTEST, Some(ExternalWork::begin()));
            continue;
        }
        drop(timer);
        let found = look_at_batches();
        _live = (found != Found::Blocked).then(ExternalWork::begin);
        period = if found == Found::Moved { SHORTEST } else { LONGEST.min(2 * period) };
    }
}

/// Waits in a [`Batcher::look`] for what a target's helper does. It gives up if MPI ends meanwhile.
pub fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let _live = ExternalWork::begin();
    loop {
        match look() {
            None if !STOPPING.load(Relaxed) => thread::sleep(NAP),
            found => return found,
        }
    }
}

/// Ends the thread, if there is one.
pub(super) fn stop() {
    let mut timer = lock(&TIMER);
    let Some(thread) = timer.thread.take() else { return };
    STOPPING.store(true, Relaxed);
    timer.is_parked = false;
    drop(timer);
    WAKE.notify_one();
    thread.join().expect("a panic ends the job");
    STOPPING.store(false, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_learns_once_that_its_lock_was_missed() {
        // SAFETY: it is only taken atomically.
        let lock = unsafe { Lock::new(()) };
        assert!(try_turn(&lock).is_some() && !is_awaited());
        let look = lock.try_lock_atomically();
        assert!(try_turn(&lock).is_none());
        drop(look);
        assert!(is_awaited() && !is_awaited());
    }
}
