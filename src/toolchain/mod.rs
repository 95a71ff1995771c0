//! Puts the files that `rmpirun` carries to use: compiles against them, installs them, and packs programs.

mod abi;
mod cache;
mod fortran;
mod install;
mod manual;
mod pack;
mod tree;
mod wrapper;

pub use install::{Install, LAUNCHERS};
pub use pack::{FormatError, Pack, PackedFile, Payload, is_packed, run_packed};
pub use wrapper::{WRAPPERS, Wrapper};

/// The version of the standard, as in `5.0`.
const MPI_VERSION: &str = env!("RMPI_MPI_VERSION");
