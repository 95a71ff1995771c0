//! No sleeper misses a ring that follows the work that it waits for.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use loom::sync::Arc;
use loom::thread;

use crate::alarm::Wakeup;
use crate::explore;
use crate::sync::{AtomicU32, grace};

#[derive(Default)]
struct Rank {
    alarm: Wakeup,
    work: AtomicU32,
}

impl Rank {
    fn give_work(&self) {
        self.work.fetch_add(1, Release);
        self.alarm.wake();
    }

    fn await_work(&self, amount: u32) {
        loop {
            let armed = self.alarm.arm();
            grace();
            if self.work.load(Acquire) >= amount {
                return;
            }
            self.alarm.sleep(armed, Duration::MAX);
        }
    }
}

/// Runs two threads beside the main one.
fn three(first: fn(&Rank), second: fn(&Rank), main: fn(&Rank)) {
    explore(move || {
        let rank = Arc::new(Rank::default());
        let threads = [first, second].map(|part| {
            let rank = rank.clone();
            thread::spawn(move || part(&rank))
        });
        main(&rank);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_sleeper_wakes_for_the_last_of_two_senders() {
    three(Rank::give_work, Rank::give_work, |rank| rank.await_work(2));
}

#[test]
fn one_ring_wakes_every_thread_of_a_rank() {
    three(Rank::give_work, |rank| rank.await_work(1), |rank| rank.await_work(1));
}

#[test]
fn a_ring_of_an_armed_alarm_is_counted_and_a_nudge_is_not() {
    explore(|| {
        let rank = Arc::new(Rank::default());
        rank.alarm.arm();
        let launcher = thread::spawn({
            let rank = Arc::clone(&rank);
            move || rank.alarm.interrupt_sleep()
        });
        rank.give_work();
        launcher.join().unwrap();
        assert_eq!(rank.alarm.wake_count(), 1);
    });
}
