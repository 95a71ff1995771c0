//! The bodies whose answers depend on the binary interface.

use std::ptr;

use super::code::ErrorCode;
use super::constants::{BlockLength, Distribution, Face, Order, Pairs, SplitType, outer_of};
use super::translate::Translate;
use crate::abi::mpi::comm::{attribute, create};
use crate::abi::mpi::datatype::contents;
use crate::abi::mpi::prelude::*;
use crate::comm::hardware::Shared;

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
    if key as isize == F::MPI_FT {
        // It tells whether the job would outlive a rank.
        *value = ptr::from_ref::<i32>(&0).cast_mut().cast();
        return comm::lookup(comm, "comm").map(|_| true);
    }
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

pub fn comm_split_type<F: Face>(comm: &Comm, kind: i32, key: i32, info: MPI_Info) -> Result<OrNull> {
    if let Some(&level) = F::SPLIT_LEVELS.get((kind as usize).wrapping_sub(1)) {
        // In Open MPI, ranks that are not bound share all of their node.
        let engine = crate::runtime::engine();
        let level =
            engine.job().locality.domain(engine.me(), level).map_or(crate::topo::Level::Node, |_| level);
        return create::split_by(comm, Some(Shared::Hardware(level)), key, &info::hints(info, "info")?);
    }
    SplitType::<F>::check(kind, "split_type")?;
    create::comm_split_type(comm, SplitType::<F>::inward(kind), key, info)
}

/// A face whose codes are just classes gives the message of the latest error of a class.
///
/// # Safety
/// The buffer has the face's `MPI_MAX_ERROR_STRING` bytes.
pub unsafe fn error_string<F: Face>(code: i32, string: TextBuffer) -> Result<usize> {
    let is_alike = |known| ErrorCode::<F>::outward(known) == ErrorCode::<F>::outward(code);
    let latest =
        F::FREE_CODES.is_empty().then(|| errcode::recent().into_iter().rfind(|&known| is_alike(known)));
    let words = crate::abi::mpi::environment::errcode::words(latest.flatten().unwrap_or(code))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { string.write(words, F::MPI_MAX_ERROR_STRING as usize) })
}

/// The keys that fit the face's buffers. Some of the standard's are too long for Open MPI's.
fn short_keys<F: Face>(info: &Info) -> impl Iterator<Item = &[u8]> {
    info.keys().filter(|key| key.len() < F::MPI_MAX_INFO_KEY as usize)
}

pub fn info_get_nkeys<F: Face>(info: &InfoObject) -> Result<usize> {
    Ok(short_keys::<F>(&info.now()).count())
}

/// # Safety
/// The buffer has the face's `MPI_MAX_INFO_KEY` bytes.
pub unsafe fn info_get_nthkey<F: Face>(info: &InfoObject, n: i32, key: TextBuffer) -> Result<()> {
    let info = info.now();
    let found = short_keys::<F>(&info).nth(n as usize);
    let found =
        found.ok_or_else(|| error!(Arg, "n is {n}, but info has {} keys", short_keys::<F>(&info).count()))?;
    // SAFETY: the caller's promise.
    unsafe { key.write(found, F::MPI_MAX_INFO_KEY as usize) };
    Ok(())
}
