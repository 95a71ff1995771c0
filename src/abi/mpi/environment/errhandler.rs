//! Making error handlers, and giving them to objects.

use std::convert::identity;

use crate::abi::support::c::*;
use crate::abi::support::handles::errhandler::{
    self, HandlerKind, assign, check, create, new_reference, of_file,
};
use crate::abi::support::handles::session::Session;
use crate::abi::support::handles::{comm, file, window};
use crate::abi::support::{errcode, raise};
use crate::base::{ErrorHandler, HandlerSlot, Result};
use crate::comm::Comm;

/// Calls an object's handler because the program asks for it.
fn call_on(slot: &HandlerSlot, code: i32) -> Result<()> {
    let message = format!("the program called an error handler: {}", errcode::describe(code));
    raise::invoke(&slot.bound(), code, &message);
    Ok(())
}

pub unsafe fn comm_create_errhandler(
    function: Option<MPI_Comm_errhandler_function>,
) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(HandlerKind::Comm, function, identity, identity) }
}

pub unsafe fn session_create_errhandler(
    function: Option<MPI_Session_errhandler_function>,
) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(HandlerKind::Session, function, identity, identity) }
}

pub unsafe fn win_create_errhandler(function: Option<MPI_Win_errhandler_function>) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(HandlerKind::Win, function, identity, identity) }
}

pub unsafe fn file_create_errhandler(
    function: Option<MPI_File_errhandler_function>,
) -> Result<MPI_Errhandler> {
    // SAFETY: the caller's promise.
    unsafe { create(HandlerKind::File, function, file::from_int, identity) }
}

pub fn errhandler_free(handle: &mut MPI_Errhandler) -> Result<()> {
    errhandler::release(*handle)?;
    *handle = MPI_ERRHANDLER_NULL;
    Ok(())
}

pub fn comm_get_errhandler(comm: &Comm) -> Result<MPI_Errhandler> {
    new_reference(comm.errhandler().get())
}

pub fn comm_set_errhandler(comm: MPI_Comm, handler: ErrorHandler) -> Result<()> {
    check(&handler, HandlerKind::Comm)?;
    comm::set_handler(comm, handler)
}

pub fn comm_call_errhandler(comm: &Comm, code: i32) -> Result<()> {
    call_on(comm.errhandler(), code)
}

pub fn win_get_errhandler(win: &window::Object) -> Result<MPI_Errhandler> {
    new_reference(win.errhandler.get())
}

pub fn win_set_errhandler(win: &window::Object, handler: ErrorHandler) -> Result<()> {
    assign(&win.errhandler, HandlerKind::Win, handler)
}

pub fn win_call_errhandler(win: &window::Object, code: i32) -> Result<()> {
    call_on(&win.errhandler, code)
}

pub fn file_get_errhandler(file: MPI_File) -> Result<MPI_Errhandler> {
    new_reference(of_file(file)?.get())
}

pub fn file_set_errhandler(file: MPI_File, handler: ErrorHandler) -> Result<()> {
    assign(of_file(file)?, HandlerKind::File, handler)
}

pub fn file_call_errhandler(file: MPI_File, code: i32) -> Result<()> {
    call_on(of_file(file)?, code)
}

pub fn session_get_errhandler(session: &Session) -> Result<MPI_Errhandler> {
    new_reference(session.errhandler.get())
}

pub fn session_set_errhandler(session: &Session, handler: ErrorHandler) -> Result<()> {
    assign(&session.errhandler, HandlerKind::Session, handler)
}

pub fn session_call_errhandler(session: &Session, code: i32) -> Result<()> {
    call_on(&session.errhandler, code)
}
