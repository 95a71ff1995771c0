//! Each part of a long message is copied once, and a buffer is its owner's again when the claims say so.

use loom::sync::Arc;
use loom::thread;

use crate::explore_up_to;
use crate::sync::{UnsafeCell, yield_now};
use crate::transfer_claims::{Claims, Side};

const UNIT: usize = 64;
/// The last unit is not whole.
const LEN: usize = UNIT + 1;

#[derive(Default)]
struct Transfer {
    claims: Claims,
    source: [UnsafeCell<u32>; 2],
    sink: [UnsafeCell<u32>; 2],
    /// Stands for what a descriptor keeps beside the claims.
    keys: UnsafeCell<u32>,
}

fn add(cell: &UnsafeCell<u32>, more: u32) -> u32 {
    // SAFETY: loom reports any access that races.
    cell.with_mut(|value| unsafe { value.replace(*value + more) })
}

impl Transfer {
    fn start() -> Arc<Self> {
        let transfer = Self::default();
        assert!(transfer.claims.is_free() && LEN <= Claims::LONGEST);
        transfer.claims.begin(0..LEN);
        Arc::new(transfer)
    }

    fn copy(&self, unit: usize) {
        self.source[unit].with(drop);
        assert_eq!(add(&self.sink[unit], 1), 0, "a unit is copied twice");
    }

    fn push(&self) -> bool {
        self.claims.push(LEN, |_| UNIT, |range| self.copy(range.start / UNIT)).is_some()
    }

    fn pull(&self, works: bool) -> usize {
        self.claims
            .pull(LEN, |_| 1, |range| works.then(|| self.copy(range.start / UNIT)).is_some())
            .unwrap_or(0)
    }
}

fn wait_until(mut is_so: impl FnMut() -> bool) {
    while !is_so() {
        yield_now();
    }
}

#[test]
fn both_sides_copy_each_unit_once_also_if_a_pull_fails() {
    for works in [true, false] {
        explore_up_to(2, move || {
            let transfer = Transfer::start();
            let theirs = transfer.clone();
            let receiver = thread::spawn(move || {
                let pulled = theirs.pull(works);
                wait_until(|| theirs.claims.pushed() + pulled == LEN);
                assert_eq!(theirs.sink.each_ref().map(|unit| add(unit, 0)), [1; 2]);
            });
            wait_until(|| {
                while transfer.push() {}
                transfer.claims.is_sent(LEN)
            });
            transfer.source.iter().for_each(|unit| _ = add(unit, 1));
            receiver.join().unwrap();
        });
    }
}

#[test]
fn a_closed_buffer_is_copied_no_more() {
    for side in [Side::Sender, Side::Receiver] {
        explore_up_to(2, move || {
            let transfer = Transfer::start();
            let theirs = transfer.clone();
            let owner = thread::spawn(move || {
                wait_until(|| theirs.claims.close(side));
                let buffer = if side == Side::Sender { &theirs.source } else { &theirs.sink };
                buffer.iter().for_each(|unit| _ = add(unit, 1));
            });
            let has_copied = if side == Side::Sender { transfer.pull(true) > 0 } else { transfer.push() };
            owner.join().unwrap();
            let (rest, is_pushing) = transfer.claims.look(LEN);
            assert!(!is_pushing && (rest.len() < LEN) == has_copied);
            assert_eq!(transfer.claims.claim_to_send(LEN, LEN), Some(rest));
        });
    }
}

#[test]
fn a_descriptor_is_free_once_both_sides_have_done_with_it() {
    explore_up_to(2, || {
        let transfer = Transfer::start();
        let theirs = transfer.clone();
        let receiver = thread::spawn(move || {
            theirs.keys.with(drop);
            theirs.claims.let_go(Side::Receiver);
        });
        transfer.claims.let_go(Side::Sender);
        wait_until(|| transfer.claims.is_free());
        add(&transfer.keys, 1);
        receiver.join().unwrap();
    });
}
