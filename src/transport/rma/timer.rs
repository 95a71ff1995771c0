//! Sends the batches that the program leaves unflushed.
//!
//! The standards let an operation wait for its flush, but programs poll for what it causes, even with no call at all.
//! So a thread looks at all batches now and then, and sends those that have stopped growing or have become old.
//! It looks ever less often while the program flushes by itself, and not at all while there is no batch.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use crate::base::lock::lock;
use crate::job::threads;
use crate::runtime::{ExternalWork, engine};

/// The bounds of the time between two looks.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(16);
/// A batch that keeps growing is sent at this age.
const OLD: Duration = Duration::from_millis(20);
/// The time between two looks for a reply.
const POLL_PERIOD: Duration = Duration::from_micros(50);

static TIMER: Mutex<Timer> = Mutex::new(Timer { listed: Vec::new(), thread: None, is_parked: false });
static WAKE: Condvar = Condvar::new();
static STOPPING: AtomicBool = AtomicBool::new(false);

struct Timer {
    listed: Vec<Weak<dyn Timed>>,
    thread: Option<JoinHandle<()>>,
    is_parked: bool,
}

/// Something that holds operations back.
pub trait Timed: Send + Sync {
    /// Sends what is due. Any thread may call it, so it must not make progress on the lanes.
    fn look(&self) -> Found;
}

/// The outcome of a look. The later ones need the next sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Found {
    /// No operation is left. There are no more looks until the next [`watch`].
    Nothing,
    /// Only another thread or another rank can give the timer something to do.
    Blocked,
    /// A batch that is not due yet.
    Young,
    /// Something is likely to be due at the next look.
    Expected,
    Moved,
}

/// When a look first saw a batch, and its length at the last one.
#[derive(Default)]
pub(super) struct Age(Option<(Instant, usize)>);

impl Age {
    /// Counts a look at a batch of so many bytes.
    pub fn is_due(&mut self, len: usize) -> bool {
        let (since, before) = self.0.get_or_insert_with(|| (Instant::now(), 0));
        mem::replace(before, len) == len || since.elapsed() >= OLD
    }
}

/// Has the timer look at each of these until it finds nothing there. It fails if the system denies the thread.
#[cold]
pub fn watch(timed: impl IntoIterator<Item = Weak<dyn Timed>>) -> io::Result<()> {
    let mut timer = lock(&TIMER);
    if timer.thread.is_none() && !STOPPING.load(Relaxed) {
        timer.thread = Some(threads::spawn_helper(run)?);
    }
    timer.listed.extend(timed);
    if mem::take(&mut timer.is_parked) {
        WAKE.notify_one();
    }
    Ok(())
}

/// Looks at all batches once. A thread of the program's does so where it seems to poll, which is quicker than the timer.
#[inline(never)]
pub fn look_at_all() -> Found {
    let (mut listed, mut most) = (mem::take(&mut lock(&TIMER).listed), Found::Nothing);
    listed.retain(|timed| {
        let found = timed.upgrade().map_or(Found::Nothing, |timed| timed.look());
        most = most.max(found);
        found != Found::Nothing
    });
    if most == Found::Moved {
        // A thread may wait for a result.
        engine().wakeup(engine().me()).wake();
    }
    if !listed.is_empty() {
        // The thread was there when they were listed.
        let _ = watch(listed);
    }
    most
}

fn run() {
    // While a batch may yet go, a rank that waits is not deadlocked.
    let (mut period, mut _work) = (SHORTEST, Some(ExternalWork::begin()));
    loop {
        let sleep = WAKE.wait_timeout_while(lock(&TIMER), period, |_| !STOPPING.load(Relaxed));
        let (mut timer, _) = sleep.unwrap_or_else(PoisonError::into_inner);
        if STOPPING.load(Relaxed) {
            return;
        }
        if timer.listed.is_empty() && period == LONGEST {
            (timer.is_parked, _work) = (true, None);
            drop(WAKE.wait_while(timer, |timer| timer.is_parked));
            (period, _work) = (SHORTEST, Some(ExternalWork::begin()));
            continue;
        }
        drop(timer);
        let found = look_at_all();
        _work = (found != Found::Blocked).then(ExternalWork::begin);
        period = if found >= Found::Expected { SHORTEST } else { LONGEST.min(2 * period) };
    }
}

/// Waits in a look for what a target's helper thread does. It gives up, and says so, if the timer is stopped.
pub(super) fn wait(mut ready: impl FnMut() -> bool) -> bool {
    while !ready() {
        if STOPPING.load(Relaxed) {
            return false;
        }
        thread::sleep(POLL_PERIOD);
    }
    true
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
