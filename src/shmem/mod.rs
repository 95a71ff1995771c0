//! OpenSHMEM: memory that every PE has at the same offset, and that any PE reads and writes one-sidedly.
//!
//! A put takes this way: [`access`] → `context`, which turns an address and a PE into a range of mapped memory →
//! [`symmetric`](crate::transport::rma::symmetric), which stores, and wakes the target if it waits for that word. In a
//! session it stops in a chain. To another node it goes through `remote` to the transport's batches.
//!
//! The specification gives these calls no way to fail, so a misuse ends the job through its [`Call`].

pub mod access;
pub mod address;
mod allocator;
mod call;
mod collectives;
mod context;
mod env;
pub mod heap;
pub mod lock;
mod members;
mod queue_lock;
mod remote;
pub mod runtime;
mod team;
pub mod wait;
mod world;

pub use call::Call;
pub(crate) use call::require;
pub use context::{Context, ContextRef, Main};
pub use members::Members;
pub use team::Team;
pub use world::{World, world};

pub use crate::transport::rma::symmetric::SymmetricAddress;
pub use crate::transport::rma::{Atomic, RawBytes, RawWord, Strides, Word, WordOp};
