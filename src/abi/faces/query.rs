//! The bodies whose answers depend on the binary interface.

use std::ptr;

use super::constants::{BlockLength, Distribution, Face, Order, Pairs, outer_of};
use super::translate::Translate;
use crate::abi::mpi::comm::attribute;
use crate::abi::mpi::datatype::contents;
use crate::abi::mpi::prelude::*;

/// Points a predefined attribute at the face's constant, if it is one of MPICH's in `pairs`.
///
/// # Safety
/// It is the address of an `int`.
unsafe fn translate_attribute(pairs: Pairs, value: &mut *mut c_void) {
    // SAFETY: the caller's promise.
    if let Some(outer) = outer_of(pairs, unsafe { *value.cast() }) {
        *value = ptr::from_ref(outer).cast_mut().cast();
    }
}

pub fn comm_get_attr<F: Face>(comm: MPI_Comm, key: i32, value: &mut *mut c_void) -> Result<bool> {
    let is_set = attribute::comm_get_attr(comm, key, value)?;
    if is_set && matches!(key, MPI_HOST | MPI_IO | MPI_LASTUSEDCODE) {
        // SAFETY: these attributes are `int`s.
        unsafe { translate_attribute(if key == MPI_LASTUSEDCODE { F::CLASS } else { F::SOURCE }, value) };
    }
    Ok(is_set)
}

pub fn win_get_attr<F: Face>(win: MPI_Win, key: i32, value: &mut *mut c_void) -> Result<bool> {
    let is_set = attribute::win_get_attr(win, key, value)?;
    if is_set && matches!(key, MPI_WIN_CREATE_FLAVOR | MPI_WIN_MODEL) {
        // SAFETY: these attributes are `int`s.
        unsafe { translate_attribute(if key == MPI_WIN_MODEL { F::MODEL } else { F::FLAVOR }, value) };
    }
    Ok(is_set)
}

pub fn type_get_contents<F: Face>(
    datatype: &Datatype,
    integers: &mut [i32],
    addresses: &mut [i64],
    large_counts: &mut [i64],
    datatypes: &mut [MPI_Datatype],
    large: bool,
) -> Result<()> {
    contents::type_get_contents(datatype, integers, addresses, large_counts, datatypes, large)?;
    let (len, .., combiner) = contents::type_get_envelope(datatype)?;
    if let (MPI_COMBINER_SUBARRAY | MPI_COMBINER_DARRAY, [rest @ .., order]) =
        (combiner, &mut integers[..len])
    {
        *order = Order::<F>::outward(*order);
        if combiner == MPI_COMBINER_DARRAY {
            // Before the order stand the distributions, their arguments and the grid, with one for each dimension.
            let dimensions = rest[2] as usize;
            let start = rest.len() - 3 * dimensions;
            let (distributions, arguments) = rest[start..][..2 * dimensions].split_at_mut(dimensions);
            distributions.iter_mut().for_each(|value| *value = Distribution::<F>::outward(*value));
            arguments.iter_mut().for_each(|value| *value = BlockLength::<F>::outward(*value));
        }
    }
    Ok(())
}
