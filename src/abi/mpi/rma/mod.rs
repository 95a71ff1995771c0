//! Making and freeing windows, and queries on them.

pub mod access;
pub mod epoch;

use super::comm::attribute;
use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::window::{WINDOWS, lookup};
use crate::osc::{Flavor, Window, WindowArgs};

fn make(
    comm: &Comm,
    flavor: Flavor,
    memory: Buffer<'static>,
    size: i64,
    unit: i64,
    hints: &Info,
) -> Result<WindowObject> {
    let window = Window::create(comm, WindowArgs { flavor, memory, size, unit, hints })?;
    let flavor = match flavor {
        Flavor::Created => MPI_WIN_FLAVOR_CREATE,
        Flavor::Allocated => MPI_WIN_FLAVOR_ALLOCATE,
        Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
        Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
    };
    let (errhandler, name, unit) =
        (HandlerSlot::default(), Mutex::default(), unit.try_into().unwrap_or(MPI_UNDEFINED));
    Ok(WindowObject { window, errhandler, session: comm.session(), name, size, unit, flavor })
}

pub fn allocate(
    size: i64,
    unit: i64,
    hints: Arc<Info>,
    comm: &Comm,
    base: &mut *mut c_void,
    flavor: Flavor,
) -> Result<WindowObject> {
    let object = make(comm, flavor, Buffer::empty(), size, unit, &hints)?;
    *base = object.window.own_part().base.cast();
    Ok(object)
}

pub unsafe fn win_create(
    base: *mut c_void,
    size: MPI_Aint,
    unit: i64,
    hints: Arc<Info>,
    comm: &Comm,
) -> Result<WindowObject> {
    // SAFETY: the standard asks the program to keep the memory until it frees the window.
    let memory = unsafe { Buffer::bytes(base.cast(), size.max(0) as usize) };
    make(comm, Flavor::Created, memory, size, unit, &hints)
}

pub unsafe fn win_free(variable: &mut MPI_Win) -> Result<()> {
    let handle = *variable;
    // Callbacks often free the window's memory, which others may use until they are here too.
    lookup(handle, "win")?.window.free()?;
    attribute::clear(handle)?;
    // SAFETY: the standard forbids using a window while it is freed.
    let object = unsafe { WINDOWS.remove(handle, "win") }?;
    let others = object.window.others().clone();
    drop(object);
    others.disconnect();
    *variable = MPI_WIN_NULL;
    Ok(())
}

pub unsafe fn win_attach(object: &WindowObject, base: *mut c_void, size: MPI_Aint) -> Result<()> {
    ensure!(size >= 0, Size, "size is {size}, but must not be negative");
    // SAFETY: the standard asks the program to keep the memory until it detaches it.
    object.window.attach(&unsafe { Buffer::bytes(base.cast(), size as usize) })
}

pub fn win_shared_query(object: &WindowObject, rank: i32, base: &mut *mut c_void) -> Result<(usize, usize)> {
    let window = &object.window;
    let first = || (0..window.group().size()).map(Rank::at).find(|&rank| window.shape(rank).0 > 0);
    let part = window.part(object.target(rank, "rank")?.or_else(first).unwrap_or(Rank(0)))?;
    *base = part.base.cast();
    Ok((part.size, part.unit))
}

pub fn win_set_name(object: &WindowObject, name: &[u8]) -> Result<()> {
    *lock(&object.name) = text::object_name(name).into();
    Ok(())
}

pub unsafe fn win_get_name(handle: MPI_Win, text: TextBuffer, room: usize) -> Result<usize> {
    let name = match handle {
        MPI_WIN_NULL => b"MPI_WIN_NULL".into(),
        _ => lock(&lookup(handle, "win")?.name).clone(),
    };
    // SAFETY: the standard asks for room for the longest name.
    Ok(unsafe { text.write(name, room) })
}
