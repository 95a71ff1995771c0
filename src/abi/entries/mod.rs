//! The entry points of MPICH's binary interface, which `build/bindings/entry.rs` generates from the function table.

#![cfg_attr(not(rmpi_library), allow(dead_code, reason = "only the C library exports them"))]
#![expect(non_snake_case, unused_variables, reason = "the standard names them")]
#![expect(unsafe_op_in_unsafe_fn, reason = "the standard's rules for the caller make every step sound")]
#![expect(unused_parens, clippy::unnecessary_cast, reason = "one pattern serves all functions")]

pub mod outlined;

/// What generated entry points and the function table name.
pub mod prelude {
    pub use super::outlined;
    pub use crate::abi::mpi::{comm::keyval::KeyKind, prelude::*};
    pub use crate::abi::support::{
        array, call, interface::MPICH as ABI, raise::RaiseOn, status, world_model,
    };
    pub(in crate::abi) use crate::abi::{faces, mpi};
    pub use crate::datatype::{TypeClass, Unit};
    pub use crate::io::{Direction, StartAt};
    pub use crate::{osc::Flavor, p2p::Mode};
}

use prelude::*;

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
