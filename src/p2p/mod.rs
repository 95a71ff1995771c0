//! Moves packets between ranks, matches messages to receives, and waits.
//!
//! A message takes this way: `request` (the calls) → `send` → `outlet` → a ring in shared memory →
//! `inlet` → `receive` → `matching`. All of that state belongs to a `lane`. Between nodes, `far` takes the ring's place.

pub mod buffered;
mod connect;
pub mod inquiry;
pub mod lane;
mod matching;
mod owned;
pub mod partitioned;
pub mod pending;
pub mod piggyback;
pub mod receive;
mod request;
pub mod send;
mod trim;

pub use connect::{JobRefs, RemoteGroup};
pub use owned::OwnedRequests;
pub use receive::unreceived;
pub use request::{Message, Request, irecv, isend, matched_probe, probe, recv, send};
pub use send::Mode;
