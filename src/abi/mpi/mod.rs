//! The bodies of MPI's functions, by the chapters of the standard.
//!
//! Those of the functions in `table/functions/x.txt` are public functions of the module `x` or of its files.
//! `extension` is no chapter: it has MPICH's `MPIX_` functions.

pub mod collective;
pub mod comm;
pub mod datatype;
pub mod environment;
pub mod extension;
pub mod external;
pub mod info;
pub mod io;
pub mod language;
pub mod p2p;
pub mod partitioned;
pub mod prelude;
pub mod process;
pub mod rma;
pub mod tool;
pub mod topology;
