//! Fortran's attributes and keys.
//!
//! The Fortran library makes the ordinary C call, which a profiler sees, and then one of the calls here.

use std::sync::atomic::AtomicI64;

use crate::abi::mpi::comm::attribute::STORE;
use crate::abi::mpi::comm::keyval::{self, KeyCallbacks};
use crate::abi::mpi::comm::value::AttributeValue;
use crate::abi::mpi::prelude::*;

/// Object, key, extra state, value, copy, flag, error code.
pub type CopySubroutine =
    unsafe extern "C" fn(&mut i32, &mut i32, *mut i64, &mut i64, &mut i64, &mut i32, &mut i32);
/// Object, key, value, extra state, error code.
pub type DeleteSubroutine = unsafe extern "C" fn(&mut i32, &mut i32, &mut i64, *mut i64, &mut i32);

struct Subroutines {
    copy: Option<CopySubroutine>,
    delete: Option<DeleteSubroutine>,
    state: AtomicI64,
    /// Whether their values are default integers, as for `MPI_KEYVAL_CREATE`.
    narrow: bool,
    /// What turn the object's handle into the program's, and its codes into MPICH's.
    handle: fn(i32) -> i32,
    code: fn(i32) -> i32,
}

impl KeyCallbacks for Subroutines {
    fn copy(&self, object: i32, mut key: i32, value: AttributeValue) -> (i32, Option<AttributeValue>) {
        let mut object = (self.handle)(object);
        let (given, mut copy, mut flag, mut code) = (value.in_fortran(), 0, 0, MPI_SUCCESS);
        if let Some(callback) = self.copy {
            let state = self.state.as_ptr();
            // SAFETY: the program gave this subroutine for these arguments.
            unsafe {
                callback(&mut object, &mut key, state, &mut { given }, &mut copy, &mut flag, &mut code)
            };
        }
        let cut = |integer: i64| if self.narrow { i64::from(integer as i32) } else { integer };
        // An address that is passed on unchanged stays an address.
        (
            (self.code)(code),
            (flag != 0)
                .then(|| if cut(copy) == cut(given) { value } else { AttributeValue::integer(cut(copy)) }),
        )
    }

    fn delete(&self, object: i32, mut key: i32, value: &AttributeValue) -> i32 {
        let (mut object, mut code) = ((self.handle)(object), MPI_SUCCESS);
        if let Some(callback) = self.delete {
            // SAFETY: the program gave this subroutine for these arguments.
            unsafe {
                callback(&mut object, &mut key, &mut value.in_fortran(), self.state.as_ptr(), &mut code)
            };
        }
        (self.code)(code)
    }
}

/// Gives a new key its subroutines, which are written for the interface `abi`.
///
/// # Safety
/// They can be called as the standard describes.
pub unsafe fn set_subroutines<File>(
    key: i32,
    (copy, delete): (Option<CopySubroutine>, Option<DeleteSubroutine>),
    state: i64,
    narrow: bool,
    abi: &Interface<i32, File>,
) {
    if let Some(key) = keyval::find(key) {
        let (state, handle, code) = (state.into(), key.kind.translator(abi), abi.code_inward);
        key.replacement.get_or_init(|| Box::new(Subroutines { copy, delete, state, narrow, handle, code }));
    }
}

/// # Safety
/// As for [`set_subroutines`].
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_fortran_keyval(
    key: i32,
    copy: Option<CopySubroutine>,
    delete: Option<DeleteSubroutine>,
    state: i64,
    narrow: bool,
) {
    // SAFETY: the caller's promise.
    unsafe { set_subroutines(key, (copy, delete), state, narrow, &crate::abi::support::interface::MPICH) }
}

/// Says that the attribute which was just set is an integer.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
pub extern "C" fn rmpi_fortran_attribute_set(object: i32, key: i32, value: i64) {
    if let Some(key) = keyval::find(key) {
        STORE.replace(object.cast_unsigned(), &key, AttributeValue::integer(value));
    }
}

/// What Fortran reads for an attribute.
///
/// # Safety
/// `in_c` is what C has just read for it.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
pub unsafe extern "C" fn rmpi_fortran_attribute_get(object: i32, key: i32, in_c: *mut c_void) -> i64 {
    match key {
        // SAFETY: C gets this attribute as the address of an `MPI_Aint`.
        MPI_WIN_SIZE => unsafe { *in_c.cast() },
        // SAFETY: and these as the address of an `int`.
        MPI_TAG_UB..=MPI_APPNUM | MPI_WIN_DISP_UNIT..=MPI_WIN_MODEL => unsafe { *in_c.cast::<i32>() }.into(),
        _ => {
            let stored = keyval::find(key).and_then(|key| STORE.get(object.cast_unsigned(), &key));
            stored.unwrap_or(AttributeValue::Address(UserPointer(in_c))).in_fortran()
        }
    }
}
