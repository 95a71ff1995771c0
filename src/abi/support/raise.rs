//! Finds the handler for an error, and calls it.

use std::panic;

use super::c::*;
use super::errcode;
use super::handles::{comm, errhandler, session, table, window};
use crate::base::{BoundHandler, Error, ErrorHandler, Settings, calls};
use crate::job;

/// The object that a call is about, as its arguments tell.
#[derive(Clone, Copy)]
pub enum RaiseOn {
    Comm(MPI_Comm),
    Session(MPI_Session),
    Win(MPI_Win),
    /// The handler for an object that the call was to make.
    Errhandler(MPI_Errhandler),
    /// The handler of `MPI_FILE_NULL` stands in for files that do not exist.
    File(MPI_File),
    /// No object.
    Process,
    /// The tool interface, which has no handlers, and only its own few codes.
    Caller,
}

impl RaiseOn {
    pub const FILE_NULL: Self = Self::File(MPI_FILE_NULL);
}

/// Raises an error of the call with this number, and returns its code if the handler returns.
#[cold]
#[inline(never)]
pub fn raise(number: u32, on: RaiseOn, error: Error) -> i32 {
    if let RaiseOn::Caller = on {
        return error.code().unwrap_or(MPI_T_ERR_INVALID);
    }
    let message = format!("{}: {}: {error}", calls::name(number).unwrap_or_default(), error.class());
    let code = errcode::code_with(&error, message.clone());
    let target = error.handler().cloned().or_else(|| target(on)).unwrap_or_else(process_target);
    if invoke(&target, code, &message) { MPI_SUCCESS } else { code }
}

/// Calls a handler, and says whether it withdrew the error. `message` is what the user reads if it ends the job.
pub fn invoke(target: &BoundHandler, code: i32, message: &str) -> bool {
    match &target.handler {
        // A job cannot lose some of its ranks and go on, so both end all of them.
        None | Some(ErrorHandler::Fatal | ErrorHandler::Abort) => {
            let class = errcode::class_of(code).filter(|class| (1..=MPI_ERR_ABI).contains(class));
            job::abort(class.unwrap_or(MPI_ERR_OTHER), message)
        }
        Some(ErrorHandler::Return) => false,
        Some(ErrorHandler::User(function)) => errhandler::call(function, target.owner, code),
    }
}

fn target(on: RaiseOn) -> Option<BoundHandler> {
    match on {
        RaiseOn::Comm(handle) => {
            let own = comm::find(handle)?.errhandler().bound();
            // Programs built for MPICH count on the world's handler to reach communicators made before it was set.
            let inherited = || comm::find(MPI_COMM_WORLD)?.errhandler().bound().handler;
            let handler = own.handler.or_else(|| inherited().filter(|_| !table::is_predefined(handle)));
            Some(BoundHandler { handler, owner: own.owner })
        }
        RaiseOn::Session(handle) => Some(session::lookup(handle, "session").ok()?.errhandler.bound()),
        RaiseOn::Win(handle) => {
            let own = window::lookup(handle, "win").ok()?.errhandler.bound();
            // The same goes for a window that was given none.
            if own.handler.is_some() {
                Some(own)
            } else {
                target(RaiseOn::Comm(MPI_COMM_WORLD)).or(Some(own))
            }
        }
        RaiseOn::Errhandler(handle) => {
            let handler = errhandler::lookup(handle, "errhandler").ok()?;
            Some(BoundHandler { owner: errhandler::null_owner(&handler), handler: Some(handler) })
        }
        RaiseOn::File(handle) => Some(errhandler::of_file(handle).unwrap_or(errhandler::of_files()).bound()),
        RaiseOn::Process | RaiseOn::Caller => None,
    }
}

/// Settles now that an error belongs to no object, for a call that takes the handlers away.
pub fn on_process(error: Error) -> Error {
    error.raised_on(&process_target().into())
}

/// Where errors go that belong to no object: to `MPI_COMM_SELF`.
///
/// Before MPI 4.0 it was `MPI_COMM_WORLD`. That still serves programs that give only it a handler.
fn process_target() -> BoundHandler {
    let mut targets =
        [MPI_COMM_SELF, MPI_COMM_WORLD].into_iter().filter_map(|comm| target(RaiseOn::Comm(comm)));
    let chosen = targets.find(|target| target.handler.is_some());
    chosen.unwrap_or_else(|| BoundHandler { handler: initial_handler(), owner: MPI_COMM_SELF })
}

/// The handler that `--initial-errhandler` has chosen in place of the fatal one. It counts before a rank has joined
/// its job, so it comes from the environment.
pub fn initial_handler() -> Option<ErrorHandler> {
    match &*Settings::from_env().ok()?.initial_errhandler {
        "mpi_errors_return" => Some(ErrorHandler::Return),
        "mpi_errors_abort" => Some(ErrorHandler::Abort),
        _ => None,
    }
}

/// Makes a bug in rmpi end the job with its place in the source.
pub fn report_panics() {
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map_or(String::new(), |place| format!(" at {place}"));
        let cause = panic.payload_as_str().unwrap_or("no cause is known");
        job::abort(MPI_ERR_INTERN, &format!("rmpi cannot go on{place}: {cause}"))
    }));
}
