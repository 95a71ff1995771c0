//! The binary interfaces other than MPICH's, each a *face* on it.
//!
//! A face's entry points are generated from the function table and from its folder in `table/faces`. Each translates
//! its arguments *inward*, calls the entry point of MPICH's interface, and translates the results *outward*. So a call
//! is checked, recorded and run by the same code, whichever interface it comes through.
//!
//! A body of `callback` or `query` stands in for the one of the same name, where translating arguments is not enough.
//! Only `standard` and `openmpi` know a particular face.

/// The module of a face's entry points. `$folder` is its name in `table/faces`.
macro_rules! entry_points {
    ($face:ty, $folder:literal) => {
        #[cfg_attr(not(rmpi_library), allow(dead_code, reason = "only the C library exports them"))]
        #[allow(
            non_snake_case,
            non_camel_case_types,
            non_upper_case_globals,
            reason = "the interface names them"
        )]
        #[allow(unsafe_op_in_unsafe_fn, reason = "the standard's rules for the caller make every step sound")]
        #[allow(
            unused_imports,
            unused_parens,
            unused_variables,
            clippy::unnecessary_cast,
            reason = "one pattern serves all"
        )]
        mod entries {
            type F = $face;

            include!(concat!(env!("OUT_DIR"), "/", $folder, "/entries.rs"));
        }
    };
}

pub mod callback;
mod code;
mod constants;
mod copy;
mod length;
mod openmpi;
mod pointers;
pub mod query;
mod standard;
mod status;
mod translate;

/// What generated entry points name.
mod prelude {
    pub use std::mem::MaybeUninit;

    pub(super) use super::length;
    pub use super::{code::*, constants::*, copy::*, pointers::*, status::*, translate::*};
    pub(super) use crate::abi::entries;
    pub use crate::abi::support::c::{
        self, MPI_Aint, MPI_Count, MPI_Fint, MPI_Offset, MPI_T_cb_safety, MPI_T_cvar_handle, MPI_T_enum,
        MPI_T_event_instance, MPI_T_event_registration, MPI_T_pvar_handle, MPI_T_pvar_session,
        MPI_T_source_order,
    };
    pub use crate::abi::support::raise::RaiseOn;
}
