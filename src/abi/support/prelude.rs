//! The names that most of the C interface uses.

pub use std::ffi::{c_char, c_void};
pub use std::sync::{Arc, Mutex, MutexGuard};

pub use super::output::{OrUndefined, Output};
pub use super::{arg, arg::UserPointer, array::Array, c::*};
pub(crate) use crate::base::error::{ensure, error};
pub use crate::base::{Error, ErrorClass, ErrorHandler, HandlerSlot, Info, Rank, Result, lock::lock};
pub use crate::comm::Comm;
pub use crate::datatype::{Buffer, Datatype};
pub(crate) use crate::runtime::{self, Task, block_on, engine};
