//! The entry points, which `build/bindings/fortran/entry.rs` generates.

#![allow(unsafe_op_in_unsafe_fn, reason = "the standard's rules for the caller make every step sound")]

use core::{arch::global_asm, ptr::null_mut};

use super::{constants::MPI_UNDEFINED, shared::*, text::Characters, *};

include!(concat!(env!("OUT_DIR"), "/fortran/entries.rs"));
