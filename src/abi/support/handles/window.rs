//! The handles of windows.

use std::ptr;

use super::table::HandleTable;
use crate::abi::support::prelude::*;
use crate::comm::group::member;
use crate::osc::Window;

/// What a handle stands for. A body that returns one gives the program a new handle.
pub struct WindowObject {
    pub window: Window,
    pub errhandler: HandlerSlot,
    pub session: Option<MPI_Session>,
    pub name: Mutex<Vec<u8>>,
    /// The predefined attributes, of which the program gets the addresses.
    pub size: MPI_Aint,
    pub unit: i32,
    pub flavor: i32,
}

// SAFETY: only calls that need MPI to be running change it.
pub static WINDOWS: HandleTable<WindowObject, false> =
    unsafe { HandleTable::new(MPI_WIN_NULL, "MPI_WIN_NULL", "a window", ErrorClass::Win) };

#[inline(always)]
pub fn lookup(handle: MPI_Win, name: &str) -> Result<&'static WindowObject> {
    WINDOWS.get(handle, name)
}

impl Output<MPI_Win> for WindowObject {
    fn store(self, to: &mut MPI_Win, name: &str) -> Result<()> {
        *to = WINDOWS.insert(self)?;
        lookup(*to, name).map(|object| object.errhandler.set_owner(*to))
    }
}

impl WindowObject {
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
    pub fn target(&self, rank: i32, name: &str) -> Result<Option<Rank>> {
        match self.window.rank_at(rank as u32 as usize) {
            None if rank != MPI_PROC_NULL => {
                Err(member(self.window.group(), rank, name).expect_err("the window has no such rank"))
            }
            found => Ok(found),
        }
    }
}
