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
//! Nothing here knows of windows, epochs or PEs.
//!
//! | files | job |
//! |---|---|
//! | `key`, `regions` | exposing memory: at once, or region by region |
//! | `access` | the operations on an open key |
//! | `accumulate`, `word` | what the two kinds of atomic do: on any elements under a spin lock, and the processor's |
//! | `request`, `batch` | the encoding of requests, and cutting operations into batches of them |
//! | `local`, `kernel`; `remote` | delivering a batch on this node; to another |
//! | `queue`; `aggregator` | the batch for one target, shared by threads; those for many, under their owner's lock |
//! | `timer` | sending the batches that the program does not flush |
//! | `control`, `mailbox_state` | what a target shares with its node: spin locks and mailboxes |
//! | `execute`, `server` | checking and carrying out requests; the threads that do so |

mod access;
mod accumulate;
mod aggregator;
mod batch;
mod control;
mod execute;
mod kernel;
mod key;
mod local;
mod mailbox_state;
#[cfg(test)]
mod protocol_tests;
mod queue;
mod regions;
mod remote;
mod request;
mod server;
pub mod timer;
mod word;

pub use access::{ArrayShape, MappedRange, OpenKey, TargetArray};
pub use accumulate::{Accumulate, WIDEST};
pub use aggregator::{Aggregator, RemoteBatcher, fetch, load_words};
pub use batch::Transfer;
#[cfg(any(fuzzing, clippy))]
pub use execute::fuzz;
pub use execute::{Registration, serve};
pub use key::{Exposure, Key, Memory, expose};
pub use queue::RemoteQueue;
pub use regions::{RegionCache, RegionDirectory};
pub use remote::{Bracket, Client, LONG_RUN, Prefix, Scope};
pub use server::{Server, wake_helper, wake_helper_within};
pub use word::{Atomic, Word, WordOp, copy_bytes, copy_words, put_bytes};

/// Ends the helper thread and the timer's, if they are there, once the library has no user.
pub fn stop_threads() {
    timer::stop();
    server::stop();
}
