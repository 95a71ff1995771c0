//! The network: one reliable endpoint of libfabric, which is loaded when the first is opened.
//!
//! Nothing here knows of ranks. An [`OfiEndpoint`] is not thread-safe, promises no order between operations,
//! and makes progress only while it is called.

mod contexts;
mod endpoint;
mod environment;
mod library;
mod memory;
mod objects;
mod offers;
mod provider;
mod route;
mod sys;
#[cfg(test)]
mod tests;

pub use endpoint::{CompletionEvent, FabricAddress, OfiEndpoint, OfiOperation};
pub use environment::active_rdma_device;
pub use memory::{MemoryRegion, RemoteKey};
pub use offers::{Offers, Reach};
