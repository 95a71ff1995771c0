//! The letters that wait for one rank's lock.
//!
//! Each has a ticket of the turnstile, as the origins of this node do. Only the first is enlisted: whoever frees
//! the lock for it in shared memory wakes the helper thread.
//!
//! A lock on all ranks takes the far ones late and in any order, and cannot give them back. Two of those could
//! wait for each other for good, each behind a writer that waits for the other. So one that has waited for long
//! joins the shared holders, ahead of the writer. It takes twice as long each time, so the writer does not starve.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::message::Mode;
use super::server::summon;
use crate::base::Rank;
use crate::osc::desk::Desk;
use crate::osc::layout::{ControlLayout, WindowControl};
use crate::osc::protocol::LockTicket;
use crate::runtime::ExternalWork;
use crate::shm::STORE_DELAY;

/// How long a late lock first waits behind a writer that is waiting itself.
const PATIENCE: Duration = Duration::from_millis(10);
/// While any letter waits, the helper sleeps no longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(4);

pub struct Line<T> {
    /// In the order of their tickets.
    waiters: VecDeque<Waiter<T>>,
    /// When the first was enlisted.
    enlisted: Option<Instant>,
    /// The round of the writer that was last overtaken, and how long the next to do so waits.
    patience: (u32, Duration),
    /// Held while only that time keeps a letter waiting.
    live: Option<ExternalWork>,
}

struct Waiter<T> {
    rank: Rank,
    ticket: LockTicket,
    /// When it came, if it is a late lock that still waits.
    late: Option<Instant>,
    /// `None` once it has overtaken. Its ticket must still pass the turnstile.
    letter: Option<T>,
}

/// What a [`Line`] gives when a ticket's time has come.
pub enum Admitted<T> {
    Letter(T),
    /// A shared lock that nobody wants any more, and that is to be released.
    Nobody,
}

impl<T> Line<T> {
    pub fn new() -> Self {
        Self { waiters: VecDeque::new(), enlisted: None, patience: (0, PATIENCE), live: None }
    }

    /// [`Self::next`] is due afterwards.
    pub fn push(&mut self, desk: &Desk, rank: Rank, mode: Mode, ticket: LockTicket, letter: T) {
        let late = (mode == Mode::Late).then(Instant::now);
        self.waiters.push_back(Waiter { rank, ticket, late, letter: Some(letter) });
        if late.is_some() {
            summon(desk);
        }
    }

    /// The first, if it holds the lock now.
    pub fn next(
        &mut self,
        desk: &Desk,
        layout: &ControlLayout,
        control: &WindowControl,
    ) -> Option<Admitted<T>> {
        let (turnstile, &Waiter { rank, ticket, .. }) = (&control.header().lock, self.waiters.front()?);
        if !turnstile.is_granted(ticket) {
            turnstile.announce(ticket);
            if self.enlisted.is_none() {
                layout.add_waiter(control, rank, ticket.round());
                self.enlisted = Some(Instant::now());
                // It looks again, so no release in between is missed.
                summon(desk);
            }
            return None;
        }
        control.0.get(layout.queue)[rank.index()].store(0, Relaxed);
        self.enlisted = None;
        Some(self.waiters.pop_front()?.letter.map_or(Admitted::Nobody, Admitted::Letter))
    }

    /// Takes the lock for the late ones, if the oldest has waited long enough and no writer holds it.
    pub fn overtake(&mut self, control: &WindowControl) -> Vec<T> {
        let (turnstile, oldest) = (&control.header().lock, self.waiters.iter().find_map(|it| it.late));
        let chance = oldest.zip(turnstile.blocked_writer());
        self.live = chance.map(|_| ExternalWork::begin());
        let Some((since, round)) = chance else { return Vec::new() };
        let patience = if self.patience.0 == round { self.patience.1 } else { PATIENCE };
        if since.elapsed() < patience {
            return Vec::new();
        }
        self.patience = (round, 2 * patience);
        let late =
            self.waiters.iter_mut().filter(|it| it.late.is_some()).take_while(|_| turnstile.overtake());
        late.filter_map(|it| it.late.take().and(it.letter.take())).collect()
    }

    /// When the helper is to look again, after a look that began at `now`.
    pub fn next_look(&self, now: Instant) -> Option<Duration> {
        // A holder that left just as the first was enlisted may not have seen it: see `light_fence`.
        if self.enlisted.is_some_and(|since| now < since + STORE_DELAY) {
            Some(STORE_DELAY)
        } else if self.live.is_some() || self.waiters.iter().any(|it| it.late.is_some()) {
            Some(PATIENCE)
        } else {
            self.enlisted.map(|_| LONGEST_SLEEP)
        }
    }
}
