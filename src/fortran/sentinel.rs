//! Fortran's special arguments are variables in common blocks, which are told by their addresses.
//!
//! The loader makes this library use the program's blocks, if that defines any. A library that is loaded privately,
//! or that binds to its own symbols, may have a copy besides. So an address within a library is looked up there.

use core::ffi::CStr;
use core::ptr::{null_mut, without_provenance_mut};

use super::Address;
use super::constants::{self, *};
use super::loaded::{self, Library};

/// A variable in a common block.
pub struct Sentinel {
    pub block: &'static CStr,
    /// The copy of the block that this library uses.
    pub own: *mut u8,
    pub offset: usize,
    /// Which it is, of those that can stand for one argument.
    pub index: usize,
}

impl Sentinel {
    #[inline(always)]
    fn address(&self) -> *mut u8 {
        self.own.wrapping_add(self.offset)
    }
}

unsafe extern "C" {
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
        let ignored = (statuses()[0].address(), statuses()[1].address());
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
        sentinels.iter().find(|it| is_it(it)).map(|it| it.index)
    }
    let own = sentinels().iter().find(|sentinel| sentinel.address() == given.cast()).map(|it| it.index);
    own.or_else(|| in_copy(given, Library::holding(given)?, &sentinels()))
}

pub fn buffer(given: Address) -> Address {
    let found = which(given, buffers);
    found.map_or(given, |at| in_c([MPI_IN_PLACE, MPI_BOTTOM, MPI_BUFFER_AUTOMATIC][at]))
}

/// The way back, for a buffer that was attached.
pub fn detached(buffer: Address) -> Address {
    let automatic = buffers().into_iter().find(|it| it.index == 2 && buffer == in_c(MPI_BUFFER_AUTOMATIC));
    automatic.map_or(buffer, |sentinel| sentinel.address().cast())
}

/// One status or several. Programs pass either sentinel for both.
pub fn status(given: Address) -> Address {
    which(given, statuses).map_or(given, |_| in_c(MPI_STATUS_IGNORE))
}

pub fn weights(given: *mut i32) -> *mut i32 {
    let found = which(given.cast(), constants::weights);
    found.map_or(given, |at| weights_in_c()[at])
}

pub fn error_codes(given: *mut i32) -> *mut i32 {
    which(given.cast(), constants::error_codes).map_or(given, |_| null_mut())
}

/// Whether it stands for the arguments of a command, or of all, that has none.
pub fn is_no_arguments(given: Address) -> bool {
    which(given, arguments).is_some()
}
