//! A call log's reader gets whole entries, newest first, however far its writer laps it.

use loom::sync::Arc;
use loom::thread;

use crate::call_log::CallLog;

#[test]
fn no_entry_is_read_while_it_is_replaced() {
    crate::explore(|| {
        let log = Arc::new(CallLog::<2>::default());
        log.write([1; 4]);
        let reader = thread::spawn({
            let log = Arc::clone(&log);
            move || log.read().for_each(|entry| assert!(entry[0] != 0 && entry == [entry[0]; 4], "{entry:?}"))
        });
        (2..4).for_each(|value| log.write([value; 4]));
        reader.join().unwrap();
        assert_eq!(Vec::from_iter(log.read()), [[3; 4]]);
    });
}
