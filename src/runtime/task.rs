//! Schedules that go on in the background: futures that every round of progress polls.
//!
//! Futures here are polled again and again, so none keeps a waker. Waking one means "something moved, do not sleep
//! yet". Another rank that makes a future ready must wake this one's process, with `Engine::wakeup`.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{self, Poll, RawWaker, RawWakerVTable, Waker};

use super::twin::Twin;
use crate::base::lock::Lock;

type BoxedFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The schedules under way, oldest first.
// SAFETY: the engine is entered by two threads only once they are allowed.
static WAITING: Lock<Vec<BoxedFuture>> = unsafe { Lock::new(Vec::new()) };
/// Their number.
static COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub fn has_tasks() -> bool {
    count() > 0
}

#[inline(always)]
pub(super) fn count() -> usize {
    COUNT.load(Relaxed)
}

#[inline(never)]
fn start(mut schedule: BoxedFuture) {
    if with_waker(&mut false, |context| schedule.as_mut().poll(context)).is_pending() {
        let mut waiting = WAITING.lock();
        waiting.push(schedule);
        COUNT.store(waiting.len(), Relaxed);
    }
}

/// Polls each schedule once, and says whether any moved.
#[inline(never)]
pub(super) fn poll_all() -> bool {
    // They run outside the lock, since they call the user's reductions, which may call MPI.
    let mut waiting = WAITING.lock();
    COUNT.store(0, Relaxed);
    let mut taken = std::mem::take(&mut *waiting);
    drop(waiting);
    let (before, mut moved) = (taken.len(), false);
    with_waker(&mut moved, |context| taken.retain_mut(|task| task.as_mut().poll(context).is_pending()));
    moved |= taken.len() < before;
    let mut waiting = WAITING.lock();
    taken.append(&mut waiting);
    COUNT.store(taken.len(), Relaxed);
    *waiting = taken;
    moved
}

/// The output of a schedule. If it is dropped, the schedule finishes unobserved.
pub struct Task<T>(Twin<TaskOutput<T>>);

struct TaskOutput<T> {
    done: AtomicBool,
    value: Lock<Option<T>>,
}

impl<T: Send + 'static> Task<T> {
    /// Runs a schedule as far as it gets now, and leaves the rest to progress.
    #[inline(always)]
    pub fn spawn(schedule: impl Future<Output = T> + Send + 'static) -> Self {
        Self::spawn_on(schedule, None)
    }

    /// The same, but with a queue it does not start before the earlier schedules of that have ended.
    #[inline(always)]
    pub fn spawn_on(
        schedule: impl Future<Output = T> + Send + 'static,
        queue: Option<Arc<TaskQueue>>,
    ) -> Self {
        // SAFETY: the engine is entered by two threads only once they are allowed.
        let [task, output] = unsafe { Twin::pair(TaskOutput { done: false.into(), value: Lock::new(None) }) };
        let schedule = Box::pin(Reporting { schedule, output });
        match queue {
            Some(queue) => queue.add(schedule),
            None => start(schedule),
        }
        Self(task)
    }
}

/// Schedules that run one after another. Progress polls only the first, however many wait.
pub struct TaskQueue(
    /// Those behind the first, if there is a first.
    Lock<Option<VecDeque<BoxedFuture>>>,
);

impl Default for TaskQueue {
    fn default() -> Self {
        // SAFETY: the engine is entered by two threads only once they are allowed.
        Self(unsafe { Lock::new(None) })
    }
}

impl TaskQueue {
    #[inline(never)]
    fn add(self: Arc<Self>, mut schedule: BoxedFuture) {
        let mut waiting = self.0.lock();
        match &mut *waiting {
            Some(waiting) => return waiting.push_back(schedule),
            none => *none = Some(VecDeque::new()),
        }
        drop(waiting);
        start(Box::pin(std::future::poll_fn(move |context| {
            while schedule.as_mut().poll(context).is_ready() {
                context.waker().wake_by_ref();
                let Some(next) = self.take_next() else { return Poll::Ready(()) };
                schedule = next;
            }
            Poll::Pending
        })));
    }

    fn take_next(&self) -> Option<BoxedFuture> {
        let mut waiting = self.0.lock();
        let next = waiting.as_mut()?.pop_front();
        waiting.take_if(|_| next.is_none());
        next
    }
}

/// A schedule that leaves its output for its task. An `async` block would hold it twice, and copy it.
///
/// The schedule is dropped after the task is done, so it must let go of what it borrows as it ends, as such a block does.
struct Reporting<F: Future> {
    schedule: F,
    output: Twin<TaskOutput<F::Output>>,
}

impl<F: Future> Future for Reporting<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<()> {
        // SAFETY: nothing moves the schedule out, and the whole is `Unpin` only if that is.
        let (schedule, output) = unsafe {
            let Self { schedule, output } = self.get_unchecked_mut();
            (Pin::new_unchecked(schedule), output)
        };
        schedule.poll(context).map(|value| {
            *output.value.lock() = Some(value);
            output.done.store(true, Release);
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
pub(super) fn with_waker<R>(moved: &mut bool, poll: impl FnOnce(&mut task::Context<'_>) -> R) -> R {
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
