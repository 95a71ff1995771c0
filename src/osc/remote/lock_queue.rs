//! The batches of remote origins that wait for one rank's lock.
//!
//! Each has a ticket, as the origins of this node do. Only the first is entered among the waiters in the control block:
//! whoever frees the lock for it in shared memory wakes the helper thread.
//!
//! A lock on all ranks takes the remote ones late and in any order, and cannot give them back. Two of those could
//! wait for each other for good, each behind a writer that waits for the other. So one that has waited for long
//! joins the shared holders, ahead of the writer. It takes twice as long each time, so the writer does not starve.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::base::Rank;
use crate::osc::layout::{ControlLayout, WindowControl};
use crate::osc::protocol::LockTicket;
use crate::runtime::ExternalWork;
use crate::shm::STORE_DELAY;
use crate::transport::rma::wake_helper;

/// How long a part of a lock on all ranks first waits behind a writer that is waiting itself.
const PATIENCE: Duration = Duration::from_millis(10);
/// While any batch waits, the helper sleeps no longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(4);

pub struct LockQueue<T> {
    /// In the order of their tickets.
    waiters: VecDeque<LockWaiter<T>>,
    /// When the first was entered among the waiters.
    entered: Option<Instant>,
    /// The round of the writer that was last overtaken, and how long the next to do so waits.
    patience: (u32, Duration),
    /// Held while only that time keeps a batch waiting.
    busy: Option<ExternalWork>,
}

struct LockWaiter<T> {
    rank: Rank,
    ticket: LockTicket,
    /// When it came, if it is part of a lock on all ranks and still waits.
    lock_all_since: Option<Instant>,
    /// `None` once it has overtaken. Its ticket must still be granted and released.
    batch: Option<T>,
}

impl<T> LockQueue<T> {
    pub fn new() -> Self {
        Self { waiters: VecDeque::new(), entered: None, patience: (0, PATIENCE), busy: None }
    }

    /// [`Self::next`] is due afterwards.
    pub fn push(&mut self, rank: Rank, is_lock_all: bool, ticket: LockTicket, batch: T) {
        let lock_all_since = is_lock_all.then(Instant::now);
        self.waiters.push_back(LockWaiter { rank, ticket, lock_all_since, batch: Some(batch) });
        if lock_all_since.is_some() {
            wake_helper();
        }
    }

    /// The first, if it holds the lock now. One that has overtaken leaves no batch, and its shared lock is to be released.
    pub fn next(&mut self, layout: &ControlLayout, control: &WindowControl) -> Option<Option<T>> {
        let (lock, &LockWaiter { rank, ticket, .. }) = (&control.lock, self.waiters.front()?);
        if !lock.is_granted(ticket) {
            lock.announce(ticket);
            if self.entered.is_none() {
                layout.add_waiter(control, rank, ticket.round());
                self.entered = Some(Instant::now());
                // It looks again, so no release in between is missed.
                wake_helper();
            }
            return None;
        }
        control.mapping().get(layout.queue)[rank.index()].store(0, Relaxed);
        self.entered = None;
        Some(self.waiters.pop_front()?.batch)
    }

    /// Takes the lock for the parts of locks on all ranks, if the oldest has waited long enough and no writer holds it.
    pub fn overtake(&mut self, control: &WindowControl) -> Vec<T> {
        let (lock, oldest) = (&control.lock, self.waiters.iter().find_map(|it| it.lock_all_since));
        let blocked = oldest.zip(lock.blocked_writer());
        self.busy = blocked.map(|_| ExternalWork::begin());
        let Some((since, round)) = blocked else { return Vec::new() };
        let patience = if self.patience.0 == round { self.patience.1 } else { PATIENCE };
        if since.elapsed() < patience {
            return Vec::new();
        }
        self.patience = (round, 2 * patience);
        let overtaking =
            self.waiters.iter_mut().filter(|it| it.lock_all_since.is_some()).take_while(|_| lock.overtake());
        overtaking.filter_map(|it| it.lock_all_since.take().and(it.batch.take())).collect()
    }

    /// When the helper is to look again, after a look that began at `now`.
    pub fn next_look(&self, now: Instant) -> Option<Duration> {
        // A holder that left just as the first was entered may not have seen it: see `light_fence`.
        if self.entered.is_some_and(|since| now < since + STORE_DELAY) {
            Some(STORE_DELAY)
        } else if self.busy.is_some() || self.waiters.iter().any(|it| it.lock_all_since.is_some()) {
            Some(PATIENCE)
        } else {
            self.entered.map(|_| LONGEST_SLEEP)
        }
    }
}
