//! The network: one reliable endpoint of libfabric, which is loaded when the first is opened.
//!
//! Nothing here knows of ranks. An [`OfiEndpoint`] is not thread-safe, promises no order between operations,
//! and makes progress only while it is called.
//!
//! `library` loads libfabric, whose binary interface `sys` declares. `provider` chooses one under the variables of
//! `environment`, and `objects` opens it. `endpoint` has the operations, with their `contexts` and their `memory`.

mod contexts;
mod endpoint;
mod environment;
mod library;
mod memory;
mod objects;
mod provider;
mod sys;
#[cfg(test)]
mod tests;

pub use contexts::CompletionEvent;
pub use endpoint::{FabricAddress, OfiEndpoint};
pub use memory::{MemoryRegion, RemoteKey};
