//! Windows: the semantics of MPI's one-sided communication. The bytes are moved by [`crate::transport::rma`].
//!
//! Epochs always work on the shared memory of the target's node, so a target never has to take part.
//! `docs/windows.md` draws the layout.
//!
//! | file | job |
//! |---|---|
//! | `window`, `create`, `hints` | what a window holds, and making one |
//! | `access` | the operations: checks epoch and range, and calls the transport |
//! | `epoch` | fences; post, start, complete and wait; locks and flushes |
//! | `layout`, `protocol` | the window control block, and the lock-free barrier and ticket lock in it |
//! | `remote` | doing the same in a control block for an origin on another node |

mod access;
mod create;
mod epoch;
mod hints;
mod layout;
mod protocol;
mod remote;
mod window;

pub use access::TargetBuffer;
pub use create::WindowArgs;
pub use hints::{ALIGNMENT, alignment};
pub use window::{Flavor, Window};

pub use crate::transport::rma::MappedRange;
