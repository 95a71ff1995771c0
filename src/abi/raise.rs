//! Finds the handler for an error, and calls it.

use super::c::*;
use super::{comm, errcode, errhandler, handle, session, window};
use crate::base::{BoundHandler, Error, ErrorHandler, calls};
use crate::job;

/// The object that a call is about, as its arguments tell.
#[derive(Clone, Copy)]
pub enum On {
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

/// Raises an error of the call with this number, and returns its code if the handler returns.
#[cold]
#[inline(never)]
pub fn raise(number: u32, on: On, error: Error) -> i32 {
    if let On::Caller = on {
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
            let class = errcode::error_class(code).ok().filter(|class| (1..=MPI_ERR_ABI).contains(class));
            job::abort(class.unwrap_or(MPI_ERR_OTHER), message)
        }
        Some(ErrorHandler::Return) => false,
        Some(ErrorHandler::User(function)) => errhandler::call(function, target.owner, code),
    }
}

fn target(on: On) -> Option<BoundHandler> {
    match on {
        On::Comm(handle) => {
            let own = comm::find(handle)?.errhandler().bound();
            // Programs built for MPICH count on the world's handler to reach communicators made before it was set.
            let inherited = || comm::find(MPI_COMM_WORLD)?.errhandler().bound().handler;
            let handler = own.handler.or_else(|| inherited().filter(|_| !handle::is_predefined(handle)));
            Some(BoundHandler { handler, owner: own.owner })
        }
        On::Session(handle) => Some(session::lookup(handle, "session").ok()?.errhandler.bound()),
        On::Win(handle) => {
            let own = window::lookup(handle, "win").ok()?.errhandler.bound();
            // The same goes for a window that was given none.
            if own.handler.is_some() { Some(own) } else { target(On::Comm(MPI_COMM_WORLD)).or(Some(own)) }
        }
        On::Errhandler(handle) => {
            let handler = errhandler::lookup(handle, "errhandler").ok()?;
            Some(BoundHandler { owner: errhandler::null_owner(&handler), handler: Some(handler) })
        }
        On::File(handle) => Some(errhandler::of_file(handle).unwrap_or(errhandler::of_files()).bound()),
        On::Process | On::Caller => None,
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
    let mut targets = [MPI_COMM_SELF, MPI_COMM_WORLD].into_iter().filter_map(|comm| target(On::Comm(comm)));
    targets.find(|target| target.handler.is_some()).unwrap_or_default()
}
