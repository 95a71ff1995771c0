//! How a process joins its job, and how it ends it. Each way is a [`Bootstrap`].

mod ancestry;
mod handshake;
mod method;
mod native;
pub mod pmi;
pub mod singleton;
pub mod tuning;

use std::sync::OnceLock;

use super::control::ticket;
use super::{Notice, stdio};
use crate::base::Result;

pub use self::ancestry::refuse_other_launchers;
pub use self::method::{Bootstrap, Joined};

/// The first with an offer is used. `rmpirun` passes no other launcher's offer on, so one that comes together with a
/// ticket is from a launcher within its job.
const METHODS: [&dyn Bootstrap; 2] = [&pmi::Pmi, &native::Native];

/// The method by which this process has joined.
static JOINED: OnceLock<&dyn Bootstrap> = OnceLock::new();

/// Runs before `main`, or when the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // No search among the ancestors, which every process would pay for.
    if ticket::is_set() || !matches!(pmi::Pmi.offer(), Ok(None)) {
        stdio::buffer_stdout_by_line();
    }
}

fn offered() -> Result<Option<&'static dyn Bootstrap>> {
    let mut offers = METHODS.into_iter().map(|method| Ok(method.offer()?.and(Some(method))));
    offers.find_map(Result::transpose).transpose()
}

/// Whether a launcher that rmpi can join has started this process, or one that started it.
pub fn is_offered_a_rank() -> bool {
    !matches!(offered(), Ok(None))
}

/// The method by which this process has joined, or else would.
pub(super) fn method() -> &'static dyn Bootstrap {
    JOINED.get().copied().or_else(|| offered().ok()?).unwrap_or(&singleton::Singleton)
}

pub(super) fn join() -> Result<Joined> {
    // From an archive the linker takes only what something refers to.
    std::hint::black_box(&ON_LOAD);
    let offered = offered()?;
    if offered.is_none() {
        refuse_other_launchers(ticket::is_set())?;
        native::withdraw_offers();
    }
    for method in offered.into_iter().chain([&singleton::Singleton as _]) {
        if let Some(joined) = method.join()? {
            JOINED.get_or_init(|| method);
            return Ok(joined);
        }
    }
    unreachable!("no other process holds a singleton's rank")
}

/// Flushes what this process printed and ends it, and with it any job that it has joined.
///
/// The user reads "rank N ... aborted with code C: `why`", in one line.
pub fn abort(code: i32, why: &str) -> ! {
    let rank = METHODS.iter().find_map(|method| method.offer().ok()?);
    method::abort(method(), rank.unwrap_or(0), code, why)
}

/// Like [`abort`], for a job that has done its work: the status is 0, and the user reads nothing.
pub fn quit() -> ! {
    stdio::flush_output();
    method().end_job(&Notice::Quit, &|| {});
    method::exit_at_once(0)
}
