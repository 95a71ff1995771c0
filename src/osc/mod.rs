//! Windows: the semantics of MPI's one-sided communication. The bytes are moved by [`crate::transport::rma`].
//!
//! Epochs always work on the shared memory of the target's node, so a target never has to take part.
//! `docs/windows.md` draws the layout.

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
