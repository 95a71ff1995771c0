//! Requests.
//!
//! | file | holds |
//! |---|---|
//! | `table` | their handles, and finding out whether one is complete |
//! | `operation` | every request that is more than one send or receive |
//! | `generalized` | the program's callbacks for a generalized request |
//! | `status` | what came of a request |

mod generalized;
mod operation;
mod status;
mod table;

pub use generalized::{Milestone, RequestClass};
pub use operation::{Execution, Operation, RequestKind, RequestPhase, not_a};
pub use status::RequestStatus;
pub use table::*;
