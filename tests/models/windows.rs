//! The ticket lock, spin lock, barrier and mailbox of windows. Loom's cell fails a model in which two accesses race.

use loom::sync::Arc;
use loom::thread;

use crate::explore;
use crate::mailbox_state::MailboxState;
use crate::spin_lock::SpinLock;
use crate::sync::UnsafeCell;
use crate::wakeup::Wakeup;
use crate::waking::sleep_until;
use crate::window::TicketLock;
use crate::window::barrier::{BarrierFlag, Episode};

/// A protocol with the number that it guards.
struct Guarded<T>(T, UnsafeCell<u32>);

impl<T> Guarded<T> {
    fn new(protocol: T) -> Arc<Self> {
        Arc::new(Self(protocol, UnsafeCell::new(0)))
    }

    fn read(&self) -> u32 {
        // SAFETY: loom checks the access.
        self.1.with(|value| unsafe { *value })
    }

    fn change(&self, change: impl FnOnce(u32) -> u32) {
        // SAFETY: loom checks the access.
        self.1.with_mut(|value| unsafe { *value = change(*value) });
    }

    fn spawn<R: 'static>(this: &Arc<Self>, run: impl FnOnce(&Self) -> R + 'static) -> thread::JoinHandle<R>
    where
        T: 'static,
    {
        let this = this.clone();
        thread::spawn(move || run(&this))
    }
}

fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        match look() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

#[test]
fn an_exclusive_holder_is_alone_also_when_the_counts_wrap() {
    fn visit(lock: &Guarded<TicketLock>, exclusive: bool) {
        let ticket = lock.0.request(exclusive);
        until(|| lock.0.is_granted(ticket).then_some(()));
        if exclusive {
            lock.change(|value| value + 1)
        } else {
            assert!(lock.read() <= 2)
        }
        lock.0.release(exclusive);
    }
    for (start, kinds) in
        [0, u64::MAX].into_iter().flat_map(|start| [[true, false], [false, true]].map(|it| (start, it)))
    {
        explore(move || {
            let lock = Guarded::new(TicketLock::starting_at(start));
            let other =
                Guarded::spawn(&lock, move |lock| kinds.into_iter().for_each(|kind| visit(lock, kind)));
            [false, true].into_iter().for_each(|kind| visit(&lock, kind));
            other.join().unwrap();
            assert_eq!(lock.read(), 2);
        });
    }
}

#[test]
fn shared_holders_overlap_but_do_not_pass_an_exclusive_one() {
    explore(|| {
        let lock = TicketLock::starting_at(u32::MAX.into());
        let tickets = [false, false, true, false].map(|exclusive| lock.request(exclusive));
        let admitted = || tickets.map(|ticket| lock.is_granted(ticket));
        assert_eq!(admitted(), [true, true, false, false]);
        lock.release(false);
        assert_eq!(admitted()[2..], [false, false]);
        assert_eq!(lock.release(false), Some(tickets[2].round()));
        assert_eq!(admitted()[2..], [true, false]);
        assert_eq!(lock.release(true), Some(tickets[3].round()));
        assert!(admitted()[3]);
        assert_eq!(lock.release(false), None);
    });
}

#[test]
fn a_reader_overtakes_only_a_writer_that_still_waits() {
    for start in [0, u64::MAX] {
        explore(move || {
            let lock = Guarded::new(TicketLock::starting_at(start));
            lock.0.request(false);
            assert!(!lock.0.overtake());
            let ticket = lock.0.request(true);
            let writer = Guarded::spawn(&lock, move |lock| {
                lock.0.announce(ticket);
                until(|| lock.0.is_granted(ticket).then_some(()));
                lock.change(|value| value + 1);
                lock.0.release(true);
            });
            let reader = Guarded::spawn(&lock, |lock| {
                if lock.0.blocked_writer().is_some() && lock.0.overtake() {
                    assert_eq!(lock.read(), 0);
                    lock.0.release(false);
                }
            });
            lock.0.release(false);
            [reader, writer].into_iter().for_each(|thread| thread.join().unwrap());
            assert!(lock.0.is_granted(lock.0.request(true)) && lock.read() == 1);
        });
    }
}

#[test]
fn a_reader_that_overtakes_sees_what_the_last_writer_wrote() {
    explore(|| {
        let lock = Guarded::new(TicketLock::default());
        let [_, _, waiting] = [true, false, true].map(|exclusive| lock.0.request(exclusive));
        let reader = Guarded::spawn(&lock, |lock| assert!(!lock.0.overtake() || lock.read() == 1));
        lock.change(|_| 1);
        lock.0.release(true);
        lock.0.announce(waiting);
        reader.join().unwrap();
    });
}

#[test]
fn a_rank_that_sleeps_for_the_lock_is_woken() {
    for (first, second) in [(true, true), (true, false), (false, true)] {
        explore(move || {
            let shared = Guarded::new((TicketLock::default(), Wakeup::default()));
            let (lock, wakeup) = &shared.0;
            lock.request(first);
            let holder = Guarded::spawn(&shared, move |Guarded((lock, wakeup), _)| {
                lock.release(first).inspect(|_| wakeup.wake());
            });
            let ticket = lock.request(second);
            sleep_until(wakeup, || lock.is_granted(ticket));
            holder.join().unwrap();
        });
    }
}

#[test]
fn a_spin_lock_loses_no_update() {
    fn add(lock: &Guarded<SpinLock>) {
        let _guard = lock.0.lock();
        lock.change(|value| value + 1);
    }
    explore(|| {
        let lock = Guarded::new(SpinLock::default());
        let other = Guarded::spawn(&lock, |lock| (0..2).for_each(|_| add(lock)));
        add(&lock);
        other.join().unwrap();
        assert_eq!(lock.read(), 3);
    });
}

fn exchange(shared: &Guarded<[BarrierFlag; 2]>, me: usize, episode: Episode) -> Episode {
    shared.0[1 - me].set(episode);
    until(|| shared.0[me].poll(episode))
}

#[test]
fn a_refused_end_is_known_also_when_its_flag_is_overwritten() {
    explore(|| {
        let shared = Guarded::new(<[BarrierFlag; 2]>::default());
        let end = Episode { number: 1, last: true, refused: false };
        let fence = Episode { number: 2, last: false, refused: false };
        let other = Guarded::spawn(&shared, move |shared| {
            exchange(shared, 1, Episode { refused: true, ..end });
            assert!(!exchange(shared, 1, fence).refused);
        });
        assert!(exchange(&shared, 0, end).refused && !exchange(&shared, 0, fence).refused);
        other.join().unwrap();
    });
}

#[test]
fn barriers_order_what_lies_between_them_and_expose_a_stray_free() {
    fn pass_barrier(shared: &Guarded<[BarrierFlag; 2]>, me: usize, number: u64, last: bool) -> bool {
        exchange(shared, me, Episode { number, last, refused: false }).last == last
    }
    explore(|| {
        let shared = Guarded::new(<[BarrierFlag; 2]>::default());
        let other = Guarded::spawn(&shared, |shared| {
            assert!(pass_barrier(shared, 1, 1, false));
            shared.change(|value| value * 3);
            assert!(pass_barrier(shared, 1, 2, false) && !pass_barrier(shared, 1, 3, true));
        });
        shared.change(|_| 5);
        assert!(pass_barrier(&shared, 0, 1, false) && pass_barrier(&shared, 0, 2, false));
        assert_eq!(shared.read(), 15);
        assert!(!pass_barrier(&shared, 0, 3, false));
        other.join().unwrap();
    });
}

/// Doubles what is on offer, and says whether anything was.
fn serve(mailbox: &Guarded<MailboxState>, has_reply: bool) -> bool {
    let Some(claim) = mailbox.0.take() else { return false };
    mailbox.change(|value| 2 * value);
    mailbox.0.finish(claim, has_reply);
    true
}

#[test]
fn a_batch_is_withdrawn_or_served_by_just_one() {
    explore(|| {
        let mailbox = Guarded::new(MailboxState::default());
        let servers = [0; 2].map(|_| Guarded::spawn(&mailbox, |mailbox| serve(mailbox, true)));
        let claim = mailbox.0.claim().unwrap();
        mailbox.change(|_| 21);
        mailbox.0.post(claim);
        let withdrawn = mailbox.0.withdraw(claim);
        if !withdrawn {
            until(|| mailbox.0.is_served(claim).then_some(()));
            assert_eq!(mailbox.read(), 42);
            mailbox.0.vacate(claim);
        }
        let served = servers.map(|server| usize::from(server.join().unwrap()));
        assert_eq!(served[0] + served[1] + usize::from(withdrawn), 1);
        assert!(mailbox.0.claim().is_some());
    });
}

#[test]
fn the_next_origin_comes_after_a_withdrawal_and_after_a_reply() {
    for withdraws in [true, false] {
        explore(move || {
            let mailbox = Guarded::new(MailboxState::default());
            let claim = mailbox.0.claim().unwrap();
            let next =
                Guarded::spawn(&mailbox, |mailbox| mailbox.0.claim().inspect(|_| mailbox.change(|_| 0)));
            mailbox.change(|_| 21);
            mailbox.0.post(claim);
            if withdraws {
                assert!(mailbox.0.withdraw(claim));
            } else {
                assert!(serve(&mailbox, true) && mailbox.read() == 42);
                mailbox.0.vacate(claim);
            }
            next.join().unwrap();
        });
    }
}

#[test]
fn an_origin_sees_its_batch_served_though_another_has_the_mailbox_by_then() {
    explore(|| {
        let mailbox = Guarded::new((MailboxState::default(), UnsafeCell::new(false)));
        let (state, effect) = &mailbox.0;
        let claim = state.claim().unwrap();
        mailbox.change(|_| 1);
        state.post(claim);
        let server = Guarded::spawn(&mailbox, |mailbox| {
            let claim = mailbox.0.0.take().unwrap();
            assert_eq!(mailbox.read(), 1);
            // SAFETY: loom checks the access.
            mailbox.0.1.with_mut(|effect| unsafe { *effect = true });
            mailbox.0.0.finish(claim, false);
        });
        let rival = Guarded::spawn(&mailbox, |mailbox| {
            if let Some(claim) = mailbox.0.0.claim() {
                mailbox.change(|_| 2);
                mailbox.0.0.post(claim);
            }
        });
        // SAFETY: loom checks the access.
        assert!(!state.is_served(claim) || effect.with(|effect| unsafe { *effect }));
        [server, rival].into_iter().for_each(|thread| thread.join().unwrap());
        assert!(state.is_served(claim));
    });
}
