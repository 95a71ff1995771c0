//! The bodies of MPI's functions, by the chapters of the standard.
//!
//! Those of the functions in `table/functions/x.txt` are public functions of the module `x` or of its files.
//! `prelude` has the names that most of them need.
//!
//! | module | chapter |
//! |---|---|
//! | `p2p`, `partitioned` | point-to-point communication, and its partitioned form |
//! | `datatype` | datatypes |
//! | `collective` | collective communication |
//! | `comm` | groups, contexts, communicators and caching |
//! | `topology` | virtual topologies |
//! | `environment` | environmental management |
//! | `info` | the info object |
//! | `process` | process initialization, creation and management |
//! | `rma` | one-sided communications |
//! | `external` | external interfaces |
//! | `io` | I/O |
//! | `tool` | tool support |
//! | `language` | language bindings |
//! | `extension` | none: MPICH's `MPIX_` functions |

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
