//! A biased lock admits its owner or a visitor, and never both.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::sync::Arc;
use loom::thread;

use crate::biased_lock::Visitor;
use crate::explore;
use crate::sync::{AtomicU32, UnsafeCell};

struct Biased {
    owner: AtomicU32,
    visitor: Visitor,
    count: UnsafeCell<u32>,
}

impl Biased {
    fn add(&self, more: u32) -> u32 {
        // SAFETY: loom reports any access that races.
        self.count.with_mut(|count| unsafe { count.replace(*count + more) })
    }
}

#[test]
fn an_owner_and_a_visitor_exclude_each_other() {
    explore(|| {
        let (owner, visitor) = (AtomicU32::new(0), Visitor(AtomicU32::new(0)));
        let lock = Arc::new(Biased { owner, visitor, count: UnsafeCell::new(0) });
        let visited = lock.clone();
        let visit =
            move || visited.visitor.try_visit(|| visited.owner.load(Acquire) != 0, || _ = visited.add(1));
        let visits = thread::spawn(move || u32::from(visit()) + u32::from(visit()));
        let add = |more| {
            lock.owner.store(1, Relaxed);
            lock.visitor.keep_out();
            let before = lock.add(more);
            lock.owner.store(0, Release);
            before
        };
        add(1);
        add(1);
        let visits = visits.join().unwrap();
        assert_eq!(add(0), 2 + visits);
    });
}
