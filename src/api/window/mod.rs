//! Windows: arrays that every rank can read and write without their owner taking part.
//!
//! A [`Window`] is accessed through an [`Epoch`], a guard that one of its methods opens and that closes
//! when it is dropped. A [`SharedWindow`] is one array of atomics that all ranks load and store directly.
//!
//! ```
//! let tickets = rmpi::launch(3, |world| {
//!     let mut counter = world.window::<u64>(if world.rank() == 0 { 1 } else { 0 }).unwrap();
//!     let epoch = counter.lock_shared(0).unwrap();
//!     epoch.fetch_and_op(1, rmpi::op::Sum, 0, 0).unwrap()
//! })?;
//! assert_eq!(tickets.iter().sum::<u64>(), 0 + 1 + 2);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! No program can cause a data race with these. Operations exclude each other wherever they overlap, in any
//! kind of epoch, and the only reference to a window's memory is [`Local`], which shuts all others out.

mod access;
mod epoch;
mod handle;
mod shared;

pub use epoch::{Epoch, Exposure, Local, Window};
pub use shared::{Atomic, SharedWindow};
