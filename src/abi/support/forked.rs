//! The calls of a child that a rank has forked.
//!
//! It inherits its parent's exit handlers and destructors, which free objects and finalize. Carried out, those calls
//! would take part in a collective in the parent's stead, or release what it still uses. So they succeed and do nothing.

use std::ptr::with_exposed_provenance_mut;

use super::c::*;
use super::handles::{comm, file};
use super::raise::RaiseOn;
use super::world_model;
use crate::base::calls::number;

const FINALIZE: u32 = number("MPI_Finalize");
const SESSION_FINALIZE: u32 = number("MPI_Session_finalize");
const COMM_FREE: u32 = number("MPI_Comm_free");
const COMM_DISCONNECT: u32 = number("MPI_Comm_disconnect");
const WIN_FREE: u32 = number("MPI_Win_free");
const FILE_CLOSE: u32 = number("MPI_File_close");

/// Says whether a call is one of those, and then makes it look done.
///
/// # Safety
/// `arguments` are what the program passed to the call with this number, and `on` is its object.
pub unsafe fn skips(call: u32, on: RaiseOn, arguments: &[i64]) -> bool {
    // What has no other member may be the child's own.
    let has_others = match on {
        RaiseOn::Comm(handle) => comm::find(handle).is_some_and(|it| it.size() > 1 || it.remote().is_some()),
        RaiseOn::File(handle) => file::lookup(handle, "fh").is_ok_and(|it| it.file.group().size() > 1),
        _ => false,
    };
    let variable = with_exposed_provenance_mut::<i32>(arguments.first().map_or(0, |&word| word as usize));
    // SAFETY: each of these calls but the first takes the address of its handle.
    unsafe {
        match call {
            FINALIZE => world_model::note_finalized(),
            _ if variable.is_null() => return false,
            SESSION_FINALIZE => *variable = MPI_SESSION_NULL,
            WIN_FREE => *variable = MPI_WIN_NULL,
            COMM_FREE | COMM_DISCONNECT if has_others => *variable = MPI_COMM_NULL,
            FILE_CLOSE if has_others => *variable.cast() = MPI_FILE_NULL,
            _ => return false,
        }
    }
    true
}
