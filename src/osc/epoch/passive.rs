//! Epochs in which the target takes no part: locks, and the flushes within them.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use super::{EXCLUSIVE, OPEN, PASSIVE, UNCHECKED, noting};
use crate::base::error::{ensure, error};
use crate::base::lock::threaded;
use crate::base::{Error, Rank, Result};
use crate::osc::layout::{describe_lock, out_of_reach};
use crate::osc::protocol::LockTicket;
use crate::osc::remote::codes;
use crate::osc::window::{Target, Window};
use crate::runtime::{self, ExternalWork, engine};
use crate::transport::rma::FlushScope;

/// How long a lock on all ranks first waits for one while it holds others.
const PATIENCE: Duration = Duration::from_millis(10);

#[cold]
#[inline(never)]
fn not_locked(rank: Rank) -> Error {
    error!(RmaSync, "this process has not locked rank {rank} of the window")
}

#[inline(always)]
fn passive(exclusive: bool, checked: bool) -> u8 {
    OPEN | PASSIVE | if exclusive { EXCLUSIVE } else { 0 } | if checked { 0 } else { UNCHECKED }
}

impl Window {
    /// Opens an epoch towards one rank. Unless it is `checked`, the program vouches that no lock conflicts.
    #[inline(always)]
    pub fn lock(&self, rank: Rank, exclusive: bool, checked: bool) -> Result<()> {
        let target = &self.targets[rank.index()];
        if self.epochs.all.load(Relaxed) != 0 {
            self.epochs.require_no_group()?;
            self.epochs.all.store(0, Relaxed);
        }
        let (epoch, threaded) = (passive(exclusive, checked), threaded());
        let was_free = if threaded {
            target.epoch.compare_exchange(0, epoch, Relaxed, Relaxed).is_ok()
        } else {
            target.epoch.load(Relaxed) == 0
        };
        ensure!(was_free, RmaSync, "this process has locked rank {} of the window already", { rank });
        target.epoch.store(epoch, Relaxed);
        self.epochs.count_lock(1, threaded);
        if checked {
            self.acquire(rank, target, exclusive)
        } else {
            fence(SeqCst)
        }
        Ok(())
    }

    /// Closes the epoch of [`Self::lock`].
    #[inline(always)]
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let target = &self.targets[rank.index()];
        let epoch = target.epoch.load(Relaxed);
        if epoch & PASSIVE == 0 {
            return Err(not_locked(rank));
        }
        self.complete_at(target, FlushScope::End);
        if epoch & UNCHECKED == 0 {
            self.release(target, epoch & EXCLUSIVE != 0)
        } else {
            fence(SeqCst)
        }
        target.epoch.store(0, Relaxed);
        let threaded = threaded();
        self.epochs.count_lock(-1, threaded);
        self.epochs.tick(&self.needs_flush, threaded);
        Ok(())
    }

    /// Opens an epoch with a shared lock on every rank. That of one on another node is taken on first use.
    pub fn lock_all(&self, checked: bool) -> Result<()> {
        self.epochs.require_no_access()?;
        self.epochs.all.store(passive(false, checked), Relaxed);
        if checked {
            self.acquire_all()
        } else {
            fence(SeqCst)
        }
        Ok(())
    }

    /// Closes the epoch of [`Self::lock_all`].
    pub fn unlock_all(&self) -> Result<()> {
        let epoch = self.epochs.all.load(Relaxed);
        ensure!(epoch & PASSIVE != 0, RmaSync, "MPI_Win_lock_all has opened no epoch");
        self.complete_all(FlushScope::End);
        if epoch & UNCHECKED == 0 {
            self.targets.iter().for_each(|target| self.release(target, false));
        }
        self.epochs.all.store(0, Relaxed);
        self.sync();
        Ok(())
    }

    #[inline(always)]
    fn acquire(&self, rank: Rank, target: &Target, exclusive: bool) {
        let Some(control) = target.local_control() else { return self.lock_remote(rank, exclusive) };
        let ticket = control.lock.request(exclusive);
        if !control.lock.is_granted(ticket) {
            self.await_lock(target, ticket);
        }
    }

    #[cold]
    #[inline(never)]
    fn lock_remote(&self, rank: Rank, exclusive: bool) {
        let bracket = codes::lock(if exclusive { codes::EXCLUSIVE } else { codes::SHARED });
        self.remote_queue(rank).with(|batcher| batcher.open(bracket));
    }

    /// Takes this node's shared locks in order. The program may nest its own locks in any other, so this gives way
    /// where it waits for long. It is twice as patient each time, and so does not starve.
    fn acquire_all(&self) {
        let (mut held, mut patience) = (0, PATIENCE);
        while let Some(target) = self.targets.get(held) {
            let Some(control) = target.local_control() else {
                held += 1;
                continue;
            };
            let ticket = control.lock.request(false);
            if control.lock.is_granted(ticket) || self.await_lock_briefly(target, ticket, patience) {
                held += 1;
                continue;
            }
            self.targets[..held].iter().for_each(|target| self.release(target, false));
            self.await_lock(target, ticket);
            if self.targets[..held].iter().all(|target| target.local_control().is_none()) {
                held += 1;
            } else {
                self.release(target, false);
                (held, patience) = (0, 2 * patience);
            }
        }
    }

    /// [`Self::await_lock`] for a limited time. Says whether the ticket was granted.
    #[cold]
    fn await_lock_briefly(&self, target: &Target, ticket: LockTicket, time: Duration) -> bool {
        let (round, is_granted) = (ticket.round(), || target.control().lock.is_granted(ticket));
        let entry = self.layout.add_waiter(target.control(), self.rank, round);
        let (limit, _work) = (Instant::now() + time, ExternalWork::begin());
        runtime::wait_for_memory(|| (is_granted() || Instant::now() >= limit).then_some(()));
        entry.store(0, Relaxed);
        is_granted()
    }

    #[cold]
    #[inline(never)]
    fn await_lock(&self, target: &Target, ticket: LockTicket) {
        let entry = self.layout.add_waiter(target.control(), self.rank, ticket.round());
        let (lock, what) = (&target.control().lock, || describe_lock(self.rank_of(target)));
        runtime::wait_for(|| {
            if self.own.remote.is_some() {
                lock.announce(ticket);
            }
            // The holder is not on record.
            noting(lock.is_granted(ticket).then_some(()), None, what)
        });
        entry.store(0, Relaxed);
    }

    /// That of a rank on another node has gone back with the epoch's last operations.
    #[inline(always)]
    fn release(&self, target: &Target, exclusive: bool) {
        if let Some(round) = target.local_control().and_then(|control| control.lock.release(exclusive)) {
            self.wake_waiters(target, round);
        }
    }

    #[cold]
    #[inline(never)]
    fn wake_waiters(&self, target: &Target, round: u32) {
        for next in self.layout.waiters(target.control(), round).map(|rank| &self.targets[rank.index()]) {
            if engine().is_remote(next.peer) {
                // The target's helper holds that rank's ticket.
                let key = self.key(self.rank_of(target)).unwrap_or_else(|error| out_of_reach(&error));
                key.control.wake_helper();
            } else {
                next.wakeup.wake();
            }
        }
    }

    fn rank_of(&self, target: &Target) -> Rank {
        self.group().rank_of(target.peer).expect("a target is in the window")
    }

    /// Completes the operations towards one rank: there too if `remotely`, else at least here.
    #[inline(always)]
    pub fn flush(&self, rank: Rank, remotely: bool) -> Result<()> {
        let target = &self.targets[rank.index()];
        if self.epoch(target) & PASSIVE == 0 {
            return Err(not_locked(rank));
        }
        self.complete_at(target, if remotely { FlushScope::Target } else { FlushScope::Origin });
        self.order(remotely);
        Ok(())
    }

    /// [`Self::flush`] towards every rank.
    #[inline]
    pub fn flush_all(&self, remotely: bool) -> Result<()> {
        let locked = self.epochs.all.load(Relaxed) & PASSIVE != 0 || self.epochs.locks.load(Relaxed) != 0;
        ensure!(locked, RmaSync, "this process has locked no rank of the window");
        self.complete_all(if remotely { FlushScope::Target } else { FlushScope::Origin });
        self.order(remotely);
        Ok(())
    }
}
