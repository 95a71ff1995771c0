//! Back-pressure: a message may go ahead of its receive only if its sender has credit for it.
//!
//! Each channel owns some credit. Past that, its sender borrows from the budget that all senders to
//! one rank share. The receiver frees credit as it *matches* messages, and repays the budget first.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::channel::ChannelControl;
use crate::transport::packet::MAX_PAYLOAD;
use crate::transport::reserve::{Debt, Reserve};

/// What the receiver spends on an unexpected message beside its data.
const OVERHEAD: u64 = 192;
/// Credit goes back in batches of this size.
const BATCH: u64 = 16 << 10;
/// The least that each channel owns, and the least that it borrows.
pub const LEAST: u64 = 64 << 10;
const MOST_OWNED: u64 = 2 << 20;

/// What an unexpected message of which `bytes` went ahead costs.
#[inline(always)]
pub fn credit_cost(bytes: usize) -> u64 {
    OVERHEAD + bytes as u64
}

/// The sender's side.
pub struct Credit {
    /// What is left, as of the last look.
    left: u64,
    /// `Returns::credit` at the last look.
    returned: u64,
    budget: u64,
    /// The part of the receiver's budget that is in use.
    lent: &'static AtomicU64,
}

impl Credit {
    /// That towards a receiver that shares `budget` bytes among `senders`.
    pub fn new(budget: usize, senders: usize, lent: &'static AtomicU64) -> Self {
        let owned = ((budget / senders / 4) as u64).clamp(LEAST, MOST_OWNED);
        // Up to a batch may lie with the receiver.
        Self { left: owned + BATCH, returned: 0, budget: budget as u64, lent }
    }

    /// Pays for a message of which `bytes` go ahead, if there is credit for it.
    #[inline(always)]
    pub fn spend(&mut self, control: &ChannelControl, bytes: usize) -> bool {
        let cost = credit_cost(bytes);
        let enough = self.left >= cost || self.top_up(control, cost, bytes > MAX_PAYLOAD);
        if enough {
            self.left -= cost;
        }
        enough
    }

    /// Takes the last [`Self::spend`] back, since its message found no room.
    pub fn unspend(&mut self, bytes: usize) {
        self.left += credit_cost(bytes);
    }

    #[cold]
    fn top_up(&mut self, control: &ChannelControl, cost: u64, long: bool) -> bool {
        let returned = control.returns.credit.load(Relaxed);
        self.left += returned - std::mem::replace(&mut self.returned, returned);
        if self.left >= cost {
            return true;
        }
        // Programs count on short messages being buffered, so long ones must not use up the budget.
        let limit = if long { self.budget / 4 } else { self.budget };
        let loan = cost.max(LEAST);
        let within_limit = |lent| Some(lent + loan).filter(|&sum| sum <= limit);
        let is_lent = self.lent.fetch_update(Relaxed, Relaxed, within_limit).is_ok();
        if is_lent {
            control.borrowed.fetch_add(loan, Relaxed);
            self.left += loan;
        }
        is_lent
    }
}

/// The receiver's side.
pub struct Refunds {
    /// Freed, and not yet given back.
    held: u64,
    repaid: u64,
    debt: Debt,
}

impl Refunds {
    pub fn new(reserve: &'static Reserve) -> Self {
        Self { held: 0, repaid: 0, debt: Debt::new(reserve) }
    }

    /// Frees what [`Credit::spend`] took for `bytes`. `lent` is the part of this rank's budget that is in use.
    #[inline(always)]
    pub fn free(&mut self, control: &ChannelControl, lent: &AtomicU64, bytes: usize) {
        self.held += credit_cost(bytes);
        if self.held >= BATCH {
            self.give_back(control, lent);
        }
    }

    /// Lends the sender credit from the reserve.
    pub fn lend(&mut self, control: &ChannelControl) {
        control.returns.credit.fetch_add(self.debt.lend(), Relaxed);
    }

    /// Repays all that a sender which has ended still owes the budget.
    pub fn write_off(&self, control: &ChannelControl, lent: &AtomicU64) {
        lent.fetch_sub(control.borrowed.load(Relaxed) - self.repaid, Relaxed);
    }

    #[inline(never)]
    fn give_back(&mut self, control: &ChannelControl, lent: &AtomicU64) {
        let held = self.debt.repay(std::mem::take(&mut self.held));
        let repayment = held.min(control.borrowed.load(Relaxed) - self.repaid);
        if repayment > 0 {
            self.repaid += repayment;
            lent.fetch_sub(repayment, Relaxed);
        }
        let credit = &control.returns.credit;
        credit.store(credit.load(Relaxed) + held - repayment, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::job::JobMemory;
    use crate::transport::shm::channel::{RingSegment, RingSize};

    #[test]
    fn one_sender_can_use_the_whole_budget_and_matching_frees_it_for_the_next() {
        static LENT: AtomicU64 = AtomicU64::new(0);
        static RESERVE: LazyLock<Reserve> = LazyLock::new(Reserve::default);
        const BUDGET: usize = 16 << 20;
        let memory = JobMemory::create(1).unwrap();
        for _sender in 0..3 {
            let control = RingSegment::create(&memory, RingSize::FIRST).unwrap().into_control();
            let (mut credit, mut refunds) = (Credit::new(BUDGET, 1000, &LENT), Refunds::new(&RESERVE));
            let sent = (0..).take_while(|_| credit.spend(control, MAX_PAYLOAD)).count();
            assert!((BUDGET * 95 / 100..=BUDGET).contains(&(sent * MAX_PAYLOAD)), "{sent} messages");
            (0..sent).for_each(|_| refunds.free(control, &LENT, MAX_PAYLOAD));
            assert_eq!(LENT.load(Relaxed), 0);
        }
    }

    #[test]
    fn a_sender_has_credit_of_its_own_without_any_budget() {
        static LENT: AtomicU64 = AtomicU64::new(0);
        let control =
            RingSegment::create(&JobMemory::create(1).unwrap(), RingSize::FIRST).unwrap().into_control();
        let mut credit = Credit::new(0, 2, &LENT);
        assert!((0..8).all(|_| credit.spend(control, MAX_PAYLOAD)));
        assert!(!(0..8).all(|_| credit.spend(control, MAX_PAYLOAD)));
    }
}
