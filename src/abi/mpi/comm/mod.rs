//! The calls on communicators that make no new one.

pub mod attribute;
pub mod create;
pub mod group;
pub mod keyval;
pub mod value;

use std::ptr;

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::comm::{COMMS, lookup};
use crate::abi::support::handles::table;
use crate::abi::support::raise;
use crate::comm::Similarity;

/// Defines `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
pub fn start() -> Result<()> {
    let engine = runtime::engine();
    for (handle, name, comm) in [
        (MPI_COMM_WORLD, "MPI_COMM_WORLD", Comm::world(engine)),
        (MPI_COMM_SELF, "MPI_COMM_SELF", Comm::alone(engine)),
    ] {
        comm.set_name(name.as_bytes());
        comm.errhandler().set_owner(handle);
        raise::initial_handler().into_iter().for_each(|handler| comm.errhandler().set(handler));
        COMMS.define(handle, comm.into())?;
    }
    Ok(())
}

/// Deletes the attributes of both, which is how libraries learn that MPI is about to end.
pub fn finish() -> Result<()> {
    attribute::clear(MPI_COMM_SELF).and(attribute::clear(MPI_COMM_WORLD))
}

/// Takes both away, and their descendants that span jobs: a job that goes on gets back what they hold of its memory.
///
/// # Safety
/// No call is using them.
pub unsafe fn stop() -> Result<()> {
    let spans_jobs = |&handle: &MPI_Comm| {
        lookup(handle, "comm")
            .is_ok_and(|comm| comm.session().is_none() && !comm.team().foreign_jobs().is_empty())
    };
    let mut handles: Vec<_> = COMMS.handles().filter(spans_jobs).collect();
    handles.extend([MPI_COMM_WORLD, MPI_COMM_SELF]);
    // SAFETY: the caller vouches that nothing uses them.
    handles.into_iter().try_for_each(|comm| unsafe { COMMS.remove(comm, "comm") }.map(drop))
}

pub unsafe fn comm_free(handle: &mut MPI_Comm) -> Result<()> {
    // SAFETY: the standard forbids using a communicator while it is freed.
    unsafe { release(handle, |_| Ok(())) }
}

pub unsafe fn comm_disconnect(handle: &mut MPI_Comm) -> Result<()> {
    let others = lookup(*handle, "comm")?.team().foreign_jobs().clone();
    // SAFETY: the standard forbids using a communicator while it is freed.
    unsafe { release(handle, |comm| block_on(comm.drain())) }?;
    others.disconnect();
    Ok(())
}

/// Frees a communicator after its last use. Operations under way hold what they need of it.
///
/// # Safety
/// No other call is using it.
unsafe fn release(variable: &mut MPI_Comm, last_use: impl FnOnce(&Comm) -> Result<()>) -> Result<()> {
    let handle = *variable;
    lookup(handle, "comm")?;
    ensure!(!table::is_predefined(handle), Comm, "comm is predefined, and cannot be freed");
    attribute::clear(handle)?;
    // Looked up again, since a callback may have freed it.
    last_use(lookup(handle, "comm")?)?;
    comm::forget_parent(handle);
    // SAFETY: the caller vouches for other calls.
    unsafe { COMMS.remove(handle, "comm") }?.get().inspect(|comm| comm::remember_handler(comm));
    *variable = MPI_COMM_NULL;
    Ok(())
}

pub fn comm_compare(a: &Comm, b: &Comm) -> Result<i32> {
    Ok(match a.compare_groups(b) {
        Similarity::Same if ptr::eq(a, b) => MPI_IDENT,
        Similarity::Same => MPI_CONGRUENT,
        Similarity::Reordered => MPI_SIMILAR,
        Similarity::Different => MPI_UNEQUAL,
    })
}

pub fn comm_set_name(comm: &Comm, name: &[u8]) -> Result<()> {
    comm.set_name(&name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)]);
    Ok(())
}

pub unsafe fn comm_get_name(handle: MPI_Comm, text: TextBuffer, room: usize) -> Result<usize> {
    let name = if handle == MPI_COMM_NULL { b"MPI_COMM_NULL".into() } else { lookup(handle, "comm")?.name() };
    // SAFETY: the standard asks for room for the longest name.
    Ok(unsafe { text.write(name, room) })
}
