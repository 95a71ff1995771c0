//! The types and constants of `mpi.h`, under their C names.

#![expect(non_camel_case_types, non_snake_case, reason = "the standard names them")]

use std::ffi::c_void;

pub use declarations::*;

#[expect(dead_code, reason = "the header has constants that only programs use")]
mod declarations {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/declarations.rs"));
}

pub type MPI_Aint = i64;
pub type MPI_Count = i64;
pub type MPI_Offset = i64;
pub type MPI_Fint = i32;

pub type MPI_Comm = i32;
pub type MPI_Datatype = i32;
pub type MPI_Errhandler = i32;
pub type MPI_Group = i32;
pub type MPI_Info = i32;
pub type MPI_Message = i32;
pub type MPI_Op = i32;
pub type MPI_Request = i32;
pub type MPI_Session = i32;
pub type MPI_Win = i32;
pub type MPI_File = *mut c_void;

pub type MPI_T_cvar_handle = *mut c_void;
pub type MPI_T_enum = *mut c_void;
pub type MPI_T_event_instance = *mut c_void;
pub type MPI_T_event_registration = *mut c_void;
pub type MPI_T_pvar_handle = *mut c_void;
pub type MPI_T_pvar_session = *mut c_void;
pub type MPI_T_cb_safety = i32;
pub type MPI_T_source_order = i32;

pub type MPIX_Async_thing = *mut c_void;
pub type MPIX_Grequest_class = i32;
pub type MPIX_Stream = i32;

/// A contiguous run of a datatype.
#[repr(C)]
pub struct MPIX_Iov {
    pub iov_base: isize,
    pub iov_len: usize,
}

/// The status of a finished operation. Fortran's two forms have the same layout.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct MPI_Status {
    /// The low half of the byte count; and the rest of it, above one bit that says whether it was cancelled.
    pub private: [u32; 2],
    pub MPI_SOURCE: i32,
    pub MPI_TAG: i32,
    pub MPI_ERROR: i32,
}

pub type MPI_F08_status = MPI_Status;

impl MPI_Status {
    /// Sets all but `MPI_ERROR`, which belongs to the calls that complete several requests.
    #[inline(always)]
    pub fn set(&mut self, source: i32, tag: i32, bytes: usize, cancelled: bool) {
        (self.MPI_SOURCE, self.MPI_TAG) = (source, tag);
        self.private[0] = bytes as u32;
        self.private[1] = ((bytes >> 32) as u32) << 1 | u32::from(cancelled);
    }

    /// The packed length of the message.
    pub fn bytes(&self) -> usize {
        (self.private[1] as usize >> 1) << 32 | self.private[0] as usize
    }

    pub fn set_bytes(&mut self, bytes: usize) {
        self.set(self.MPI_SOURCE, self.MPI_TAG, bytes, self.cancelled());
    }

    pub fn cancelled(&self) -> bool {
        self.private[1] & 1 != 0
    }

    pub fn set_cancelled(&mut self, cancelled: bool) {
        self.private[1] = self.private[1] & !1 | u32::from(cancelled);
    }
}
