//! The C interface of OpenSHMEM: the bodies that the entry points from `table/` call.
//!
//! An entry point is a jump to a body that serves all types of one size, with its own [`Call`] as the last
//! argument. So bodies are never inlined. `docs/shmem.md` describes the tables.
//!
//! # Safety
//! For each `unsafe fn` here, the arguments must be what the specification asks of the program.

mod atomic;
mod collective;
mod context;
mod entries;
mod memory;
mod rma;
mod setup;
mod team;
mod wait;

use crate::shmem::{Call, RawBytes, require};

#[expect(dead_code, reason = "some are only for programs")]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/shmem_constants.rs"));
}

/// Stores a result in the program's variable, which must be valid unless it is null.
unsafe fn store<T>(value: T, to: *mut T, name: &str, call: Call) {
    require!(call, !to.is_null(), "{name} is a null pointer");
    // SAFETY: the caller's promise.
    unsafe { to.write(value) }
}

/// The program's bytes, which must be valid until the operation on them is complete, unless the pointer is null.
#[inline(always)]
unsafe fn private(start: *const u8, len: usize, name: &str, call: Call) -> RawBytes<'static> {
    #[cold]
    #[inline(never)]
    fn null(name: &str, call: Call) -> ! {
        call.fail(crate::base::error::error!(Arg, "{name} is a null pointer"))
    }
    if start.is_null() {
        std::hint::cold_path();
        if len > 0 {
            null(name, call);
        }
    }
    // SAFETY: the caller's promise.
    unsafe { RawBytes::new(start, len) }
}

/// The bytes of so many elements. One that overflows is too long to be symmetric, and is refused as that.
#[inline(always)]
fn bytes(count: usize, size: usize) -> usize {
    count.saturating_mul(size)
}
