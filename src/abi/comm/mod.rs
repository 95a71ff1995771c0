//! Communicators: their handles, and the calls that make no new one.

pub mod create;

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::c::*;
use super::handle::{self, Kind, Table};
use super::output::Output;
use super::text::Text;
use super::{attribute, group};
use crate::base::error::{aside, ensure, error};
use crate::base::{ErrorClass, ErrorHandler, Info, Rank, Result};
use crate::comm::{Comm, Similarity};
use crate::runtime;
use crate::runtime::block_on;

/// A duplicate has its handle from the start, and its communicator once the members have agreed.
// SAFETY: only calls that need MPI to be running change it.
static COMMS: Table<OnceLock<Comm>, false> = unsafe {
    Table::new(Kind {
        null: MPI_COMM_NULL,
        null_name: "MPI_COMM_NULL",
        noun: "a communicator",
        class: ErrorClass::Comm,
    })
};

#[inline(always)]
pub fn lookup(handle: MPI_Comm, name: &str) -> Result<&'static Comm> {
    let comm = COMMS.get(handle, name)?.get();
    let not_ready =
        move || error!(Comm, "{name} is not ready: complete the request of its MPI_Comm_idup first");
    comm.ok_or_else(|| aside(not_ready))
}

/// The communicator of a handle, if it has one.
pub fn find(handle: MPI_Comm) -> Option<&'static Comm> {
    COMMS.find(handle)?.get()
}

/// The communicator whose messages have a context. It searches all, so it is for errors only.
pub fn by_context(context: runtime::Context) -> Option<&'static Comm> {
    COMMS.handles().filter_map(find).find(|comm| comm.context() == context)
}

/// The handlers for duplicates that are not ready.
fn early_handlers() -> MutexGuard<'static, BTreeMap<MPI_Comm, ErrorHandler>> {
    static EARLY: Mutex<BTreeMap<MPI_Comm, ErrorHandler>> = Mutex::new(BTreeMap::new());
    EARLY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets a handler, also on a duplicate that is not ready, as MPICH allows and mpi4py does.
pub(super) fn set_handler(handle: MPI_Comm, handler: ErrorHandler) -> Result<()> {
    let mut early = early_handlers();
    match COMMS.get(handle, "comm")?.get() {
        Some(comm) => comm.errhandler().set(handler),
        None => drop(early.insert(handle, handler)),
    }
    Ok(())
}

/// Gives a handle that has no communicator yet its own.
fn fill(handle: MPI_Comm, comm: Comm) {
    let mut early = early_handlers();
    comm.errhandler().set_owner(handle);
    if let Some(handler) = early.remove(&handle) {
        comm.errhandler().set(handler);
    }
    COMMS.find(handle).expect("a handle is not freed before it is filled").get_or_init(|| comm);
}

/// A body that returns a [`Comm`] gives the program a new handle.
impl Output<MPI_Comm> for Comm {
    fn store(self, to: &mut MPI_Comm, name: &str) -> Result<()> {
        *to = COMMS.insert(self.into())?;
        lookup(*to, name).map(|comm| comm.errhandler().set_owner(*to))
    }
}

/// A new communicator, or `MPI_COMM_NULL` for a process that is left out.
pub struct OrNull(pub Option<Comm>);

impl Output<MPI_Comm> for OrNull {
    fn store(self, to: &mut MPI_Comm, name: &str) -> Result<()> {
        *to = MPI_COMM_NULL;
        self.0.store(to, name)
    }
}

/// Defines `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
pub fn start() -> Result<()> {
    let engine = runtime::engine();
    for (handle, name, comm) in [
        (MPI_COMM_WORLD, "MPI_COMM_WORLD", Comm::world(engine)),
        (MPI_COMM_SELF, "MPI_COMM_SELF", Comm::alone(engine)),
    ] {
        comm.set_name(name.as_bytes());
        comm.errhandler().set_owner(handle);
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
    ensure!(!handle::is_predefined(handle), Comm, "comm is predefined, and cannot be freed");
    attribute::clear(handle)?;
    // Looked up again, since a callback may have freed it.
    last_use(lookup(handle, "comm")?)?;
    super::spawn::forget(handle);
    // SAFETY: the caller vouches for other calls.
    unsafe { COMMS.remove(handle, "comm") }?.get().inspect(|comm| super::request::remember_handler(comm));
    *variable = MPI_COMM_NULL;
    Ok(())
}

#[inline(always)]
pub fn comm_rank(comm: &Comm) -> Result<Rank> {
    Ok(comm.rank())
}

#[inline(always)]
pub fn comm_size(comm: &Comm) -> Result<usize> {
    Ok(comm.size())
}

pub fn comm_group(comm: &Comm) -> Result<group::Object> {
    Ok(group::Object { members: comm.group().clone(), session: comm.session() })
}

pub fn comm_test_inter(comm: &Comm) -> Result<bool> {
    Ok(comm.remote().is_some())
}

pub fn comm_remote_size(comm: &Comm) -> Result<usize> {
    Ok(comm.require_inter()?.size())
}

pub fn comm_remote_group(comm: &Comm) -> Result<group::Object> {
    Ok(group::Object { members: comm.require_inter()?.clone(), session: comm.session() })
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

pub unsafe fn comm_get_name(handle: MPI_Comm, text: Text) -> Result<usize> {
    let name = if handle == MPI_COMM_NULL { b"MPI_COMM_NULL".into() } else { lookup(handle, "comm")?.name() };
    // SAFETY: the standard asks for room for the longest name.
    Ok(unsafe { text.write(name, MPI_MAX_OBJECT_NAME as usize) })
}

pub fn comm_set_info(comm: &Comm, hints: Arc<Info>) -> Result<()> {
    comm.set_hints(&hints);
    Ok(())
}

pub fn comm_get_info(comm: &Comm) -> Result<Info> {
    Ok(comm.hints())
}
