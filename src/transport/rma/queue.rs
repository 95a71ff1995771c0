//! The batch for one target, which the program's threads and the timer share.

use std::mem;
use std::ops::DerefMut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};
use std::sync::{Arc, Weak};

use super::batch::{Batcher, Path};
use super::local::{LocalPath, Neighbor};
use super::remote::{Bracket, RemotePath, Scope};
use super::timer::{self, Found, Timed};
use crate::base::Peer;
use crate::base::lock::{Lock, threaded};
use crate::runtime::{self, Task, engine};
use crate::transport::completion::Failure;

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
    /// The batcher, and whether the timer watches it. It is held for a whole delivery, so that a flush also waits for
    /// what another thread has sent off.
    locked: Lock<(Batcher<P>, bool)>,
}

impl<P: Path> Queue<P> {
    pub(super) fn new(path: P) -> Arc<Self> {
        // SAFETY: it is only taken atomically.
        let locked = unsafe { Lock::new((Batcher::new(path), false)) };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            state: IDLE.into(),
            is_awaited: false.into(),
            locked,
        })
    }

    /// Lets `work` add operations.
    #[inline(always)]
    pub(super) fn issue(&self, work: impl FnOnce(&mut Batcher<P>)) {
        self.with(|(batcher, is_watched)| {
            work(batcher);
            self.state.store(PENDING, Relaxed);
            if !batcher.batch.is_empty()
                && !mem::replace(is_watched, true)
                && let Err(cause) = timer::watch([self.this.clone() as Weak<dyn Timed>])
            {
                engine()
                    .job()
                    .abort(1, &format!("cannot start the thread that sends one-sided operations: {cause}"));
            }
        });
    }

    /// The lock's holders may wait, so a thread that waits for it makes progress meanwhile.
    #[inline(always)]
    fn with<R>(&self, work: impl FnOnce(&mut (Batcher<P>, bool)) -> R) -> R {
        let result = work(&mut self.try_lock().unwrap_or_else(|| runtime::wait_for(|| self.try_lock())));
        if threaded() {
            wake_this_rank();
        }
        result
    }

    /// If a look holds the lock, that wakes this rank afterwards.
    #[inline(always)]
    fn try_lock(&self) -> Option<impl DerefMut<Target = (Batcher<P>, bool)>> {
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
        let (Batcher { batch, path }, is_watched) = &mut *locked;
        // It stays pending, so the next flush acquires all this.
        let found = path.look(batch);
        *is_watched = found != Found::Nothing;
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
    pub(super) fn flush(&self, last: bool) -> Result<(), Failure> {
        // Acquires another thread's delivery.
        if self.state.load(Acquire) < if last { LARGE } else { PENDING } {
            return Ok(());
        }
        self.with(|(batcher, _)| {
            let outcome = batcher.flush();
            if last && batcher.batch.is_large() {
                batcher.batch.shrink();
            }
            self.state.store(if batcher.batch.is_large() { LARGE } else { IDLE }, Release);
            outcome
        })
    }
}

impl RemoteQueue {
    /// Puts all operations up to the next [`Scope::End`] in a bracket. The first of them opens it.
    pub fn enclose(&self, bracket: Bracket) {
        self.with(|(batcher, _)| batcher.enclose(bracket));
    }

    /// The same, and returns once the target has opened it.
    pub fn open(&self, bracket: Bracket) {
        self.with(|(batcher, _)| {
            batcher.enclose(bracket);
            batcher.path.open(&mut batcher.batch);
        });
    }

    /// Sends all operations, and then a code for the client's handler. They count as complete at the target.
    pub fn send_with(&self, after: u8) {
        self.with(|(batcher, _)| batcher.send_with(after));
    }

    /// Sends what is needed to complete all operations so far.
    pub(super) fn start_flush(&self, scope: Scope) {
        self.with(|(batcher, _)| batcher.start_flush(scope));
    }

    /// Waits for the replies to all that has been sent.
    pub fn wait(&self) -> Result<(), Failure> {
        self.with(|(batcher, _)| batcher.wait())
    }

    /// The same as a task.
    pub fn wait_in_task<T: Send + 'static>(
        self: &Arc<Self>,
        conclude: impl FnOnce(Result<(), Failure>) -> T + Send + 'static,
    ) -> Task<T> {
        let (queue, replies) = (Arc::clone(self), self.with(|(batcher, _)| batcher.path.replies()));
        Task::spawn(async move {
            loop {
                runtime::until(|| replies.is_ready()).await;
                if let Some(outcome) = replies.outcome() {
                    return conclude(outcome);
                }
                runtime::when(|| queue.try_lock().map(|mut locked| locked.0.path.advance())).await;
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
