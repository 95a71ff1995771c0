//! Waits for something other than a rank, such as a socket, while messages go on.

use std::sync::OnceLock;
use std::thread;

use nix::sys::signal::{SigSet, SigmaskHow};

use super::engine::engine;
use super::wait::wait;
use super::wait_state::ExternalWork;
use crate::base::Result;
use crate::base::error::error;

/// Runs `work`, which may block, on a thread of its own, and makes progress until it is done.
///
/// That thread is not one of the program's, so `work` must stay out of the lanes.
pub fn run_blocking<T: Send + Sync>(work: impl FnOnce() -> T + Send) -> Result<T> {
    let (_external, outcome) = (ExternalWork::begin(), OnceLock::new());
    thread::scope(|scope| {
        // The program's signal handlers are to run on its own threads.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let started = thread::Builder::new().name("rmpi-socket".into()).spawn_scoped(scope, || {
            outcome.get_or_init(work);
            engine().control.wakeup.wake();
        });
        let _ = mask.and_then(|mask| mask.thread_set_mask());
        started.map(|thread| wait(|| outcome.get().is_some() || thread.is_finished()))
    })
    .map_err(|cause| error!(Other, "cannot start a thread to wait for another job: {cause}"))?;
    Ok(outcome.into_inner().expect("the thread has finished its work"))
}
