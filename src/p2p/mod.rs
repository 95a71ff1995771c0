//! Moves packets between ranks, matches messages to receives, and waits.
//!
//! A message takes this way: `request` (the calls) → `send` → `outlet` → a ring in shared memory →
//! `inlet` → `receive` → `matching`. All of that state belongs to a `lane`. Between nodes, `far` takes the ring's place.

mod budget;
pub mod buffered;
mod channel;
mod credit;
mod deferred;
mod engine;
mod envelope;
pub mod far;
mod hearing;
mod inlet;
pub mod inquiry;
pub mod inspection;
mod lane;
mod live;
mod matching;
mod meeting;
pub mod meter;
mod outlet;
mod outside;
mod packet;
pub mod partitioned;
mod peers;
pub mod pending;
mod pool;
mod receive;
mod request;
mod reserve;
mod route;
mod send;
mod slab;
mod task;
mod till;
mod token;
mod trim;
mod twin;
mod wait;
mod watch;

pub use deferred::{Deferral, issue_deferred, may_be_deferred};
pub use engine::{Engine, acquire, engine, joined, release};
pub use envelope::{Context, Envelope, Pattern, Status, scramble};
pub use hearing::{Awaited, Manner, Testimony, awaiting, narrate_with};
pub use live::Live;
pub use meeting::{Hold, Met};
pub use outside::outside;
pub use peers::Name;
pub use receive::unreceived;
pub use request::{Message, Request, claim, irecv, isend, probe, recv, send};
pub use send::Mode;
pub use task::{Errand, Task, set_errand};
pub use wait::{
    block_on, block_on_stores, poll, poll_amid_work, poll_for, progress, until, wait, wait_for,
    wait_for_memory, wait_for_store, when,
};
