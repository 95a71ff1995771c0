//! Puts the files that `rmpirun` carries to use: compiles against them, installs them, and packs programs.
//!
//! | file | its job |
//! |---|---|
//! | [`wrapper`], [`compilation`], [`fortran`] | `cc`, `cxx` and `fort`; their flags; compiled Fortran modules |
//! | [`tree`], [`cache`] | the carried files on disk; the folder where wrappers unpack them |
//! | [`install`], [`manual`], [`manifest`] | what an installation holds; its man pages; writing it safely |
//! | [`pack`] | one executable with launcher, libraries and program |

mod cache;
mod compilation;
mod fortran;
mod install;
mod manifest;
mod manual;
mod pack;
mod tree;
mod wrapper;

pub use install::Install;
pub use pack::{FormatError, Pack, PackedFile, Payload, is_packed, run_packed};
pub use wrapper::{LAUNCHERS, WRAPPERS, Wrapper};

/// The version of the standard, as in `5.0`.
const MPI_VERSION: &str = env!("RMPI_MPI_VERSION");
