//! Fortran's special arguments are variables in common blocks, which are told by their addresses.
//!
//! The loader makes this library use the program's blocks, if that defines any. A library that is loaded privately,
//! or that binds to its own symbols, may have a copy besides. So an address within a library is looked up there.

use core::ffi::CStr;
use core::ptr::{null_mut, without_provenance_mut};

use super::Address;
use super::constants::*;
use super::loaded::{self, Library};

/// A variable in a common block.
pub struct Sentinel {
    pub block: &'static CStr,
    /// The copy of the block that this library uses.
    pub own: *mut u8,
    pub offset: usize,
}

impl Sentinel {
    #[inline(always)]
    fn address(&self) -> *mut u8 {
        self.own.wrapping_add(self.offset)
    }
}

unsafe extern "C" {
    safe static MPI_UNWEIGHTED: *mut i32;
    safe static MPI_WEIGHTS_EMPTY: *mut i32;
    static mut MPI_F_STATUS_IGNORE: *mut u8;
    static mut MPI_F_STATUSES_IGNORE: *mut u8;
    static mut MPI_F08_STATUS_IGNORE: *mut u8;
    static mut MPI_F08_STATUSES_IGNORE: *mut u8;
}

/// Lets C code that Fortran calls recognise an ignored status.
#[used]
#[cfg_attr(rmpi_fortran, unsafe(link_section = ".init_array"))]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn publish() {
        let ignored = (mpi_status_ignore().address(), mpi_statuses_ignore().address());
        loaded::prepare(ignored.0.cast());
        // SAFETY: no Fortran code that could pass a status has run yet.
        unsafe {
            (MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE) = ignored;
            (MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE) = ignored;
        }
    }
    publish
};

fn in_c(value: isize) -> Address {
    without_provenance_mut(value.cast_unsigned())
}

/// Which of some sentinels an argument is.
#[inline(always)]
fn which<const N: usize>(given: Address, sentinels: impl Fn() -> [Sentinel; N]) -> Option<usize> {
    #[inline(never)]
    fn in_copy(given: Address, library: Library, sentinels: &[Sentinel]) -> Option<usize> {
        let is_it = |it: &Sentinel| library.symbol(it.block).is_some_and(|at| at + it.offset == given.addr());
        sentinels.iter().position(is_it)
    }
    let own = sentinels().iter().position(|sentinel| sentinel.address() == given.cast());
    own.or_else(|| in_copy(given, Library::holding(given)?, &sentinels()))
}

pub fn buffer(given: Address) -> Address {
    let found = which(given, || [mpi_in_place(), mpi_bottom(), mpi_buffer_automatic()]);
    found.map_or(given, |at| in_c([MPI_IN_PLACE, MPI_BOTTOM, MPI_BUFFER_AUTOMATIC][at]))
}

/// The way back, for a buffer that was attached.
pub fn detached(buffer: Address) -> Address {
    if buffer == in_c(MPI_BUFFER_AUTOMATIC) { mpi_buffer_automatic().address().cast() } else { buffer }
}

/// One status or several. Programs pass either sentinel for both.
pub fn status(given: Address) -> Address {
    which(given, || [mpi_status_ignore(), mpi_statuses_ignore()]).map_or(given, |_| in_c(MPI_STATUS_IGNORE))
}

pub fn weights(given: *mut i32) -> *mut i32 {
    let found = which(given.cast(), || [mpi_unweighted(), mpi_weights_empty()]);
    found.map_or(given, |at| [MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY][at])
}

pub fn error_codes(given: *mut i32) -> *mut i32 {
    which(given.cast(), || [mpi_errcodes_ignore()]).map_or(given, |_| null_mut())
}

/// Whether it stands for the arguments of a command, or of all, that has none.
pub fn is_no_arguments(given: Address) -> bool {
    which(given, || [mpi_argv_null(), mpi_argvs_null()]).is_some()
}
