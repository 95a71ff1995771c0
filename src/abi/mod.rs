//! The C interfaces of MPI and OpenSHMEM: check the arguments, convert them, call down.
//!
//! The entry points are generated from the tables in `table`; `docs/c-interface.md` says how. Each folder imports only
//! from those below it:
//!
//! | folder | holds |
//! |---|---|
//! | `faces` | the other binary interfaces, which translate to MPICH's |
//! | `entries` | the entry points of MPICH's binary interface |
//! | `fortran` | what the Fortran library calls besides those |
//! | `shmem` | the entry points and bodies of OpenSHMEM |
//! | `mpi` | the bodies of MPI's functions, by the standard's chapters |
//! | `support` | converters, handles, raising errors, and the prologue of each call |

mod entries;
mod faces;
pub mod fortran;
mod mpi;
mod shmem;
mod support;
