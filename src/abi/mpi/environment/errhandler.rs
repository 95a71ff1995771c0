//! Giving error handlers to objects. The function table finds an object's slot for its handler.

use crate::abi::mpi::prelude::*;
use crate::abi::support::raise;

pub fn errhandler_free(handle: &mut MPI_Errhandler) -> Result<()> {
    errhandler::release(*handle).map(|()| *handle = MPI_ERRHANDLER_NULL)
}

pub fn set_errhandler(slot: &HandlerSlot, handler: ErrorHandler, kind: HandlerKind) -> Result<()> {
    errhandler::check(&handler, kind).map(|()| slot.set(handler))
}

pub fn comm_set_errhandler(comm: MPI_Comm, handler: ErrorHandler) -> Result<()> {
    errhandler::check(&handler, HandlerKind::Comm)?;
    comm::set_handler(comm, handler)
}

pub fn call_errhandler(slot: &HandlerSlot, code: i32) -> Result<()> {
    let message = format!("the program called an error handler: {}", errcode::describe(code));
    raise::invoke(&slot.bound(), code, &message);
    Ok(())
}
