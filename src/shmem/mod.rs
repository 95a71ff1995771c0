//! OpenSHMEM: memory that every PE has at the same offset, and that any PE reads and writes one-sidedly.
//!
//! A put takes this way: `access` → `address`, which turns an address and a PE into a mapped pointer → a store →
//! `wait`, which wakes the target if it waits for that word. In a session it stops in a `chain`. To another node it goes
//! on from `address` through `remote` to [`crate::transport::rma`].
//!
//! The specification gives these calls no way to fail, so a misuse ends the job through its [`Call`].
//!
//! | files | job |
//! |---|---|
//! | `runtime`, `env`, `call` | starting and stopping, the environment variables, and naming a call in reports |
//! | `world`, `address` | agreeing on the symmetric memory, and finding bytes in it |
//! | `heap`, `arena` | the collective calls of the symmetric heap, and its allocator |
//! | `context`, `chain` | contexts, their sessions, and what those queue for this node |
//! | `access`, `strided`, `remote` | puts, gets and atomics |
//! | `wait`, `lock`, `queue_lock` | waiting for a word, and the distributed lock |
//! | `team`, `members` | teams and their collectives |

pub mod access;
pub mod address;
mod arena;
mod call;
mod chain;
mod context;
mod env;
pub mod heap;
pub mod lock;
mod members;
mod queue_lock;
mod remote;
pub mod runtime;
pub mod strided;
mod team;
pub mod wait;
mod world;

pub use call::Call;
pub(crate) use call::require;
pub use context::{Context, ContextRef, Main};
pub use members::Members;
pub use strided::Strides;
pub use team::Team;
pub use world::{World, world};

pub use crate::transport::rma::{Atomic, Word, WordOp};
