//! Schedules that go on in the background: futures that progress polls.
//!
//! A round polls all that are *active*. Where those are many, they become *dormant*: a round polls a few of them, and all
//! only before a sleep. Whoever asks whether one is done makes it active again. So no round grows with their number.
//!
//! Futures here are polled again and again, so none keeps a waker. Waking one means "something moved, do not sleep
//! yet". Another rank that makes a future ready must wake this one's process, with `Engine::wakeup`.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{self, Poll, RawWaker, RawWakerVTable, Waker};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::twin::Twin;
use crate::base::lock::Lock;

type BoxedFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Once more than so many schedules are active, they become dormant.
const MOST_ACTIVE: usize = 128;
/// A round polls so many dormant ones.
const DORMANT_A_ROUND: usize = 8;

/// Names a schedule while it is under way: the address of its output, or of its queue.
type Key = usize;

struct Schedules {
    /// Oldest first.
    active: Vec<(Key, BoxedFuture)>,
    dormant: IndexMap<Key, BoxedFuture, FxBuildHasher>,
    /// The index of the dormant one whose turn is next.
    turn: usize,
}

// SAFETY: the engine is entered by two threads only once they are allowed.
static SCHEDULES: Lock<Schedules> = unsafe {
    Lock::new(Schedules { active: Vec::new(), dormant: IndexMap::with_hasher(FxBuildHasher), turn: 0 })
};
/// The number of all, and of those that are dormant.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static DORMANT: AtomicUsize = AtomicUsize::new(0);

impl Schedules {
    fn publish_counts(&self) {
        COUNT.store(self.active.len() + self.dormant.len(), Relaxed);
        DORMANT.store(self.dormant.len(), Relaxed);
    }

    /// Takes so many dormant ones, in their turn.
    #[cold]
    fn take_dormant(&mut self, most: usize) -> Vec<(Key, BoxedFuture)> {
        let len = self.dormant.len();
        if most >= len {
            return self.dormant.drain(..).collect();
        }
        // The last ones take their places, and they come back at the end.
        let start = if self.turn + most > len { 0 } else { self.turn };
        self.turn = start + most;
        (start..self.turn).rev().filter_map(|index| self.dormant.swap_remove_index(index)).collect()
    }
}

#[inline(always)]
pub fn has_tasks() -> bool {
    COUNT.load(Relaxed) > 0
}

#[inline(always)]
pub(super) fn active_count() -> usize {
    COUNT.load(Relaxed).saturating_sub(DORMANT.load(Relaxed))
}

#[inline(never)]
fn start(key: Key, mut schedule: BoxedFuture) {
    if with_waker(&mut false, |context| schedule.as_mut().poll(context)).is_pending() {
        let mut schedules = SCHEDULES.lock();
        schedules.active.push((key, schedule));
        schedules.publish_counts();
    }
}

#[cold]
fn activate(key: Key) {
    let mut schedules = SCHEDULES.lock();
    let found = schedules.dormant.swap_remove_entry(&key);
    schedules.active.extend(found);
    schedules.publish_counts();
}

/// Polls each of some schedules, and keeps those that go on. Says whether any moved.
#[inline(always)]
fn poll_each(schedules: &mut Vec<(Key, BoxedFuture)>) -> bool {
    let (before, mut moved) = (schedules.len(), false);
    with_waker(&mut moved, |context| schedules.retain_mut(|(_, it)| it.as_mut().poll(context).is_pending()));
    moved || schedules.len() < before
}

/// Polls the active schedules, and a few or `all` of the dormant ones. Says whether any moved.
#[inline(never)]
pub(super) fn poll(all: bool) -> bool {
    // They run outside the lock, since they call the user's reductions, which may call MPI.
    let mut schedules = SCHEDULES.lock();
    let mut taken = std::mem::take(&mut schedules.active);
    schedules.publish_counts();
    drop(schedules);
    let moved = poll_each(&mut taken);
    let mut schedules = SCHEDULES.lock();
    taken.append(&mut schedules.active);
    schedules.active = taken;
    schedules.publish_counts();
    let is_few = schedules.dormant.is_empty() && schedules.active.len() <= MOST_ACTIVE;
    drop(schedules);
    if is_few { moved } else { poll_dormant(all) | moved }
}

#[cold]
fn poll_dormant(all: bool) -> bool {
    let mut taken = SCHEDULES.lock().take_dormant(if all { usize::MAX } else { DORMANT_A_ROUND });
    let moved = poll_each(&mut taken);
    let mut schedules = SCHEDULES.lock();
    if schedules.active.len() > MOST_ACTIVE {
        taken.append(&mut schedules.active);
    }
    schedules.dormant.extend(taken);
    schedules.publish_counts();
    moved
}

/// The output of a schedule. If it is dropped, the schedule finishes unobserved.
pub struct Task<T>(Twin<TaskOutput<T>>);

struct TaskOutput<T> {
    done: AtomicBool,
    value: Lock<Option<T>>,
    queue: Option<Key>,
}

impl<T> TaskOutput<T> {
    fn key(&self) -> Key {
        self.queue.unwrap_or(std::ptr::from_ref(self).addr())
    }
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
        let key = queue.as_ref().map(|queue| Arc::as_ptr(queue).addr());
        // SAFETY: the engine is entered by two threads only once they are allowed.
        let [task, output] =
            unsafe { Twin::pair(TaskOutput { done: false.into(), value: Lock::new(None), queue: key }) };
        let schedule = Box::pin(Reporting { schedule, output });
        match queue {
            Some(queue) => queue.add(schedule),
            None => start(task.key(), schedule),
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
        start(
            Arc::as_ptr(&self).addr(),
            Box::pin(std::future::poll_fn(move |context| {
                while schedule.as_mut().poll(context).is_ready() {
                    context.waker().wake_by_ref();
                    let Some(next) = self.take_next() else { return Poll::Ready(()) };
                    schedule = next;
                }
                Poll::Pending
            })),
        );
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
        let is_done = self.0.done.load(Acquire);
        if !is_done && DORMANT.load(Relaxed) > 0 {
            activate(self.0.key());
        }
        is_done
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
