//! Synchronization with ranks on other nodes, whose window control blocks cannot be mapped.
//!
//! An origin sends a [`message`], and the [`target`]'s process does in its own control block what an origin of that
//! node would have done there itself. Locks and the end of an epoch travel with the batches of operations. Those that
//! find their lock taken wait in a [`lock_queue`].

mod lock_queue;
mod message;
mod target;

pub use message::{MessageKind, RemoteRank, codes};
pub use target::RemoteService;
