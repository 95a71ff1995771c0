//! Calls that the standard forbids and MPICH refuses, but that programs built for Open MPI make and get away with.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::runtime::engine;

static IS_OPEN_MPIS: AtomicBool = AtomicBool::new(false);

/// The loader calls it for Open MPI's library, which has its own copy of the variable.
#[cfg_attr(rmpi_library, unsafe(no_mangle))]
#[cfg_attr(not(rmpi_library), allow(dead_code, reason = "only the C library has it"))]
extern "C" fn rmpi_openmpi_loaded() {
    IS_OPEN_MPIS.store(true, Relaxed);
}

/// Whether such a call is to work. Under `--check` it fails, as in the other interfaces.
#[cold]
pub fn is_lenient() -> bool {
    IS_OPEN_MPIS.load(Relaxed) && !engine().job().settings.check
}
