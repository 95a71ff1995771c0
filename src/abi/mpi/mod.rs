//! The bodies of MPI's functions, by the chapters of the standard.
//!
//! Those of the functions in `table/functions/x.txt` are public functions of the module `x` or of its files.
//! `extension` and `openmpi` are no chapters: they have MPICH's and Open MPI's own functions.

pub mod collective;
pub mod comm;
pub mod datatype;
pub mod environment;
pub mod extension;
pub mod external;
pub mod info;
pub mod io;
pub mod language;
pub mod openmpi;
pub mod p2p;
pub mod partitioned;
pub mod prelude;
pub mod process;
pub mod rma;
pub mod tool;
pub mod topology;
