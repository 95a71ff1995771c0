//! The calls that do not wait, and that programs call in loops of their own: tests, probes, flushes and gets.
//!
//! None sleeps, since the loop may have work. Each gives its CPU to a rank that needs it. A rank that the kernel has just
//! put there has not said so yet, so a long run of failures also yields now and then.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::activity;
use super::engine::{Engine, engine};
use super::hooks::{Event, issue_deferred, run_hooks};
use super::wait::{count, lanes, progress, run_housekeeping};
use crate::base::lock::threaded;
use crate::shm::{clock, try_yield};

/// The clock is read for housekeeping only after so many failed tests.
const TESTS_A_CHECK: u32 = 1024;
/// A rank looks where it runs once in so many failures in a row.
const FAILURES_A_LOOK: u32 = 16;
/// The time without progress before a first yield, and between two. It doubles while they let nothing run.
const SHORTEST_INTERVAL: Duration = Duration::from_micros(30);
const LONGEST_INTERVAL: Duration = Duration::from_millis(1);
/// One in so many reads of another rank's memory is looked at, and one in so many of those polls whatever its address.
const READS_A_SAMPLE: u32 = 128;
const SAMPLES_A_POLL: u32 = 64;

/// The calls since anything moved.
static FAILURES: AtomicU32 = AtomicU32::new(0);

/// The progress of a call that tests, and may be one turn of the user's own waiting loop.
#[inline]
pub fn poll() {
    static FAILED_TESTS: AtomicU32 = AtomicU32::new(0);
    if progress() {
        return FAILURES.store(0, Relaxed);
    }
    let engine = engine();
    if engine.control.probe.is_asked() {
        run_hooks(Event::FailedTest);
    }
    if count(&FAILED_TESTS).is_multiple_of(TESTS_A_CHECK) {
        lanes().use_spare_time();
        run_housekeeping();
    }
    share_cpu(engine);
    if activity::is_on() {
        activity::note_failed_test();
    }
}

/// The progress of a call that works on shared memory, which moves nothing here and yet is no sign of a stall.
#[inline(never)]
pub fn poll_amid_work() {
    if progress() { FAILURES.store(0, Relaxed) } else { share_cpu(engine()) }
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

/// The calls that are too short for a round of progress. In one count, a loop of both might never poll from one.
#[derive(Clone, Copy)]
pub enum ShortCall {
    Flush,
    Read,
}

/// Counts such a call, and gives the count. Threads each have their own.
#[inline(always)]
pub fn tick(call: ShortCall, ticks: &AtomicU32, threaded: bool) -> u32 {
    thread_local!(static TICKS: [Cell<u32>; 2] = const { [Cell::new(0), Cell::new(0)] });
    #[inline(never)]
    fn tick_of_thread(call: ShortCall) -> u32 {
        TICKS.with(|ticks| ticks[call as usize].replace(ticks[call as usize].get().wrapping_add(1)))
    }
    if threaded { tick_of_thread(call) } else { count(ticks) }
}

/// Comes before a read of another rank's memory. A program that keeps reading one address is waiting for it to change.
#[inline(always)]
pub fn note_read(address: usize) {
    static READS: AtomicU32 = AtomicU32::new(0);
    #[cold]
    #[inline(never)]
    fn sample(address: usize, reads: u32) {
        static LAST: AtomicUsize = AtomicUsize::new(0);
        let is_repeated = LAST.load(Relaxed) == address;
        LAST.store(address, Relaxed);
        if is_repeated || reads.is_multiple_of(READS_A_SAMPLE * SAMPLES_A_POLL) {
            poll_amid_work();
        }
    }
    let reads = tick(ShortCall::Read, &READS, threaded());
    if reads.is_multiple_of(READS_A_SAMPLE) {
        sample(address, reads);
    }
}

#[inline]
fn share_cpu(engine: &Engine) {
    let failures = count(&FAILURES);
    if engine.is_crowded() {
        hand_over(engine);
    } else if failures.is_multiple_of(FAILURES_A_LOOK) {
        look_around(engine, failures == FAILURES_A_LOOK);
    }
}

#[inline(never)]
fn hand_over(engine: &Engine) {
    let switched = if engine.is_oversubscribed() { None } else { try_yield(clock(), true) };
    engine.note_yield(switched.unwrap_or_else(|| {
        std::thread::yield_now();
        true
    }));
}

#[inline(never)]
fn look_around(engine: &Engine, is_first: bool) {
    /// Readings of the clock, in nanoseconds: at the first look since anything moved, and when a yield is due.
    static START: AtomicU64 = AtomicU64::new(0);
    static DUE: AtomicU64 = AtomicU64::new(0);
    engine.balance.arrive();
    let (now, nanos) = (clock(), |time: Duration| time.as_nanos() as u64);
    if !is_first && nanos(now) < DUE.load(Relaxed) {
        return;
    }
    let switched = (!is_first).then(|| try_yield(now, false)).flatten();
    switched.inspect(|&switched| engine.note_yield(switched));
    if is_first || switched == Some(true) {
        START.store(nanos(now), Relaxed);
    }
    let waited = now.saturating_sub(Duration::from_nanos(START.load(Relaxed)));
    DUE.store(nanos(now + waited.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)), Relaxed);
}
