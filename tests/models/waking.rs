//! No sleeper misses the wake-up that follows the work that it waits for.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::time::Duration;

use loom::sync::Arc;
use loom::thread;

use crate::explore_up_to;
use crate::sync::{AtomicU32, fence};
use crate::wakeup::{Sleeper, Wakeup};

/// Waits as a rank does once it has stopped spinning and yielding.
pub fn sleep_until(wakeup: &Wakeup, is_done: impl Fn() -> bool) {
    let mut sleeper = Sleeper::new(wakeup);
    while !is_done() {
        assert!(!sleeper.has_slept_long(), "no long sleep runs out here");
        sleeper.sleep(wakeup, Duration::from_millis(1));
    }
}

#[derive(Default)]
struct Rank {
    wakeup: Wakeup,
    work: AtomicU32,
}

impl Rank {
    fn give_work(&self) {
        self.work.fetch_add(1, Release);
        self.wakeup.wake();
    }

    fn await_work(&self, amount: u32) {
        sleep_until(&self.wakeup, || self.work.load(Acquire) >= amount);
    }
}

/// Runs some threads beside the main one.
fn together(others: &'static [fn(&Rank)], main: fn(&Rank)) {
    explore_up_to(4 - others.len(), move || {
        let rank = Arc::new(Rank::default());
        let threads = Vec::from_iter(others.iter().map(|part| {
            let rank = rank.clone();
            thread::spawn(move || part(&rank))
        }));
        main(&rank);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_sleeper_wakes_for_the_last_of_two_senders() {
    together(&[Rank::give_work, Rank::give_work], |rank| rank.await_work(2));
}

#[test]
fn one_wakeup_reaches_every_thread_of_a_rank() {
    together(&[Rank::give_work, |rank| rank.await_work(1)], |rank| rank.await_work(1));
}

/// As the members of a board do, which first ask what a sleeper waits for.
#[test]
fn a_waker_may_pass_over_a_rank_that_is_not_armed() {
    fn give_work(rank: &Rank) {
        rank.work.fetch_add(1, Release);
        if rank.wakeup.is_armed() {
            rank.wakeup.wake();
        }
    }
    together(&[give_work], |rank| rank.await_work(1));
}

/// As the helper thread of windows does.
#[test]
fn with_full_fences_on_both_sides_the_first_sleep_may_be_endless() {
    fn give_work(rank: &Rank) {
        rank.work.fetch_add(1, Release);
        fence(SeqCst);
        rank.wakeup.wake();
    }
    together(&[give_work], |rank| {
        while let (armed, (), 0) = (rank.wakeup.arm(), fence(SeqCst), rank.work.load(Acquire)) {
            rank.wakeup.sleep(armed, Duration::MAX);
        }
    });
}

#[test]
fn a_wakeup_is_counted_and_an_interruption_is_not() {
    together(&[|rank| rank.wakeup.interrupt_sleep()], |rank| {
        rank.wakeup.arm();
        rank.give_work();
        assert_eq!(rank.wakeup.wake_count(), 1);
    });
}
