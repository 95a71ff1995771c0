//! Operations on memory that their origin cannot map. It collects them as [`record`]s in a [`batch`].
//!
//! **On one node** a [`courier`] does that. At a flush the batch goes into one of the target's few mailboxes,
//! which bound what a target holds however many flood it. A target that is waiting in MPI serves it at once.
//! For any other, the origin acts as its [`deputy`] with the kernel's copy, or where that is refused wakes the
//! target's helper thread ([`server`]).
//!
//! **Between nodes** an [`envoy`] sends it in a [`letter`], with the start and the end of its epoch. The
//! target's [`porter`] does in shared memory what an origin of that node would have done there itself.
//!
//! Either way, the [`timer`] sends a batch that the program does not flush.

mod batch;
mod courier;
mod deputy;
mod envoy;
mod lock_queue;
mod message;
mod record;
mod server;
mod target;
mod timer;

pub use courier::Courier;
pub use envoy::Envoy;
pub use message::{Address, Subject};
pub use server::{Exposure, retire, summon};
pub use target::Porter;
pub use timer::look_at_batches;
