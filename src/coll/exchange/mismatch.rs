//! Lets diagnosis, which reads the members' call logs, put a full error in the place of a collective's brief one.

use std::cell::Cell;

use crate::base::Error;
use crate::runtime::{Context, Event, run_hooks};

thread_local! {
    static EXPLANATION: Cell<Option<Error>> = const { Cell::new(None) };
}

/// The error of a collective that has found another member in a different call.
#[cold]
pub fn explained(context: Context, error: Error) -> Error {
    run_hooks(Event::Mismatch(context));
    EXPLANATION.take().unwrap_or(error)
}

/// Answers the [`Event::Mismatch`] that this thread is handling.
pub fn explain_mismatch(error: Error) {
    EXPLANATION.set(Some(error));
}
