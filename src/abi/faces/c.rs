//! The types of a face's `mpi.h`, under their C names.

#![expect(non_camel_case_types, reason = "the standard names them")]

pub use crate::abi::support::c::{
    MPI_Aint, MPI_Count, MPI_Offset, MPI_T_cb_safety, MPI_T_cvar_handle, MPI_T_enum, MPI_T_event_instance,
    MPI_T_event_registration, MPI_T_pvar_handle, MPI_T_pvar_session, MPI_T_source_order,
};

/// A pointer in C. It is one of the face's predefined handles, or else holds MPICH's handle without a sign.
pub type Handle = usize;

pub type MPI_Comm = Handle;
pub type MPI_Datatype = Handle;
pub type MPI_Errhandler = Handle;
pub type MPI_File = Handle;
pub type MPI_Group = Handle;
pub type MPI_Info = Handle;
pub type MPI_Message = Handle;
pub type MPI_Op = Handle;
pub type MPI_Request = Handle;
pub type MPI_Session = Handle;
pub type MPI_Win = Handle;
