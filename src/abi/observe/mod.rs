//! Shows the beginning and the end of each call to those who watch a program.
//!
//! Calls of both binary interfaces and of Fortran all come here, with MPICH's values. They may nest, as when a
//! callback calls MPI, and come from several threads. A process chooses its observers once, as MPI first starts.

mod call;
mod profile;

use std::sync::OnceLock;

pub use call::{Call, SIGNATURES, Shape, Signature};

use self::profile::Profiler;
use super::c::MPI_Request;
use super::check::{self, Checker};
use crate::diag::profile as meter;
use crate::runtime::Engine;

struct Observers {
    check: Option<&'static Checker>,
    profile: Option<Profiler>,
}

static OBSERVERS: OnceLock<Option<Observers>> = OnceLock::new();

fn observers() -> Option<&'static Observers> {
    OBSERVERS.get()?.as_ref()
}

/// Makes the observers that the settings ask for, and returns whether there are any.
pub fn start(engine: &'static Engine) -> bool {
    let choose = || {
        let check = engine.job().settings.check.then(Checker::start);
        let profile = meter::is_on().then(Profiler::start);
        (check.is_some() || profile.is_some()).then_some(Observers { check, profile })
    };
    OBSERVERS.get_or_init(choose).is_some()
}

/// Whether any observer needs to see the calls of a function.
pub fn heeds(number: u32) -> bool {
    observers()
        .is_some_and(|it| it.profile.is_some() || it.check.is_some_and(|checker| checker.heeds(number)))
}

/// Gives the observers their last word, while the engine still runs.
pub fn finish() {
    if let Some(checker) = observers().and_then(|observers| observers.check) {
        checker.finish();
    }
}

/// The program gets another handle for a request than the call that made it gave.
pub fn replace_request(old: MPI_Request, new: MPI_Request) {
    if let Some(checker) = observers().and_then(|observers| observers.check) {
        checker.replace_request(old, new);
    }
}

/// A call under way, and what each observer keeps until its end. It lies on the entry point's stack.
pub struct Frame {
    observers: &'static Observers,
    call: Call,
    check: Option<check::Memo>,
    span: Option<meter::Span>,
}

impl Frame {
    /// For a process in which [`start`] has found observers.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn begin(number: u32, arguments: &[i64], stack: usize) -> Self {
        let observers = observers().expect("an observed call has observers");
        // SAFETY: the caller's promise.
        let call = unsafe { Call::new(number, arguments, stack) };
        let check = observers.check.map(|checker| checker.begin(&call));
        let span = observers.profile.as_ref().and_then(|profiler| profiler.begin(&call));
        Self { observers, call, check, span }
    }

    /// `code` is what the call returns. The call may have stopped MPI.
    pub fn end(self, code: i32) {
        let observers = self.observers;
        if let Some((profiler, span)) = observers.profile.as_ref().zip(self.span) {
            profiler.end(&self.call, span, code);
        }
        if let Some((checker, memo)) = observers.check.zip(self.check) {
            checker.end(&self.call, memo, code);
        }
    }
}
