//! The safe Rust interface: checks, converts, and calls the same engine as C does.
//!
//! It is sound for two reasons. One thread is inside the engine, because there is one `Participation`
//! at a time and nothing that holds it is `Send`. And the engine never outlives a borrow: a blocking call
//! waits before it returns, and a [`Scope`] waits before it ends.

mod call;
mod collectives;
mod communicator;
mod encoding;
mod grid;
#[cfg(not(rmpi_library))]
mod launching;
mod messages;
pub mod op;
mod request;
mod scope;
pub mod shmem;
mod slices;
mod slot;
mod status;
mod values;
pub mod window;

pub use communicator::{Communicator, init};
pub use grid::Grid;
#[cfg(not(rmpi_library))]
pub use launching::{launch, launch_with};
pub use request::Request;
pub use scope::Scope;
pub use status::{Match, Status};

use call::note;

/// The exit status of a Rust program that has panicked.
const PANICKED: u8 = 101;
