//! Shows the beginning and the end of each call to `--check` and `--profile`.
//!
//! Calls of all binary interfaces and of Fortran come here, with MPICH's values. They may nest, as when a callback
//! calls MPI, and come from several threads. A process chooses its observers once, as MPI first starts.

mod arguments;
mod buffers;
mod check;
mod profile;

use std::sync::OnceLock;

use self::arguments::Arguments;
use self::check::CheckReader;
use self::profile::ProfileReader;
use super::c::{MPI_Request, MPI_SUCCESS};
use crate::runtime::{Engine, activity};

static CHECK: OnceLock<CheckReader> = OnceLock::new();
static PROFILE: OnceLock<ProfileReader> = OnceLock::new();

/// Makes the observers that the settings ask for, and returns whether there are any.
pub fn start(engine: &'static Engine) -> bool {
    let check = engine.job().settings.check.then(|| CHECK.get_or_init(CheckReader::start));
    let profile = activity::is_on().then(|| PROFILE.get_or_init(ProfileReader::start));
    check.is_some() || profile.is_some()
}

/// Lets the checker report what is left, while the engine still runs.
pub fn finish() {
    CHECK.get().inspect(|reader| reader.checker.finish());
}

/// The program gets another handle for a request than the call that made it gave.
pub fn replace_request(old: MPI_Request, new: MPI_Request) {
    CHECK.get().inspect(|reader| reader.checker.replace_request(check::id(old), check::id(new)));
}

/// Runs the body of a call, which may stop MPI, and gives its code.
///
/// # Safety
/// `words` are the arguments of the call with this number, and lie in the entry point's stack frame.
pub unsafe fn call(number: u32, words: &[i64], body: &dyn Fn() -> i32) -> i32 {
    // SAFETY: the caller's promise.
    let call = unsafe { Arguments::new(number, words) };
    let check = CHECK.get().filter(|reader| reader.reads(number)).map(|reader| (reader, reader.begin(call)));
    let profile = PROFILE.get().and_then(|reader| Some((reader, reader.begin(call)?)));
    let code = body();
    if let Some((reader, _span)) = profile.filter(|_| code == MPI_SUCCESS) {
        reader.count_data(call);
    }
    if let Some((reader, begun)) = check {
        reader.end(call, begun, code == MPI_SUCCESS);
    }
    code
}
