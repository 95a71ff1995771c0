//! The progress hooks: how any layer takes part in waits and tests, without those knowing of it.
//!
//! A [`Hook`] is a static that is linked into the list when it is first enabled, and never unlinked. So running hooks
//! takes no lock, and costs one load while none is enabled.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::envelope::Context;
use crate::base::Peer;
use crate::job::memory::profile_log::ActiveCall;

/// Which [`Event`]s a hook gets.
#[derive(Clone, Copy)]
pub enum Point {
    Flush,
    Poll,
    Housekeeping,
    Sleep,
    FailedTest,
    MemoryPressure,
    Mismatch,
    Helper,
    /// Those that the profile counts.
    Activity,
}

/// Why hooks run. A hook returns false unless its event says otherwise.
#[derive(Clone, Copy)]
pub enum Event {
    /// A wait, a test or a round of progress begins. What is held back must be issued, or the rank could wait for the
    /// answer to a request that it has not sent.
    Flush,
    /// A round of progress. The hook returns whether anything moved. A caller that spins is back within nanoseconds.
    Poll { is_spinning: bool },
    /// A thread has time to spare. It comes at most once a second.
    Housekeeping,
    /// A thread is about to sleep, unless a hook returns true. Its sleeps have the same `number` until something
    /// moves. With `on_memory`, any thread's plain store can end its wait.
    Sleep { number: u32, on_memory: bool },
    /// A test has found nothing, and a deadlock probe waits for an answer.
    FailedTest,
    /// The rank uses more shared memory than its budget. No lane is held.
    MemoryPressure,
    /// A collective in this context has met a different call.
    Mismatch(Context),
    /// The thread that serves one-sided requests has been woken. It is none of the program's threads.
    Helper,
    /// The present call has sent one of the program's messages.
    Sent { to: Peer, bytes: usize },
    /// A measured call returns.
    CallEnded { call: &'static ActiveCall, is_failed_test: bool },
    /// The rank leaves its job.
    Leaving,
}

impl Event {
    #[inline(always)]
    fn point(self) -> Point {
        match self {
            Self::Flush => Point::Flush,
            Self::Poll { .. } => Point::Poll,
            Self::Housekeeping => Point::Housekeeping,
            Self::Sleep { .. } => Point::Sleep,
            Self::FailedTest => Point::FailedTest,
            Self::MemoryPressure => Point::MemoryPressure,
            Self::Mismatch(_) => Point::Mismatch,
            Self::Helper => Point::Helper,
            Self::Sent { .. } | Self::CallEnded { .. } | Self::Leaving => Point::Activity,
        }
    }
}

const POINTS: usize = Point::Activity as usize + 1;

/// For each point, the first of its hooks, and the sum of their `users`.
static FIRST: [OnceLock<&Hook>; POINTS] = [const { OnceLock::new() }; POINTS];
static USERS: [AtomicUsize; POINTS] = [const { AtomicUsize::new(0) }; POINTS];

/// A function that runs at one point for as long as it is enabled. It must not wait.
pub struct Hook {
    point: Point,
    run: fn(Event) -> bool,
    users: AtomicUsize,
    next: OnceLock<&'static Hook>,
}

impl Hook {
    pub const fn new(point: Point, run: fn(Event) -> bool) -> Self {
        Self { point, run, users: AtomicUsize::new(0), next: OnceLock::new() }
    }

    /// Makes it run, until as many calls of [`Self::disable`] have followed.
    pub fn enable(&'static self) {
        let mut hook = *FIRST[self.point as usize].get_or_init(|| self);
        while !std::ptr::eq(hook, self) {
            hook = hook.next.get_or_init(|| self);
        }
        self.users.fetch_add(1, Release);
        USERS[self.point as usize].fetch_add(1, Release);
    }

    pub fn disable(&self) {
        // A thread that then skips the hook must still come after what this one has done in its stead.
        self.users.fetch_sub(1, Release);
        USERS[self.point as usize].fetch_sub(1, Release);
    }

    /// Enables it until the result is dropped.
    pub fn enabled(&'static self) -> Enabled {
        self.enable();
        Enabled(self)
    }
}

/// Keeps a hook enabled.
pub struct Enabled(&'static Hook);

impl Drop for Enabled {
    fn drop(&mut self) {
        self.0.disable();
    }
}

#[inline(always)]
pub(super) fn has_hooks(point: Point) -> bool {
    USERS[point as usize].load(Acquire) != 0
}

/// Runs the hooks of an event, and says whether any returned true.
#[inline(always)]
pub fn run_hooks(event: Event) -> bool {
    has_hooks(event.point()) && run_all(event)
}

#[cold]
#[inline(never)]
fn run_all(event: Event) -> bool {
    let hooks = std::iter::successors(FIRST[event.point() as usize].get(), |hook| hook.next.get());
    hooks.filter(|hook| hook.users.load(Acquire) != 0).fold(false, |any, hook| (hook.run)(event) | any)
}

/// Whether any operation may be held back.
#[inline(always)]
pub fn may_be_deferred() -> bool {
    has_hooks(Point::Flush)
}

/// Issues the operations that are held back, as far as the calling thread may.
#[inline(always)]
pub fn issue_deferred() {
    /// Keeps the event out of the callers' stack frames.
    #[cold]
    #[inline(never)]
    fn flush() {
        run_all(Event::Flush);
    }
    if may_be_deferred() {
        flush();
    }
}
