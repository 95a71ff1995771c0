//! The binary interfaces other than MPICH's, each a *face* on it.
//!
//! A face's entry points are generated from the function table and from its folder in `table/faces`. Each translates
//! its arguments *inward*, calls the entry point of MPICH's interface, and translates the results *outward*. A face's
//! own library only jumps here, so a process has one engine whichever interfaces it uses, and a call is checked,
//! recorded and run once.
//!
//! A body of `callback` or `query` stands in for the one of the same name, where translating arguments is not enough.
//! Only `standard` knows a particular face.

mod c;
pub mod callback;
mod code;
mod constants;
mod copy;
mod length;
mod pointers;
pub mod query;
mod standard;
mod status;
mod translate;

/// What generated entry points name.
mod prelude {
    pub use std::mem::MaybeUninit;

    pub(super) use super::length;
    pub use super::{c::*, code::*, constants::*, copy::*, pointers::*, status::*, translate::*};
    pub(super) use crate::abi::entries;
    pub use crate::abi::support::{c, raise::RaiseOn};
}
