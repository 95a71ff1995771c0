//! Epochs: which targets this process may access, and the synchronisation that opens and closes them.
//!
//! An operation on mapped memory is over when its call returns, so only ordering is left to do here.
//! Those on private memory and on other nodes are completed before any epoch closes.
//!
//! In an `active` epoch the target takes part, and in a `passive` one it does not.

mod active;
mod passive;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, fence};
use std::sync::{Arc, Mutex};

use super::remote::codes;
use super::window::{Target, Window, or_abort};
use crate::base::error::{ensure, error};
use crate::base::lock::threaded;
use crate::base::{Error, Peer, Rank, Result};
use crate::runtime::{self, Awaited, Task};
use crate::transport::rma::{RemoteQueue, Scope, timer};

// An epoch is a set of these. The window has one for all targets, and each target one of its own.
/// Operations may be issued.
const OPEN: u8 = 1;
/// `start` has been called. A target's opens once it is seen to have posted.
const STARTED: u8 = 2;
const PASSIVE: u8 = 4;
const EXCLUSIVE: u8 = 8;
/// The program vouches that no lock conflicts, so none is taken.
const UNCHECKED: u8 = 16;
/// The other ranks have let go of the window.
const FREED: u8 = 32;
/// A fence has been called. Its epoch opens with the first operation, and only then needs another to close it.
const FENCED: u8 = 64;

/// A program may wait in a loop of flushes or locks, so one in so many of them makes progress.
const POLLING_PERIOD: u32 = 64;

#[derive(Default)]
pub(super) struct Epochs {
    all: AtomicU8,
    /// The targets that are locked one by one.
    locks: AtomicU32,
    exposed: AtomicBool,
    /// The completions that end the exposure, counted from the window's start.
    due: AtomicU64,
    started: Mutex<Vec<Rank>>,
    barriers: AtomicU64,
    ticks: AtomicU32,
}

impl Epochs {
    #[inline(always)]
    fn count_lock(&self, change: i32, threaded: bool) {
        if threaded {
            self.locks.fetch_add(change as u32, Relaxed);
        } else {
            self.locks.store(self.locks.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }

    #[inline(always)]
    fn tick(&self, needs_flush: &AtomicBool, threaded: bool) {
        thread_local!(static TICKS: Cell<u32> = const { Cell::new(0) });
        #[inline(never)]
        fn tick_of_thread() -> u32 {
            TICKS.replace(TICKS.get().wrapping_add(1))
        }
        let ticks = if threaded {
            tick_of_thread()
        } else {
            let ticks = self.ticks.load(Relaxed).wrapping_add(1);
            self.ticks.store(ticks, Relaxed);
            ticks
        };
        if ticks.is_multiple_of(POLLING_PERIOD) {
            if needs_flush.load(Relaxed) {
                timer::look_at_all();
            }
            runtime::poll_amid_work();
        }
    }

    /// Fails in any access epoch but a fence's, which ends where another begins.
    #[inline]
    fn require_no_access(&self) -> Result<()> {
        self.require_no_group()?;
        ensure!(self.locks.load(Relaxed) == 0, RmaSync, "a lock is held: call MPI_Win_unlock first");
        Ok(())
    }

    #[inline(always)]
    fn require_no_group(&self) -> Result<()> {
        #[cold]
        fn refusal(all: u8) -> Error {
            match all {
                FREED => error!(Win, "the window is being freed"),
                STARTED => error!(RmaSync, "an access epoch is open: call MPI_Win_complete first"),
                _ => error!(RmaSync, "an access epoch is open: call MPI_Win_unlock_all first"),
            }
        }
        let all = self.all.load(Relaxed);
        if all & !(OPEN | FENCED) == 0 { Ok(()) } else { Err(refusal(all)) }
    }

    #[inline]
    fn require_unexposed(&self) -> Result<()> {
        ensure!(!self.exposed.load(Relaxed), RmaSync, "an exposure epoch is open: call MPI_Win_wait first");
        Ok(())
    }
}

/// Tells a deadlock report that a look found nothing yet, and what for.
#[inline(always)]
fn noting<T>(found: Option<T>, whom: Option<Peer>, words: impl FnOnce() -> String) -> Option<T> {
    if found.is_none() {
        runtime::awaiting(|| Awaited::Other(words(), whom));
    }
    found
}

impl Window {
    #[inline(always)]
    fn epoch(&self, target: &Target) -> u8 {
        // Acquires a post that another thread has seen.
        self.epochs.all.load(Relaxed) | target.epoch.load(Acquire)
    }

    /// Whether an operation on a target may go ahead at once. If so it must, since this opens the epoch of a fence.
    #[inline(always)]
    pub(super) fn admit(&self, target: &Target) -> bool {
        let epoch = self.epoch(target);
        if epoch & OPEN == 0 {
            std::hint::cold_path();
            self.note_operation(epoch);
            return epoch & FENCED != 0;
        }
        true
    }

    /// Gives the epoch towards a rank, or fails outside one. It waits for that rank's post if one is due.
    #[inline]
    pub(super) fn require_access(&self, rank: Rank) -> Result<u8> {
        let target = &self.targets[rank.index()];
        let epoch = self.epoch(target);
        if epoch & (OPEN | FENCED) == 0 {
            let started = target.epoch.load(Relaxed) & STARTED != 0;
            ensure!(started, RmaSync, "no fence, start or lock has opened an epoch towards rank {rank}");
            self.await_post(rank);
            target.epoch.store(STARTED | OPEN, Release);
        }
        Ok(epoch)
    }

    /// The first operation after a fence opens its epoch.
    #[inline(always)]
    pub(super) fn note_operation(&self, epoch: u8) {
        if epoch == FENCED {
            self.epochs.all.store(OPEN, Relaxed);
        }
    }

    /// Takes the shared lock of a rank on another node with the next operation, if a lock on all ranks is due.
    pub(super) fn extend_lock_all(&self, queue: &RemoteQueue) {
        if self.epochs.all.load(Relaxed) & (PASSIVE | UNCHECKED) == PASSIVE {
            queue.enclose(codes::lock(codes::LOCK_ALL));
        }
    }

    /// Completes the operations towards a rank, in any epoch.
    pub fn complete_at_target(&self, rank: Rank) {
        self.complete_at(&self.targets[rank.index()], Scope::Target);
        self.order(false);
    }

    /// Completes the last operation towards a rank here. One that `fetches` from another node is left to a task.
    #[inline(always)]
    pub fn complete_locally(&self, rank: Rank, fetches: bool) -> Option<Task<Result<()>>> {
        let target = &self.targets[rank.index()];
        let queue = self.needs_flush.load(Relaxed).then(|| start_flush(target, Scope::Origin)).flatten();
        self.order(false);
        queue.filter(|_| fetches).map(|queue| queue.wait_in_task(|outcome| Ok(or_abort(outcome))))
    }

    /// Orders the program's own loads and stores of window memory.
    #[inline(always)]
    pub fn sync(&self) {
        self.order(true);
    }

    /// With `stores`, those before it are visible to all before any load after it.
    #[inline(always)]
    fn order(&self, stores: bool) {
        if stores {
            fence(SeqCst)
        } else {
            fence(Acquire)
        }
        self.epochs.tick(&self.needs_flush, threaded());
    }

    #[inline(always)]
    fn complete_at(&self, target: &Target, scope: Scope) {
        #[inline(never)]
        fn flush(target: &Target, scope: Scope) {
            start_flush(target, scope).inspect(|queue| or_abort(queue.wait()));
        }
        if self.needs_flush.load(Relaxed) {
            flush(target, scope);
        }
    }

    #[inline(always)]
    fn complete_all(&self, scope: Scope) {
        #[inline(never)]
        fn flush(window: &Window, scope: Scope) {
            // Each rank starts elsewhere, so that they do not queue for one target.
            let (before, after) = window.targets.split_at(window.rank.index());
            let remote =
                Vec::from_iter(after.iter().chain(before).filter_map(|target| start_flush(target, scope)));
            remote.into_iter().for_each(|queue| or_abort(queue.wait()));
        }
        if self.needs_flush.load(Relaxed) {
            flush(self, scope);
        }
    }
}

/// Completes the operations towards a target on this node. For any other it gives the queue that has to be waited for.
#[inline(never)]
fn start_flush(target: &Target, scope: Scope) -> Option<&Arc<RemoteQueue>> {
    or_abort(target.key.get()?.flush(scope))
}
