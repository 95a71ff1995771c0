//! A journal's reader gets whole entries, newest first, however far its writer laps it.

use loom::sync::Arc;
use loom::thread;

use crate::journal::CallLog;

#[test]
fn no_entry_is_read_while_it_is_replaced() {
    crate::explore(|| {
        let journal = Arc::new(CallLog::<2>::default());
        journal.write([1; 4]);
        let reader = thread::spawn({
            let journal = Arc::clone(&journal);
            move || {
                journal.read().for_each(|entry| assert!(entry[0] != 0 && entry == [entry[0]; 4], "{entry:?}"))
            }
        });
        (2..4).for_each(|value| journal.write([value; 4]));
        reader.join().unwrap();
        assert_eq!(Vec::from_iter(journal.read()), [[3; 4]]);
    });
}
