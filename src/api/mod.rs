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
mod schedules;
mod scope;
pub mod shmem;
mod values;
pub mod window;

pub use communicator::{Communicator, init};
pub use grid::Grid;
#[cfg(not(rmpi_library))]
pub use launching::{launch, launch_with};
pub use messages::{Match, Status};
pub use request::Request;
pub use scope::Scope;

use bytemuck::Pod;
use call::note;

use crate::datatype::Buffer;

/// The exit status of a Rust program that has panicked.
const PANICKED: u8 = 101;

/// Lends a slice to the engine, to be read.
///
/// # Safety
/// The engine only reads it, and is done with it before the borrow ends.
#[inline(always)]
unsafe fn lend<T: Pod>(data: &[T]) -> Buffer<'static> {
    // SAFETY: the caller's promise.
    unsafe { Buffer::of(data).detach().clone() }
}

/// Lends a slice to the engine, to be filled.
///
/// # Safety
/// The engine is done with it before the slice is used again.
#[inline(always)]
unsafe fn lend_mut<T: Pod>(data: &mut [T]) -> Buffer<'static> {
    // SAFETY: the caller's promise.
    unsafe { Buffer::of_mut(data).detach().clone() }
}
