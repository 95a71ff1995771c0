//! The batch for one target, which the program's threads and the timer share.

use std::ops::DerefMut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};
use std::sync::{Arc, Weak};

use super::batch::{Batch, Batcher, Path};
use super::local::{LocalPath, Neighbor};
use super::remote::RemotePath;
use super::request::Outcome;
use super::timer::{self, Found, Timed};
use crate::base::Peer;
use crate::base::lock::{Lock, threaded};
use crate::runtime::{self, Task, engine};

/// What a flush has to do: nothing; free memory, if it is the last for a while; complete operations.
const IDLE: u8 = 0;
const LARGE: u8 = 1;
const PENDING: u8 = 2;

pub type LocalQueue = Queue<LocalPath<Neighbor>>;
/// The operations towards a target on another node.
pub type RemoteQueue = Queue<RemotePath<Peer>>;

pub struct Queue<P> {
    this: Weak<Self>,
    state: AtomicU8,
    /// Set by a thread that has found the lock taken, and so may sleep.
    is_awaited: AtomicBool,
    /// Whether the timer watches it. Only the lock's holder uses it.
    is_watched: AtomicBool,
    /// Held for a whole delivery, so that a flush also waits for what another thread has sent off.
    locked: Lock<Batcher<P>>,
}

impl<P: Path> Queue<P> {
    pub(super) fn new(path: P) -> Arc<Self> {
        // SAFETY: it is only taken atomically.
        let locked = unsafe { Lock::new(Batcher::new(path)) };
        let (state, is_awaited, is_watched) = (IDLE.into(), false.into(), false.into());
        Arc::new_cyclic(|this| Self { this: this.clone(), state, is_awaited, is_watched, locked })
    }

    /// Lets `work` add operations.
    #[inline(always)]
    pub(super) fn issue(&self, work: impl FnOnce(&mut Batcher<P>)) {
        self.with(|batcher| {
            work(batcher);
            self.state.store(PENDING, Relaxed);
            if !batcher.batch.is_empty() && !self.is_watched.load(Relaxed) {
                self.is_watched.store(true, Relaxed);
                if let Err(cause) = timer::watch([self.this.clone() as Weak<dyn Timed>]) {
                    let text = format!("cannot start the thread that sends one-sided operations: {cause}");
                    engine().job().abort(1, &text);
                }
            }
        });
    }

    /// Takes the lock. Its holders may wait, so a thread that waits for it makes progress meanwhile.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut Batcher<P>) -> R) -> R {
        let result = work(&mut self.try_lock().unwrap_or_else(|| runtime::wait_for(|| self.try_lock())));
        if threaded() {
            wake_this_rank();
        }
        result
    }

    /// If a look holds the lock, that wakes this rank afterwards.
    #[inline(always)]
    fn try_lock(&self) -> Option<impl DerefMut<Target = Batcher<P>>> {
        self.locked.try_lock_atomically().or_else(|| {
            self.is_awaited.store(true, Relaxed);
            // With the fence in `was_awaited`: this finds the lock free, or the look finds the flag.
            fence(SeqCst);
            self.locked.try_lock_atomically()
        })
    }

    /// Whether a thread has missed the lock, which this one has let go of.
    fn was_awaited(&self) -> bool {
        fence(SeqCst);
        self.is_awaited.swap(false, Relaxed)
    }
}

fn wake_this_rank() {
    engine().wakeup(engine().me()).wake();
}

impl<P: Path> Timed for Queue<P> {
    fn look(&self) -> Found {
        let Some(mut locked) = self.locked.try_lock_atomically() else { return Found::Blocked };
        let Batcher { batch, path } = &mut *locked;
        // It stays pending, so the next flush acquires all this.
        let found = path.look(batch);
        self.is_watched.store(found != Found::Nothing, Relaxed);
        drop(locked);
        if self.was_awaited() {
            wake_this_rank();
        }
        found
    }
}

impl LocalQueue {
    /// Completes all operations so far. If it is the `last` for a while, it frees its memory.
    #[inline]
    pub(super) fn flush(&self, last: bool) -> Outcome {
        // Acquires another thread's delivery.
        if self.state.load(Acquire) < if last { LARGE } else { PENDING } {
            return Ok(());
        }
        self.with(|batcher| {
            let outcome = batcher.flush();
            if last && batcher.batch.is_large() {
                batcher.batch.shrink_to(Batch::IDLE_BYTES);
            }
            self.state.store(if batcher.batch.is_large() { LARGE } else { IDLE }, Release);
            outcome
        })
    }
}

impl RemoteQueue {
    /// Waits in a task for the replies to all that has been sent.
    pub fn wait_in_task<T: Send + 'static>(self: &Arc<Self>, conclude: fn(Outcome) -> T) -> Task<T> {
        let (queue, replies) = (Arc::clone(self), self.with(|batcher| batcher.path.replies()));
        Task::spawn(async move {
            loop {
                runtime::until(|| replies.is_ready()).await;
                if let Some(outcome) = replies.outcome() {
                    return conclude(outcome);
                }
                runtime::when(|| queue.try_lock().map(|mut locked| locked.path.advance())).await;
                wake_this_rank();
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_learns_once_that_its_lock_was_missed() {
        let queue = Queue::new(RemotePath::new(Peer(1), None));
        assert!(queue.try_lock().is_some() && !queue.was_awaited());
        let look = queue.locked.try_lock_atomically();
        assert!(queue.try_lock().is_none());
        drop(look);
        assert!(queue.was_awaited() && !queue.was_awaited());
    }
}
