//! Requests.

mod generalized;
mod operation;
mod status;
mod table;

pub use generalized::{RequestClass, UserCall};
pub use operation::{Execution, Operation, RequestKind, RequestPhase, not_a};
pub use status::RequestStatus;
pub use table::*;
