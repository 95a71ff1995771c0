//! What the signatures of most bodies are made of.

pub use std::ffi::{c_char, c_void};
pub use std::sync::{Arc, Mutex};

pub use crate::abi::support::array::Array;
pub use crate::abi::support::c::*;
pub use crate::abi::support::handles::request::{Execution, Operation, RequestStatus};
pub use crate::abi::support::handles::{comm, datatype, file, info, window};
pub use crate::abi::support::output::{OrUndefined, Output};
pub use crate::abi::support::text::TextBuffer;
pub use crate::abi::support::{arg, lock};
pub(crate) use crate::base::error::{ensure, error};
pub use crate::base::{Error, Info, Rank, Result};
pub use crate::comm::Comm;
pub use crate::datatype::{Buffer, Datatype};

/// A status to fill in, unless the program ignores it.
pub type OptionalStatus<'a> = Option<&'a mut MPI_Status>;
