//! Admitting operations to an epoch, and completing them.
//!
//! An operation on mapped memory is over when its call returns, so only ordering is left to do here.
//! Those on private memory and on other nodes are completed before any epoch closes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use super::{FENCED, OPEN, PASSIVE, STARTED, UNCHECKED};
use crate::base::error::ensure;
use crate::base::lock::threaded;
use crate::base::{Rank, Result};
use crate::osc::remote::codes;
use crate::osc::window::{Target, Window, or_abort};
use crate::runtime::Task;
use crate::transport::rma::{FlushScope, RemoteQueue};

impl Window {
    #[inline(always)]
    pub(super) fn epoch(&self, target: &Target) -> u8 {
        // Acquires a post that another thread has seen.
        self.epochs.all.load(Relaxed) | target.epoch.load(Acquire)
    }

    /// Whether an operation on a target may go ahead at once. If so it must, since this opens the epoch of a fence.
    #[inline(always)]
    pub(in crate::osc) fn admit(&self, target: &Target) -> bool {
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
    pub(in crate::osc) fn require_access(&self, rank: Rank) -> Result<u8> {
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
    pub(in crate::osc) fn note_operation(&self, epoch: u8) {
        if epoch == FENCED {
            self.epochs.all.store(OPEN, Relaxed);
        }
    }

    /// Takes the shared lock of a rank on another node with the next operation, if a lock on all ranks is due.
    pub(in crate::osc) fn extend_lock_all(&self, queue: &RemoteQueue) {
        if self.epochs.all.load(Relaxed) & (PASSIVE | UNCHECKED) == PASSIVE {
            queue.with(|batcher| batcher.enclose(codes::lock(codes::LOCK_ALL)));
        }
    }

    /// Completes the operations towards a rank, in any epoch.
    pub fn complete_at_target(&self, rank: Rank) {
        self.complete_at(&self.targets[rank.index()], FlushScope::Target);
        self.order(false);
    }

    /// Completes the last operation towards a rank here. One that `fetches` from another node is left to a task.
    #[inline(always)]
    pub fn complete_locally(&self, rank: Rank, fetches: bool) -> Option<Task<Result<()>>> {
        let target = &self.targets[rank.index()];
        let queue = self.needs_flush.load(Relaxed).then(|| start_flush(target, FlushScope::Origin)).flatten();
        self.order(false);
        queue
            .filter(|_| fetches)
            .map(|queue| queue.wait_in_task(|outcome| outcome.or_else(|it| or_abort(Err(it)))))
    }

    /// Orders the program's own loads and stores of window memory.
    #[inline(always)]
    pub fn sync(&self) {
        self.order(true);
    }

    /// With `stores`, those before it are visible to all before any load after it.
    #[inline(always)]
    pub(super) fn order(&self, stores: bool) {
        fence(if stores { SeqCst } else { Acquire });
        self.epochs.tick(&self.needs_flush, threaded());
    }

    #[inline(always)]
    pub(super) fn complete_at(&self, target: &Target, scope: FlushScope) {
        #[inline(never)]
        fn flush(target: &Target, scope: FlushScope) {
            start_flush(target, scope).inspect(|queue| or_abort(queue.with(|batcher| batcher.wait())));
        }
        if self.needs_flush.load(Relaxed) {
            flush(target, scope);
        }
    }

    #[inline(always)]
    pub(super) fn complete_all(&self, scope: FlushScope) {
        #[inline(never)]
        fn flush(window: &Window, scope: FlushScope) {
            // Each rank starts elsewhere, so that they do not queue for one target.
            let (before, after) = window.targets.split_at(window.rank.index());
            let remote =
                Vec::from_iter(after.iter().chain(before).filter_map(|target| start_flush(target, scope)));
            remote.into_iter().for_each(|queue| or_abort(queue.with(|batcher| batcher.wait())));
        }
        if self.needs_flush.load(Relaxed) {
            flush(self, scope);
        }
    }
}

/// Completes the operations towards a target on this node. For any other it gives the queue that has to be waited for.
#[inline(never)]
fn start_flush(target: &Target, scope: FlushScope) -> Option<&Arc<RemoteQueue>> {
    or_abort(target.key.get()?.flush(scope))
}
