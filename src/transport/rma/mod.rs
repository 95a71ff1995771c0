//! Remote memory access: one process reads, writes and updates memory that another has exposed.
//!
//! The *target* calls [`expose`] and sends the [`Key`] to its peers. An *origin* opens it, and then puts, gets,
//! accumulates and flushes. How the bytes travel follows from where the memory is:
//!
//! | memory | an operation is |
//! |---|---|
//! | shared, on this node | loads and stores, complete on return |
//! | private, on this node | a request in a batch, which the target serves from a mailbox if it is waiting in MPI. Else the origin uses the kernel's copy, or wakes the target's helper thread |
//! | on another node | a request in a batch, which travels as an active message |
//!
//! `batch` cuts operations into the encoding of `request`; `local` and `remote` deliver them, and `execute` carries them
//! out. [`symmetric`] memory needs no key, since it lies alike in all processes. Nothing here knows of windows or PEs.

mod access;
mod accumulate;
mod aggregator;
mod batch;
mod bytes;
mod chain;
mod control;
mod execute;
mod kernel;
mod key;
mod local;
mod mailbox_state;
#[cfg(test)]
mod protocol_tests;
mod queue;
mod region_tree;
mod regions;
mod remote;
mod request;
mod server;
pub mod symmetric;
pub mod timer;
mod word;

pub use access::{ArrayShape, MappedRange, OpenKey, TargetArray};
pub use accumulate::{Accumulate, AccumulateArgs, WIDEST};
pub use aggregator::{Aggregator, RemoteBatcher, fetch, get, load_words};
pub use batch::Transfer;
pub use bytes::{RawBytes, RawWord, Strides};
pub use chain::Chain;
#[cfg(any(fuzzing, clippy))]
pub use execute::fuzz;
pub use execute::{Registration, serve};
pub use key::{Exposure, Key, Memory, expose, map};
pub use queue::RemoteQueue;
pub use regions::{Attached, RegionCache, RegionDirectory};
pub use remote::{Bracket, Client, ClientHeader, FlushScope, LONG_RUN};
pub use request::Outcome;
pub use server::{Server, wake_helper, wake_helper_within};
pub use word::{Atomic, Word, WordOp};

/// Ends the helper thread and the timer's, if they are there, once the engine has no user.
pub fn stop_threads() {
    timer::stop();
    server::stop();
}
