//! The entry points of MPICH's binary interface, which `build/bindings/entry.rs` generates from the function table.
//!
//! `outlined` has the code that they share.

#![cfg_attr(not(rmpi_library), allow(dead_code, reason = "only the C library exports them"))]
#![expect(non_snake_case, reason = "the standard names them")]
#![expect(unsafe_op_in_unsafe_fn, reason = "the standard's rules for the caller make every step sound")]
#![expect(
    unused_parens,
    unused_variables,
    clippy::unnecessary_cast,
    clippy::unit_arg,
    reason = "one pattern serves all functions"
)]

pub mod outlined;

/// What generated entry points name.
pub mod prelude {
    pub use super::outlined;
    pub use crate::abi::support::c::*;
    pub use crate::abi::support::handles::{
        comm, datatype, errhandler, file, group, info, op, session, window,
    };
    pub use crate::abi::support::{arg, array, call, envelope, output::Output, raise::RaiseOn, status, text};
    pub(in crate::abi) use crate::abi::{faces, mpi};
    // And what the function table passes to bodies that several functions share.
    pub use crate::abi::mpi::comm::keyval::KeyKind;
    pub use crate::abi::support::handles::errhandler::HandlerKind;
    pub use crate::base::Result;
    pub use crate::datatype::OwnedBuffer;
    pub use crate::datatype::{TypeClass, Unit};
    pub use crate::io::{Access, Direction, StartAt};
    pub use crate::p2p::Mode;
}

use prelude::*;

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
