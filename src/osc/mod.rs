//! Windows: one-sided communication.
//!
//! A rank's part of a window is either in shared [`memory`], where an operation is a copy, or private or on
//! another node, where it goes by way of [`remote`]. Epochs always work on the shared memory of the target's
//! node, with the lock-free [`protocol`]s, so a target never has to take part. `docs/windows.md` draws the layout.

mod access;
mod create;
mod epoch;
mod window;

mod regions;
mod remote;

mod desk;
mod hints;
mod layout;
mod protocol;
mod update;

pub use access::{MappedRange, TargetBuffer};
pub use create::WindowArgs;
pub use hints::{ALIGNMENT, alignment};
pub use remote::retire;
pub use window::{Flavor, Window};
