//! What the Fortran library needs of the engine beyond the standard's calls: array sections, above all.
//!
//! MPI must treat a section as if its elements were contiguous. Where a count and a datatype describe the
//! buffer alone, they are replaced by one datatype that finds the items where they are. Any other section
//! is copied: in before the operation starts, and back once it is complete.

#![cfg_attr(not(rmpi_library), allow(dead_code, reason = "only the C library exports them"))]

pub mod attribute;
mod request;
mod section;
#[allow(dead_code, reason = "the Fortran library makes the variants")]
pub mod shared;
#[cfg(test)]
mod tests;

use std::ffi::CStr;

use self::section::{ArrayDescriptor, ArraySection, SectionCopy};
use self::shared::{HandlerOwner, Sections, Usage};
use super::mpi;
use super::support::raise::{RaiseOn, raise};
use crate::abi::mpi::prelude::*;

/// What has been made for the sections of one call.
#[derive(Default)]
struct CallSections {
    datatypes: Vec<MPI_Datatype>,
    copies: Vec<SectionCopy>,
    failure: Option<Error>,
}

/// A call's count and datatype.
type CountAndDatatype<'a> = (&'a mut i64, &'a mut MPI_Datatype);

impl CallSections {
    /// # Safety
    /// The section's memory lasts for as long as `usage` says, and can be changed if it is `written`.
    unsafe fn add(
        &mut self,
        section: ArraySection,
        usage: Usage,
        written: bool,
        items: Option<CountAndDatatype>,
        name: &str,
    ) -> Result<*mut c_void> {
        let takes_gaps = usage != Usage::Whole;
        ensure!(takes_gaps, Buffer, "{name} is an array section with gaps, but must be contiguous");
        if let Some((count, handle)) = items {
            let ty = datatype::lookup(*handle, "").ok().filter(|ty| ty.is_committed());
            // The call itself reports a bad count or datatype.
            let (Ok(len @ 1..), Some(ty)) = (usize::try_from(*count), ty) else { return Ok(section.start()) };
            let (span, bytes) = (ty.span(len)?, section.bytes());
            ensure!(
                span.start >= 0 && span.end as usize <= bytes,
                Buffer,
                "{name} is an array section of {bytes} bytes, but the data would be its bytes {span:?}"
            );
            if span.end as usize <= section.run() {
                return Ok(section.start());
            }
            if let Some(scattered) = section.datatype(ty, len)? {
                (*count, *handle) = (1, datatype::handle_of(scattered)?);
                self.datatypes.push(*handle);
                return Ok(section.start());
            }
        }
        let can_copy = usage != Usage::Open;
        ensure!(can_copy, Buffer, "{name} is an array section whose gaps cut through items of the datatype");
        // SAFETY: the caller vouches for the memory.
        let copy = unsafe { SectionCopy::new(&section, written) }?;
        let start = copy.start();
        self.copies.push(copy);
        Ok(start)
    }

    /// Follows a call that gave `code`.
    fn end(mut self, code: i32, request: Option<&mut MPI_Request>) -> Result<()> {
        self.datatypes.iter_mut().try_for_each(mpi::datatype::type_free)?;
        match (self.failure, request) {
            (Some(failure), _) => return Err(failure),
            (None, None) => self.copies.iter().for_each(SectionCopy::copy_back),
            (None, Some(request)) if code == MPI_SUCCESS && !self.copies.is_empty() => {
                request::attach_copies(request, self.copies)?;
            }
            (None, Some(_)) => {}
        }
        Ok(())
    }
}

/// The address that the C call gets for a choice buffer.
///
/// # Safety
/// The descriptor is gfortran's, of memory that the call may use. `name` is a C string.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
unsafe extern "C" fn rmpi_fortran_section(
    sections: &mut Sections,
    descriptor: *const ArrayDescriptor,
    name: *const c_char,
    written: bool,
    count: Option<&mut i64>,
    datatype: Option<&mut MPI_Datatype>,
) -> *mut c_void {
    // SAFETY: the caller vouches for the descriptor.
    let section = unsafe { ArraySection::new(descriptor) };
    let start = section.start();
    if section.is_contiguous() || sections.usage == Usage::First || sections.failed {
        return start;
    }
    if sections.state.is_null() {
        sections.state = Box::into_raw(Box::<CallSections>::default()).cast();
    }
    // SAFETY: only this function sets the state, and the caller vouches for the rest.
    unsafe {
        let (state, name) =
            (&mut *sections.state.cast::<CallSections>(), CStr::from_ptr(name).to_string_lossy());
        state.add(section, sections.usage, written, count.zip(datatype), &name).unwrap_or_else(|error| {
            (state.failure, sections.failed) = (Some(error), true);
            start
        })
    }
}

/// Waits until no file transfer in the background uses a buffer of the program's. It takes one round of progress
/// more to convert what has been read.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
extern "C" fn rmpi_fortran_finish_transfers() {
    crate::io::finish();
    crate::runtime::progress();
}

/// Ends the call with the number `call`, and gives its final code.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
extern "C" fn rmpi_fortran_sections_end(
    state: Box<CallSections>,
    code: i32,
    call: u32,
    owner: HandlerOwner,
    handle: i32,
    request: Option<&mut MPI_Request>,
) -> i32 {
    let on = match owner {
        HandlerOwner::Comm => RaiseOn::Comm(handle),
        HandlerOwner::File => RaiseOn::File(file::from_int(handle)),
        HandlerOwner::Win => RaiseOn::Win(handle),
        HandlerOwner::Process => RaiseOn::Process,
    };
    state.end(code, request).map_or_else(|error| raise(call, on, error), |()| code)
}

/// Whether this process is the root of a call. Bad arguments are left for that call to report.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
pub extern "C" fn rmpi_fortran_is_root(handle: MPI_Comm, root: i32) -> bool {
    comm::find(handle).is_some_and(|comm| comm.rank().0.cast_signed() == root)
}
