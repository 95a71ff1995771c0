//! A board's slots and banks are read only once they are posted, and written only once all have left them.

use loom::sync::Arc;
use loom::thread;

use crate::explore;
use crate::protocol::{BoardCursor, PostLocation, SyncWords};
use crate::sync::{AtomicU64, UnsafeCell};

const SLOTS: usize = 2;

/// Loom reports any access to a cell that races.
struct Outbox {
    slots: [(AtomicU64, UnsafeCell<(PostLocation, u64)>); SLOTS],
    left: AtomicU64,
    banks: [UnsafeCell<u64>; 2],
}

struct Memory {
    outboxes: Vec<Outbox>,
    traded: UnsafeCell<u64>,
}

impl SyncWords for Memory {
    fn stamp(&self, member: usize, slot: usize) -> &AtomicU64 {
        &self.outboxes[member].slots[slot].0
    }

    fn left(&self, member: usize) -> &AtomicU64 {
        &self.outboxes[member].left
    }
}

impl Memory {
    fn new(members: usize) -> Self {
        let slot = |_| (AtomicU64::new(0), UnsafeCell::new((PostLocation::Inline, 0)));
        let outbox = |_| Outbox {
            slots: std::array::from_fn(slot),
            left: AtomicU64::new(0),
            banks: [0, 0].map(UnsafeCell::new),
        };
        Self { outboxes: (0..members).map(outbox).collect(), traded: UnsafeCell::new(0) }
    }

    fn bank(&self, member: usize, place: PostLocation) -> Option<&UnsafeCell<u64>> {
        match place {
            PostLocation::Inline => None,
            PostLocation::Own(bank) => Some(&self.outboxes[member].banks[usize::from(bank)]),
            PostLocation::Traded(_) => Some(&self.traded),
        }
    }
}

/// One round: who posts, whether the data is inline, and whether the operation ends with it.
#[derive(Clone, Copy)]
struct Round {
    writers: &'static [usize],
    inline: bool,
    last: bool,
    /// Whether the members then give back the pages of their banks, which clears them.
    trims: bool,
}

fn member<const BANKS: usize>(memory: &Memory, me: usize, held: Vec<u8>, rounds: &[Round]) {
    let mut cursor = BoardCursor::<SLOTS, BANKS>::new(me, memory.outboxes.len(), held).first_fit(BANKS > 1);
    for round in rounds {
        let now = cursor.now();
        if round.writers.contains(&me) {
            let place = spin(|| cursor.claim(memory, round.inline));
            // SAFETY: loom checks that nobody else is at these cells.
            unsafe {
                memory.bank(me, place).inspect(|bank| bank.with_mut(|bank| *bank = now));
                memory.outboxes[me].slots[cursor.slot()].1.with_mut(|header| *header = (place, now));
            }
            cursor.publish(memory);
        }
        assert_eq!(cursor.has_posted(), round.writers.contains(&me));
        for &writer in round.writers.iter().filter(|&&writer| writer != me) {
            spin(|| cursor.arrived(memory, writer).then_some(()));
            // SAFETY: as above.
            let (place, posted) =
                memory.outboxes[writer].slots[cursor.slot()].1.with(|header| unsafe { *header });
            cursor.reading(place);
            // SAFETY: as above.
            let data = memory.bank(writer, place).map(|bank| bank.with(|bank| unsafe { *bank }));
            assert_eq!((posted, data), (now, (!round.inline).then_some(now)));
        }
        cursor.advance(memory, if round.last { cursor.next_operation() } else { now + 1 });
        if round.trims {
            let own =
                cursor.has_free_banks(memory).then_some(&memory.outboxes[me].banks).into_iter().flatten();
            // SAFETY: as above.
            own.chain(cursor.held().iter().map(|_| &memory.traded))
                .for_each(|bank| bank.with_mut(|bank| unsafe { *bank = 0 }));
        }
    }
}

fn spin<T>(mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        match look() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

/// Member 0 starts with the traded bank, if there is one. With a choice of banks, all are first_fit.
fn play<const BANKS: usize>(members: usize, trading: bool, rounds: Vec<Round>) {
    explore(move || {
        let memory = Arc::new(Memory::new(members));
        let spawn = |me| {
            let (memory, rounds) = (memory.clone(), rounds.clone());
            thread::spawn(move || member::<BANKS>(&memory, me, vec![], &rounds))
        };
        let others: Vec<_> = (1..members).map(spawn).collect();
        member::<BANKS>(&memory, 0, if trading { vec![0] } else { vec![] }, &rounds);
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn a_writer_that_runs_ahead_waits_for_its_slots() {
    play::<1>(2, false, vec![Round { writers: &[0], inline: true, last: false, trims: false }; SLOTS + 2]);
}

#[test]
fn a_bank_is_written_again_only_after_it_was_read() {
    play::<1>(2, false, vec![Round { writers: &[0, 1], inline: false, last: true, trims: false }; 2]);
}

#[test]
fn a_traded_bank_passes_to_and_fro() {
    let round = |writers| Round { writers, inline: false, last: false, trims: false };
    play::<1>(2, true, vec![round(&[0]), round(&[0, 1]), round(&[0]), round(&[0])]);
}

#[test]
fn own_banks_are_given_back_only_when_nobody_reads_them() {
    play::<2>(2, false, vec![Round { writers: &[0], inline: false, last: true, trims: true }; 2]);
}

#[test]
fn a_traded_bank_is_given_back_only_by_its_last_reader() {
    let round = |writers| Round { writers, inline: false, last: true, trims: true };
    play::<1>(2, true, vec![round(&[0]), round(&[1]), round(&[0])]);
}

#[test]
fn a_post_shows_that_its_writer_has_left_the_rounds_before() {
    let round = |writers| Round { writers, inline: false, last: true, trims: false };
    play::<1>(2, false, vec![round(&[0]), round(&[1]), round(&[0])]);
}

#[test]
fn a_first_fit_writer_takes_no_bank_that_is_still_read() {
    let round = |writers| Round { writers, inline: false, last: false, trims: false };
    play::<2>(2, false, vec![round(&[0]), round(&[0, 1]), round(&[0]), round(&[0])]);
}

#[test]
fn a_first_fit_writer_that_hears_from_all_needs_two_banks() {
    explore(|| {
        let memory = Memory::new(2);
        let mut cursors = [0, 1].map(|me| BoardCursor::<SLOTS, 8>::new(me, 2, vec![]).first_fit(true));
        for bank in [0, 1, 0, 1, 0] {
            for cursor in &mut cursors {
                assert_eq!(cursor.claim(&memory, false), Some(PostLocation::Own(bank)));
                cursor.publish(&memory);
            }
            for (me, cursor) in cursors.iter_mut().enumerate() {
                assert!(cursor.arrived(&memory, 1 - me));
                cursor.advance(&memory, cursor.now() + 1);
            }
        }
    });
}
