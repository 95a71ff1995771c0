//! What the Fortran library calls when it is built for Open MPI's programs: a face whose handles are Fortran's
//! integers, and `abi::fortran`'s functions for those.

use std::ffi::c_void;

use crate::abi::faces::callback::interface;
use crate::abi::faces::constants::{Comm, Datatype, Face, Keyval, Win};
use crate::abi::faces::translate::Translate;
use crate::abi::fortran::attribute::{self, CopySubroutine, DeleteSubroutine};
use crate::abi::mpi::comm::keyval::{self, KeyKind};

#[derive(Clone, Copy)]
pub struct Fortran;

// That library holds a file's number in a pointer, as it does for MPICH's programs.
open_mpi_face!(Fortran, usize, i32);
entry_points!(super::Fortran, "openmpi_fortran");

/// MPICH's handle for the object of an attribute. Nothing needs that of a predefined one.
fn owner(object: i32, key: i32) -> i32 {
    match keyval::find(key).map(|key| key.kind) {
        Some(KeyKind::Datatype) => Datatype::<Fortran>::inward(object),
        Some(KeyKind::Win) => Win::<Fortran>::inward(object),
        Some(KeyKind::Comm) | None => Comm::<Fortran>::inward(object),
    }
}

/// # Safety
/// As for [`attribute::set_subroutines`].
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_openmpi_keyval(
    key: i32,
    copy: Option<CopySubroutine>,
    delete: Option<DeleteSubroutine>,
    state: i64,
    narrow: bool,
) {
    // SAFETY: the caller's promise.
    unsafe { attribute::set_subroutines(key, (copy, delete), state, narrow, &interface::<Fortran>()) }
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
extern "C" fn rmpi_openmpi_attribute_set(object: i32, key: i32, value: i64) {
    attribute::rmpi_fortran_attribute_set(owner(object, key), key, value);
}

/// # Safety
/// `in_c` is what C has just read for the attribute.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_openmpi_attribute_get(object: i32, key: i32, in_c: *mut c_void) -> i64 {
    if key as isize == <Fortran as crate::abi::faces::constants::Constants>::MPI_FT {
        return 0;
    }
    // SAFETY: the caller's promise.
    unsafe { attribute::rmpi_fortran_attribute_get(owner(object, key), Keyval::<Fortran>::inward(key), in_c) }
}

#[cfg_attr(rmpi_library, unsafe(no_mangle))]
extern "C" fn rmpi_openmpi_is_root(comm: i32, root: i32) -> bool {
    crate::abi::fortran::rmpi_fortran_is_root(Comm::<Fortran>::inward(comm), root)
}
