//! What a body must know of the binary interface that it was called through.

use std::convert::identity;

use super::c::{MPI_File, MPI_MAX_OBJECT_NAME, MPI_SUBVERSION, MPI_VERSION};
use super::handles::file;

/// A binary interface, by the C types of its handles. Its functions translate MPICH's values for callbacks.
pub struct Interface<Handle, File> {
    /// As `MPI_Get_library_version` gives it.
    pub name: &'static str,
    /// The words by which tools know the interface in that text.
    pub alike: Option<&'static str>,
    /// As `MPI_Get_version` gives it.
    pub mpi_version: (i32, i32),
    /// `MPI_MAX_OBJECT_NAME`.
    pub name_room: usize,
    /// As `MPI_Abi_get_version` gives it.
    pub version: (i32, i32),
    pub comm: fn(i32) -> Handle,
    pub datatype: fn(i32) -> Handle,
    pub file: fn(i32) -> File,
    pub session: fn(i32) -> Handle,
    pub win: fn(i32) -> Handle,
    pub safety: fn(i32) -> i32,
    pub code: fn(i32) -> i32,
    /// The reverse, for what a callback returns.
    pub code_inward: fn(i32) -> i32,
    /// `MPI_COMM_DUP_FN` and its like, where they are a number that is no function.
    pub dup_fn: Option<isize>,
}

/// The function table calls it `ABI`. A face's entry points have their own under that name.
pub const MPICH: Interface<i32, MPI_File> = Interface {
    name: "MPICH",
    // MPI.jl and mpi4py know this interface by the start of the text, except under this name, which may stand anywhere.
    alike: Some("CRAY MPICH version 8.1.0"),
    mpi_version: (MPI_VERSION, MPI_SUBVERSION),
    name_room: MPI_MAX_OBJECT_NAME as usize,
    // The standard gives -1 to a library that has another binary interface than its own.
    version: (-1, -1),
    comm: identity,
    datatype: identity,
    file: file::from_int,
    session: identity,
    win: identity,
    safety: identity,
    code: identity,
    code_inward: identity,
    dup_fn: None,
};
