//! The bodies whose answers depend on the binary interface. Each gets the face as its last argument.

use std::ptr;

use super::constants::{BlockLength, Class, Distribution, Face, Order, Pairs, outer_of};
use super::translate::Translate;
use crate::abi::mpi::comm::attribute;
use crate::abi::mpi::datatype::contents;
use crate::abi::mpi::environment::version;
use crate::abi::mpi::prelude::*;
use crate::abi::mpi::process::spawn;

pub fn abi_get_version<F: Face>(_: F) -> Result<(i32, i32)> {
    Ok(F::VERSION)
}

pub unsafe fn get_library_version<F: Face>(version: TextBuffer, _: F) -> Result<usize> {
    // SAFETY: the standard asks for room for the longest version, and every interface has more than rmpi's takes.
    Ok(unsafe { version::write_version(version, F::NAME) })
}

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

pub fn comm_get_attr<F: Face>(comm: MPI_Comm, key: i32, value: &mut *mut c_void, _: F) -> Result<bool> {
    let is_set = attribute::comm_get_attr(comm, key, value)?;
    if is_set && matches!(key, MPI_HOST | MPI_IO | MPI_LASTUSEDCODE) {
        // SAFETY: these attributes are `int`s.
        unsafe { translate_attribute(if key == MPI_LASTUSEDCODE { F::CLASS } else { F::SOURCE }, value) };
    }
    Ok(is_set)
}

pub fn win_get_attr<F: Face>(win: MPI_Win, key: i32, value: &mut *mut c_void, _: F) -> Result<bool> {
    let is_set = attribute::win_get_attr(win, key, value)?;
    if is_set && matches!(key, MPI_WIN_CREATE_FLAVOR | MPI_WIN_MODEL) {
        // SAFETY: these attributes are `int`s.
        unsafe { translate_attribute(if key == MPI_WIN_MODEL { F::MODEL } else { F::FLAVOR }, value) };
    }
    Ok(is_set)
}

/// Only the call knows how long its array of codes is, so that cannot be copied.
#[expect(clippy::too_many_arguments, reason = "the standard chooses them")]
pub unsafe fn comm_spawn<F: Face>(
    command: *mut c_char,
    argv: *mut *mut c_char,
    maxprocs: i32,
    info: MPI_Info,
    root: i32,
    comm: &Comm,
    codes: Array<i32>,
    failure: i32,
    _: F,
) -> Result<Comm> {
    // SAFETY: every interface asks the same of the program.
    unsafe {
        spawn::comm_spawn(command, argv, maxprocs, info, root, comm, codes, Class::<F>::outward(failure))
    }
}

#[expect(clippy::too_many_arguments, reason = "the standard chooses them")]
pub unsafe fn comm_spawn_multiple<F: Face>(
    count: i32,
    commands: *mut *mut c_char,
    argvs: *mut *mut *mut c_char,
    maxprocs: Array<i32>,
    infos: Array<MPI_Info>,
    root: i32,
    comm: &Comm,
    codes: Array<i32>,
    failure: i32,
    _: F,
) -> Result<Comm> {
    // SAFETY: every interface asks the same of the program.
    unsafe {
        spawn::comm_spawn_multiple(
            count,
            commands,
            argvs,
            maxprocs,
            infos,
            root,
            comm,
            codes,
            Class::<F>::outward(failure),
        )
    }
}

pub fn type_get_contents<F: Face>(
    datatype: &Datatype,
    integers: &mut [i32],
    addresses: &mut [i64],
    large_counts: &mut [i64],
    datatypes: &mut [MPI_Datatype],
    large: bool,
    _: F,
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
