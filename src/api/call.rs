//! Records in the rank's shared status which MPI call a method stands for, as the C entry points do.
//!
//! Reports of crashes and deadlocks read it, and profiles have the same names.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::runtime::activity::{self, MeasuredCall};

/// A call that the rank is in until this is dropped.
pub struct CallGuard {
    status: &'static AtomicU32,
    _measured: Option<MeasuredCall>,
}

impl CallGuard {
    #[inline(always)]
    pub fn enter(status: &'static AtomicU32, number: u32) -> Self {
        crate::base::calls::note(status, number);
        Self { status, _measured: activity::begin(number, true) }
    }
}

impl Drop for CallGuard {
    #[inline(always)]
    fn drop(&mut self) {
        self.status.store(0, Relaxed);
    }
}

/// Begins a call: `let _call = note!(communicator, MPI_Send);`. An unknown name does not compile.
macro_rules! note {
    ($communicator:expr, $name:ident) => {
        $crate::api::call::CallGuard::enter(
            $communicator.status,
            const { $crate::base::calls::number(stringify!($name)) },
        )
    };
}

pub(super) use note;
