//! A biased lock admits its owner or a visitor, and never both.

use loom::sync::Arc;
use loom::thread;

use crate::biased_lock::Biased;
use crate::explore;
use crate::sync::{AtomicU32, UnsafeCell};

#[test]
fn an_owner_and_a_visitor_exclude_each_other() {
    explore(|| {
        let (owner, visitor) = (AtomicU32::new(0), AtomicU32::new(0));
        let lock = Arc::new(Biased { owner, visitor, value: UnsafeCell::new(0) });
        let visited = lock.clone();
        let visits = thread::spawn(move || {
            let mut visits = 0;
            for _ in 0..2 {
                // SAFETY: this is the only visitor.
                unsafe { visited.try_visit(|count| (*count, visits) = (*count + 1, visits + 1)) };
            }
            visits
        });
        // SAFETY: this is the only owner.
        let add = |more| unsafe { lock.own(|count| std::mem::replace(count, *count + more)) };
        add(1);
        add(1);
        let visits = visits.join().unwrap();
        assert_eq!(add(0), 2 + visits);
    });
}
