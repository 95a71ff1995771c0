//! The call that a PE is in: for its status line, and for the message that ends the job.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::error::error;
use crate::base::{Error, Result, calls};
use crate::job;
use crate::runtime::{activity, engine};
use crate::transport::AmFailure;

/// A call's number in [`calls`]. One body serves many typed names, so each passes its own along.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Call(pub u32);

impl Call {
    /// For a caller that has noted its own name, or has checked all that could fail.
    pub const UNNAMED: Self = Self(0);

    /// Ends the job.
    #[cold]
    #[inline(never)]
    pub fn fail(self, error: Error) -> ! {
        job::abort(1, &format!("{}: {error}", calls::name(self.0).unwrap_or("OpenSHMEM")))
    }

    /// Ends the job unless there is a value.
    #[inline(always)]
    pub fn check<T>(self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.fail(error))
    }

    /// Shows the call in the rank's status line while it may wait. The engine must be running.
    #[inline(always)]
    pub fn note(self) -> Note {
        let job = engine().job();
        let word = &job.memory.status(job.rank).call;
        calls::note(word, self.0);
        Note { word, _measured: activity::begin(self.0, false) }
    }

    /// Runs what waits for replies from other nodes, and ends the job if that fails.
    pub(super) fn wait_for_remote<T>(self, wait: impl FnOnce() -> std::result::Result<T, AmFailure>) -> T {
        let _note = (self.0 != Self::UNNAMED.0).then(|| self.note());
        wait().unwrap_or_else(|failure| {
            self.fail(error!(Other, "an operation on another node has failed: {failure}"))
        })
    }
}

/// Clears the status line when it is dropped.
pub struct Note {
    word: &'static AtomicU32,
    _measured: Option<activity::MeasuredCall>,
}

impl Drop for Note {
    #[inline(always)]
    fn drop(&mut self) {
        self.word.store(0, Relaxed);
    }
}

/// Ends the job unless a condition holds: `require!(call, size > 0, "size is {size}")`.
macro_rules! require {
    ($call:expr, $holds:expr, $($message:tt)+) => {
        if !$holds {
            $call.fail($crate::base::error::error!(Arg, $($message)+));
        }
    };
}

pub(crate) use require;
