//! The choice buffers of `mpi_f08`, which come as descriptors. The engine does the work.

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use super::Address;
use super::shared::{HandlerOwner, Sections, Usage};

// In `src/abi/fortran/mod.rs`.
unsafe extern "C" {
    fn rmpi_fortran_section(
        sections: &mut Sections,
        descriptor: Address,
        name: *const c_char,
        written: bool,
        count: Option<&mut i64>,
        datatype: Option<&mut i32>,
    ) -> Address;
    fn rmpi_fortran_sections_end(
        sections: Address,
        code: i32,
        call: u32,
        owner: HandlerOwner,
        handle: i32,
        request: *mut i32,
    ) -> i32;
    pub fn rmpi_fortran_finish_transfers();
}

impl Sections {
    pub fn new(usage: Usage) -> Self {
        Self { usage, failed: false, state: null_mut() }
    }

    /// The address that C gets for a buffer. The count and the datatype may change to suit it.
    pub unsafe fn add(
        &mut self,
        descriptor: Address,
        name: &CStr,
        written: bool,
        count: Option<&mut i64>,
        datatype: Option<&mut i32>,
    ) -> Address {
        // SAFETY: the caller vouches for the descriptor.
        unsafe { rmpi_fortran_section(self, descriptor, name.as_ptr(), written, count, datatype) }
    }

    /// Ends the call with this number, which gave `code` unless a section had failed. Gives its final code.
    #[inline(never)]
    pub unsafe fn end(
        self,
        code: i32,
        call: u32,
        owner: HandlerOwner,
        handle: i32,
        request: *mut i32,
    ) -> i32 {
        if self.state.is_null() {
            return code;
        }
        // SAFETY: the state is the engine's, and the caller vouches for the request.
        unsafe { rmpi_fortran_sections_end(self.state, code, call, owner, handle, request) }
    }
}
