//! A twin's value is dropped once, after all that either owner did with it.

use loom::sync::Arc;
use loom::thread;

use crate::explore;
use crate::sync::UnsafeCell;
use crate::twin::Twin;

/// A cell for each owner. Loom reports a race on one, and an `Arc` that is leaked.
struct Value([UnsafeCell<u32>; 2], Arc<()>);

// SAFETY: loom checks the cells.
unsafe impl Sync for Value {}

impl Drop for Value {
    fn drop(&mut self) {
        // SAFETY: as above.
        assert_eq!(self.0.each_ref().map(|cell| cell.with(|count| unsafe { *count })), [1, 1]);
        assert_eq!(Arc::strong_count(&self.1), 2);
    }
}

#[test]
fn the_last_of_two_owners_drops_the_value() {
    explore(|| {
        let tracker = Arc::new(());
        // SAFETY: threads are allowed.
        let [first, second] = unsafe { Twin::pair(Value([0, 0].map(UnsafeCell::new), tracker.clone())) };
        // SAFETY: loom checks the cells.
        let work = |twin: Twin<Value>, side: usize| (*twin).0[side].with_mut(|count| unsafe { *count += 1 });
        let other = thread::spawn(move || work(second, 1));
        work(first, 0);
        other.join().unwrap();
        assert_eq!(Arc::strong_count(&tracker), 1);
    });
}
