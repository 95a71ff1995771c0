//! MPI in one static executable, and as a Rust crate that needs no MPI installed.
//!
//! [`launch`](launch()) starts ranks of the running program, under plain `cargo run` or `cargo test`. Each
//! gets a [`Communicator`], whose methods send, receive and run collectives.
//!
//! ```
//! let totals = rmpi::launch(4, |world| {
//!     let mut total = [world.rank() + 1];
//!     world.all_reduce_in_place(&mut total, rmpi::op::Sum).unwrap();
//!     total[0]
//! })?;
//! assert_eq!(totals, [10; 4]);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! A program whose `main` is to run on every rank calls [`init`] instead, and is started with
//! `rmpirun -n 4 PROGRAM`.
//!
//! | for | see |
//! |---|---|
//! | messages of slices and plain structs | [`Communicator::send`], [`Communicator::receive`] |
//! | any serde value | [`Communicator::send_value`], [`Communicator::broadcast_value`] |
//! | collectives, with closures as reductions | [`Communicator::all_reduce`], [`op`] |
//! | nonblocking forms | [`Communicator::scope`], [`Request`] |
//! | one-sided access, and arrays in shared memory | [`window`] |
//! | parts of a job | [`Communicator::split`], [`Communicator::subset`], [`Grid`] |
//! | which ranks are near | [`Communicator::locality`], [`Communicator::split_by`] |
//! | arrays that any rank reads and writes | [`Communicator::shmem`], [`openshmem`] |
//!
//! A search for a function's name in MPI, such as `MPI_Alltoallv`, finds its method.

// The C library and the Rust crate each leave modules out. Clippy and the unit tests see all of them, so only those
// can tell what nothing uses.
#![cfg_attr(not(all(feature = "cli", any(clippy, test))), allow(dead_code, unused_imports, unused_macros))]

// The modules stand in layers, highest first. Each imports only from those below it.

#[cfg(all(feature = "cli", any(fuzzing, clippy)))]
#[doc(hidden)]
pub mod fuzz;

#[cfg(feature = "cli")]
mod selftest;
#[cfg(feature = "cli")]
mod toolchain;

// The C library has only the ranks' side, and of `api` only what that calls.
#[cfg(rmpi_library)]
mod selftest {
    mod rank;
}

mod api;

// A crate of its own, which `build/freestanding.rs` compiles.
#[cfg(clippy)]
#[expect(dead_code, reason = "its entry points are left out here")]
mod fortran;

#[cfg(any(rmpi_library, clippy, test))]
#[warn(dead_code, unused_imports)]
mod abi;

mod diag;

mod io;
mod osc;
mod shmem;

mod comm;

mod coll;

mod p2p;

mod transport;

mod runtime;

#[cfg(not(rmpi_library))]
mod launch;

mod job;

mod datatype;
mod net;
mod shm;
mod topo;

mod base;

#[cfg(not(rmpi_library))]
pub use {
    api::{
        Communicator, Grid, Match, Request, Scope, Status, init, launch, launch_with, op, shmem as openshmem,
        window,
    },
    base::{Error, ErrorClass, Result},
    bytemuck::Pod,
    topo::Level,
};

/// For the doctests that show which misuses of buffers do not compile.
#[cfg(not(rmpi_library))]
#[doc(hidden)]
pub mod internal {
    pub use crate::datatype::{Buffer, OwnedBuffer};
}

/// What `rmpirun` starts jobs with.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod launcher {
    pub use crate::base::Settings;
    pub use crate::job::bootstrap::singleton::SINGLETON;
    pub use crate::job::bootstrap::tuning::{TUNING_FLAG, encoded_tuning};
    pub use crate::launch::{
        AGENT, Carried, Embedded, Failure, Invocation, Job, JobOptions, Program, SignalPolicy, StatusCommand,
        abridged, help, help_on_launchers, help_on_options, nearest, parse, serve_node, serve_singleton,
        with_two_dashes,
    };
    pub use crate::selftest::{AS_RANK, Bench, SmokeTest, Topo, Tune, as_rank, probe_machine};
    pub use crate::toolchain::{
        Env, Install, LAUNCHERS, Pack, Uninstall, WRAPPERS, Wrapper, is_packed, run_packed, summary,
    };
}
