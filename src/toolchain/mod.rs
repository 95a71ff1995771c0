//! Puts the files that `rmpirun` carries to use: compiles against them, installs them, and packs programs.

/// Makes an I/O error of a message.
macro_rules! refusal {
    ($($message:tt)+) => { std::io::Error::other(format!($($message)+)) };
}

mod cache;
mod compilation;
mod environment;
mod fortran;
mod install;
mod manifest;
mod pack;
mod summary;
mod tree;
mod wrapper;
mod wrapper_options;

pub use environment::Env;
pub use install::{Install, Uninstall};
#[cfg(any(fuzzing, clippy))]
pub use pack::format::Payload;
pub use pack::{Pack, is_packed, run_packed};
pub use summary::summary;
pub use wrapper::{LAUNCHERS, WRAPPERS, Wrapper};

/// The version of the standard, as in `5.0`.
const MPI_VERSION: &str = env!("RMPI_MPI_VERSION");
