//! Windows: their handles, their life, and queries on them.

pub mod access;
pub mod epoch;

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use super::c::*;
use super::handle::{Kind, Table};
use super::output::Output;
use super::text::Text;
use super::{attribute, group};
use crate::base::error::ensure;
use crate::base::{ErrorClass, HandlerSlot, Info, Rank, Result};
use crate::comm::Comm;
use crate::comm::group::member;
use crate::osc::{Flavor, Window, WindowArgs};

/// What a handle stands for. A body that returns one gives the program a new handle.
pub struct Object {
    pub window: Window,
    pub errhandler: HandlerSlot,
    session: Option<MPI_Session>,
    name: Mutex<Vec<u8>>,
    /// The predefined attributes, of which the program gets the addresses.
    size: MPI_Aint,
    unit: i32,
    flavor: i32,
}

// SAFETY: only calls that need MPI to be running change it.
static WINDOWS: Table<Object, false> = unsafe {
    Table::new(Kind {
        null: MPI_WIN_NULL,
        null_name: "MPI_WIN_NULL",
        noun: "a window",
        class: ErrorClass::Win,
    })
};

#[inline(always)]
pub fn lookup(handle: MPI_Win, name: &str) -> Result<&'static Object> {
    WINDOWS.get(handle, name)
}

impl Output<MPI_Win> for Object {
    fn store(self, to: &mut MPI_Win, name: &str) -> Result<()> {
        *to = WINDOWS.insert(self)?;
        lookup(*to, name).map(|object| object.errhandler.set_owner(*to))
    }
}

impl Object {
    /// The value of a predefined attribute.
    pub fn predefined(&self, key: i32) -> Option<*mut c_void> {
        let address: *const c_void = match key {
            MPI_WIN_BASE => self.window.own_part().base.cast(),
            MPI_WIN_SIZE => ptr::from_ref(&self.size).cast(),
            MPI_WIN_DISP_UNIT => ptr::from_ref(&self.unit).cast(),
            MPI_WIN_CREATE_FLAVOR => ptr::from_ref(&self.flavor).cast(),
            MPI_WIN_MODEL => ptr::from_ref::<i32>(&MPI_WIN_UNIFIED).cast(),
            _ => return None,
        };
        Some(address.cast_mut())
    }

    /// Checks a rank. `None` is `MPI_PROC_NULL`.
    #[inline(always)]
    fn target(&self, rank: i32, name: &str) -> Result<Option<Rank>> {
        match self.window.rank_at(rank as usize) {
            None if rank != MPI_PROC_NULL => member(self.window.group(), rank, name).map(Some),
            found => Ok(found),
        }
    }
}

/// # Safety
/// As for [`Window::create`].
unsafe fn make(
    comm: &Comm,
    flavor: Flavor,
    base: *mut c_void,
    size: i64,
    unit: i64,
    hints: &Info,
) -> Result<Object> {
    // SAFETY: the caller's promise.
    let window =
        unsafe { Window::create(comm, WindowArgs { flavor, base: base.cast(), size, unit, hints }) }?;
    let flavor = match flavor {
        Flavor::Created => MPI_WIN_FLAVOR_CREATE,
        Flavor::Allocated => MPI_WIN_FLAVOR_ALLOCATE,
        Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
        Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
    };
    let (errhandler, name, unit) =
        (HandlerSlot::default(), Mutex::default(), unit.try_into().unwrap_or(MPI_UNDEFINED));
    Ok(Object { window, errhandler, session: comm.session(), name, size, unit, flavor })
}

fn allocate(
    comm: &Comm,
    flavor: Flavor,
    size: i64,
    unit: i64,
    hints: &Info,
    base: &mut *mut c_void,
) -> Result<Object> {
    // SAFETY: no memory is the program's.
    let object = unsafe { make(comm, flavor, ptr::null_mut(), size, unit, hints) }?;
    *base = object.window.own_part().base.cast();
    Ok(object)
}

pub unsafe fn win_create(
    base: *mut c_void,
    size: MPI_Aint,
    unit: i64,
    hints: Arc<Info>,
    comm: &Comm,
) -> Result<Object> {
    // SAFETY: the standard asks the program to keep the memory until it frees the window.
    unsafe { make(comm, Flavor::Created, base, size, unit, &hints) }
}

pub fn win_create_dynamic(hints: Arc<Info>, comm: &Comm) -> Result<Object> {
    allocate(comm, Flavor::Dynamic, 0, 1, &hints, &mut ptr::null_mut())
}

pub fn win_allocate(
    size: MPI_Aint,
    unit: i64,
    hints: Arc<Info>,
    comm: &Comm,
    base: &mut *mut c_void,
) -> Result<Object> {
    allocate(comm, Flavor::Allocated, size, unit, &hints, base)
}

pub fn win_allocate_shared(
    size: MPI_Aint,
    unit: i64,
    hints: Arc<Info>,
    comm: &Comm,
    base: &mut *mut c_void,
) -> Result<Object> {
    allocate(comm, Flavor::Shared, size, unit, &hints, base)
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

pub unsafe fn win_attach(object: &Object, base: *mut c_void, size: MPI_Aint) -> Result<()> {
    ensure!(size >= 0, Size, "size is {size}, but must not be negative");
    // SAFETY: the standard asks the program to keep the memory until it detaches it.
    unsafe { object.window.attach(base.cast(), size as usize) }
}

pub fn win_detach(object: &Object, base: *mut c_void) -> Result<()> {
    object.window.detach(base.cast())
}

pub fn win_shared_query(object: &Object, rank: i32, base: &mut *mut c_void) -> Result<(usize, usize)> {
    let window = &object.window;
    let first = || (0..window.group().size()).map(Rank::at).find(|&rank| window.shape(rank).0 > 0);
    let part = window.part(object.target(rank, "rank")?.or_else(first).unwrap_or(Rank(0)))?;
    *base = part.base.cast();
    Ok((part.size, part.unit))
}

pub fn win_get_group(object: &Object) -> Result<group::Object> {
    Ok(group::Object { members: object.window.group().clone(), session: object.session })
}

pub fn win_set_info(object: &Object, hints: Arc<Info>) -> Result<()> {
    object.window.set_hints(&hints);
    Ok(())
}

pub fn win_get_info(object: &Object) -> Result<Info> {
    Ok(object.window.hints())
}

pub fn win_set_name(object: &Object, name: &[u8]) -> Result<()> {
    let kept = &name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)];
    let len = kept.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
    *object.name.lock().unwrap_or_else(PoisonError::into_inner) = kept[..len].into();
    Ok(())
}

pub unsafe fn win_get_name(handle: MPI_Win, text: Text) -> Result<usize> {
    let name = match handle {
        MPI_WIN_NULL => b"MPI_WIN_NULL".into(),
        _ => lookup(handle, "win")?.name.lock().unwrap_or_else(PoisonError::into_inner).clone(),
    };
    // SAFETY: the standard asks for room for the longest name.
    Ok(unsafe { text.write(name, MPI_MAX_OBJECT_NAME as usize) })
}
