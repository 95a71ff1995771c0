//! The handles of communicators, and which error handler a failed request on one goes to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;

use super::table::HandleTable;
use crate::abi::support::prelude::*;
use crate::base::error::aside;
use crate::runtime::Context;

/// The handlers of the communicators that were freed last. Requests hold no reference to theirs, which
/// would cost every message two atomic operations, and yet may outlive it.
static FREED: Mutex<VecDeque<(Context, HandlerSlot)>> = Mutex::new(VecDeque::new());
const REMEMBERED: usize = 256;

/// Keeps the handler of a communicator that is being freed, for requests that fail afterwards.
pub fn remember_handler(comm: &Comm) {
    if !matches!(comm.errhandler().get(), ErrorHandler::Fatal) {
        let mut freed = lock(&FREED);
        freed.truncate(REMEMBERED - 1);
        freed.push_front((comm.context(), comm.errhandler().clone()));
    }
}

/// Directs an error to the communicator with a context, unless it has been directed already.
#[cold]
#[inline(never)]
pub fn raise_on_context(error: Error, context: Context) -> Error {
    if error.handler().is_some() {
        return error;
    }
    if let Some(comm) = by_context(context) {
        return error.raised_on(comm.errhandler());
    }
    match lock(&FREED).iter().find(|(freed, _)| *freed == context) {
        Some((_, handler)) => error.raised_on(handler),
        None => error,
    }
}

/// A duplicate has its handle from the start, and its communicator once the members have agreed.
// SAFETY: only calls that need MPI to be running change it.
pub static COMMS: HandleTable<OnceLock<Comm>, false> =
    unsafe { HandleTable::new(MPI_COMM_NULL, "MPI_COMM_NULL", "a communicator", ErrorClass::Comm) };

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
    lock(&EARLY)
}

/// Sets a handler, also on a duplicate that is not ready, as MPICH allows and mpi4py does.
pub fn set_handler(handle: MPI_Comm, handler: ErrorHandler) -> Result<()> {
    let mut early = early_handlers();
    match COMMS.get(handle, "comm")?.get() {
        Some(comm) => comm.errhandler().set(handler),
        None => drop(early.insert(handle, handler)),
    }
    Ok(())
}

/// Gives a handle that has no communicator yet its own.
pub fn fill(handle: MPI_Comm, comm: Comm) {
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

/// The handle that `MPI_Comm_get_parent` has made, while it lasts.
pub fn parent() -> MutexGuard<'static, MPI_Comm> {
    static PARENT: Mutex<MPI_Comm> = Mutex::new(MPI_COMM_NULL);
    lock(&PARENT)
}

/// Records that a communicator is being freed, which may be the one with the parents.
pub fn forget_parent(handle: MPI_Comm) {
    let mut parent = parent();
    if *parent == handle {
        *parent = MPI_COMM_NULL;
    }
}
