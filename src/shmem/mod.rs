//! OpenSHMEM: memory that every PE has at the same place, and that any PE reads and writes one-sidedly.
//!
//! A put takes this way: `access` → `space`, which turns an address and a PE into a mapped pointer →
//! a store → `watch`, which wakes the target if it waits for that word. In a session it stops in a `chain`.
//! To another node it goes on from `space` through `remote` → the context's `outbox`, as an `order`.
//!
//! The specification gives these calls no way to fail, so a misuse ends the job through its [`Call`].

pub mod runtime;

pub mod heap;
pub mod lock;

mod team;

pub mod strided;

pub mod access;
pub mod wait;

mod remote;

mod context;
mod timer;

mod chain;
mod outbox;

mod globals;
pub mod world;

pub mod address;

mod arena;
mod biased;
mod call;
mod env;
mod image;
mod members;
mod order;
mod queue_lock;
mod word;

pub use call::Call;
pub(crate) use call::require;
pub use context::{Context, ContextRef, Main};
pub use members::Members;
pub use strided::Strides;
pub use team::Team;
pub use word::{Atomic, Word, WordOp};
pub use world::{World, world};
