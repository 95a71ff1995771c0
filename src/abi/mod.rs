//! The C interface: check the arguments, convert them, call down.
//!
//! The entry points are generated from `table/`; `docs/c-interface.md` says how. The bodies of the
//! functions in `table/functions/x.txt` are the public functions of the module `x`.

// What entry points are made of.
mod arg;
mod array;
mod c;
mod call;
mod envelope;
mod errclass;
mod forked;
mod handle;
mod observe;
mod output;
mod raise;
mod references;
mod runtime;
mod symbols;
mod text;

// Observers.
mod check;

// The second binary interface.
mod standard;

// What the Fortran library calls.
pub mod fortran;

// The chapters.
mod attach;
mod attribute;
mod collective;
mod comm;
mod constructor;
mod convert;
mod datatype;
mod environment;
mod errcode;
mod errhandler;
mod extension;
mod file;
mod group;
mod info;
mod init;
mod neighbor;
mod op;
mod p2p;
mod pack;
mod partitioned;
mod reduce;
mod request;
mod session;
mod shmem;
mod spawn;
mod status;
mod tool;
mod topology;
mod version;
mod window;

pub use c::{MPI_SUBVERSION, MPI_VERSION};

#[cfg_attr(not(rmpi_library), expect(dead_code, reason = "only the C library exports them"))]
#[expect(non_snake_case, reason = "the standard names them")]
#[expect(unsafe_op_in_unsafe_fn, reason = "the standard's rules for the caller make every step sound")]
#[allow(clippy::unnecessary_cast, reason = "one pattern serves all types")]
mod entries {
    use crate::abi::{self, c::*, output::Output, raise::On};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
