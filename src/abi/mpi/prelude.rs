//! The names that most bodies use.

pub use crate::abi::support::envelope::{self, Destination};
pub use crate::abi::support::handles::request::{self, Execution, Operation, RequestStatus};
pub use crate::abi::support::handles::{comm, comm::OrNull, datatype, errhandler, errhandler::HandlerKind};
pub use crate::abi::support::handles::{file, file::FileObject, group, group::GroupObject, op, session};
pub use crate::abi::support::handles::{info, info::InfoObject, window, window::WindowObject};
pub use crate::abi::support::{errcode, interface::Interface, prelude::*, text, text::TextBuffer};
pub use crate::runtime::Pattern;

/// A status to fill in, unless the program ignores it.
pub type OptionalStatus<'a> = Option<&'a mut MPI_Status>;
