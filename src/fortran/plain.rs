//! The procedures that need no MPI: predefined callbacks, comparisons of handles, sizes.

use super::constants::MPI_SUCCESS;
use super::{Address, report};

/// `MPI_F_SYNC_REG` works by being called, and `MPI_CONVERSION_FN_NULL` is only an address.
pub extern "C" fn nothing() {}

pub unsafe extern "C" fn copy_as_is<T: Copy>(
    _object: Address,
    _key: Address,
    _state: Address,
    value: *const T,
    copy: *mut T,
    flag: *mut i32,
    ierror: *mut i32,
) {
    // SAFETY: the caller vouches for the variables.
    unsafe { (*copy, *flag, *ierror) = (*value, 1, MPI_SUCCESS) };
}

pub extern "C" fn copy_nothing(
    _object: Address,
    _key: Address,
    _state: Address,
    _value: Address,
    _copy: Address,
    flag: &mut i32,
    ierror: &mut i32,
) {
    (*flag, *ierror) = (0, MPI_SUCCESS);
}

pub extern "C" fn delete_nothing(
    _object: Address,
    _key: Address,
    _value: Address,
    _state: Address,
    ierror: &mut i32,
) {
    *ierror = MPI_SUCCESS;
}

pub extern "C" fn eq(a: &i32, b: &i32) -> i32 {
    (a == b).into()
}

pub extern "C" fn neq(a: &i32, b: &i32) -> i32 {
    (a != b).into()
}

pub unsafe extern "C" fn size_is<const BYTES: i32>(_variable: Address, size: *mut i32, ierror: *mut i32) {
    // SAFETY: the caller vouches for the variables.
    unsafe {
        *size = BYTES;
        report(MPI_SUCCESS, ierror);
    }
}

pub unsafe extern "C" fn copy<const BYTES: usize>(from: *const [u8; BYTES], to: *mut [u8; BYTES]) {
    // SAFETY: the caller vouches for the variables.
    unsafe { *to = *from };
}
