//! Schedules that go on in the background: futures that every progress call polls.

use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::engine;
use super::twin::Twin;
use super::wait::with_waker;
use crate::base::lock::Lock;

type Schedule = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The schedules under way, oldest first.
pub struct Tasks {
    /// Whether `waiting` holds any.
    any: AtomicBool,
    waiting: Lock<Vec<Schedule>>,
    kept_house: Mutex<Instant>,
}

/// The least time between two runs of the chore.
const CHORE_PERIOD: Duration = Duration::from_secs(1);

impl Tasks {
    pub fn new() -> Self {
        Self {
            any: AtomicBool::new(false),
            // SAFETY: the engine is entered by two threads only once they are allowed.
            waiting: unsafe { Lock::new(Vec::new()) },
            kept_house: Mutex::new(Instant::now()),
        }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Does the chore, if it is due and no other thread is at it.
    #[inline(never)]
    pub fn do_chore(&self) {
        if let Ok(mut last) = self.kept_house.try_lock()
            && last.elapsed() >= CHORE_PERIOD
        {
            super::run_hooks(super::Event::Housekeeping);
            *last = Instant::now();
        }
    }

    /// Whether there is a task or an errand.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.any() || super::hooks::has_hooks(super::Point::Poll)
    }

    /// Runs the errand, polls each once, and says whether any moved.
    #[inline(always)]
    pub fn advance(&self) -> bool {
        super::run_hooks(super::Event::Poll { is_spinning: false }) | (self.any() && self.poll_all())
    }

    #[inline(never)]
    fn start(&self, mut schedule: Schedule) {
        if with_waker(&mut false, |context| schedule.as_mut().poll(context)).is_pending() {
            let mut waiting = self.waiting.lock();
            waiting.push(schedule);
            self.any.store(true, Relaxed);
        }
    }

    #[inline(never)]
    fn poll_all(&self) -> bool {
        // They run outside the lock, since they call the user's reductions, which may call MPI.
        let mut taken = {
            let mut waiting = self.waiting.lock();
            self.any.store(false, Relaxed);
            std::mem::take(&mut *waiting)
        };
        let (before, mut moved) = (taken.len(), false);
        with_waker(&mut moved, |context| taken.retain_mut(|task| task.as_mut().poll(context).is_pending()));
        moved |= taken.len() < before;
        let mut waiting = self.waiting.lock();
        taken.append(&mut waiting);
        self.any.store(!taken.is_empty(), Relaxed);
        *waiting = taken;
        moved
    }
}

/// The outcome of a schedule. If it is dropped, the schedule finishes unobserved.
pub struct Task<T>(Twin<Outcome<T>>);

struct Outcome<T> {
    done: AtomicBool,
    value: Lock<Option<T>>,
}

impl<T: Send + 'static> Task<T> {
    /// Runs a schedule as far as it gets now, and leaves the rest to progress.
    #[inline(always)]
    pub fn spawn(schedule: impl Future<Output = T> + Send + 'static) -> Self {
        // SAFETY: the engine is entered by two threads only once they are allowed.
        let [task, outcome] =
            unsafe { Twin::pair(Outcome { done: AtomicBool::new(false), value: Lock::new(None) }) };
        engine().tasks.start(Box::pin(Reporting { schedule, outcome }));
        Self(task)
    }
}

/// A schedule that leaves its output for its task. An `async` block would hold it twice, and copy it.
///
/// The schedule is dropped after the task is done, so it must let go of what it borrows as it ends, as such a block does.
struct Reporting<F: Future> {
    schedule: F,
    outcome: Twin<Outcome<F::Output>>,
}

impl<F: Future> Future for Reporting<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<()> {
        // SAFETY: nothing moves the schedule out, and the whole is `Unpin` only if that is.
        let (schedule, outcome) = unsafe {
            let Self { schedule, outcome } = self.get_unchecked_mut();
            (Pin::new_unchecked(schedule), outcome)
        };
        schedule.poll(context).map(|value| {
            *outcome.value.lock() = Some(value);
            outcome.done.store(true, Release);
        })
    }
}

impl<T> Task<T> {
    /// Whether it has finished. It makes no progress.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.done.load(Acquire)
    }

    /// Its output, once.
    pub fn take(&self) -> Option<T> {
        if self.is_done() { self.0.value.lock().take() } else { None }
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<T> {
        self.take().map_or(Poll::Pending, Poll::Ready)
    }
}
