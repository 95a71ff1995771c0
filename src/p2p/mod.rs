//! Point-to-point messages: requests, matching, and the eager and rendezvous protocols.
//!
//! A message takes this way: `request` → `send` → `endpoint` → the transport → `progress` → `receive` → `matching`.

pub mod backlog;
pub mod buffered;
mod connect;
mod direct;
mod endpoint;
mod failure;
mod helper;
pub mod inquiry;
mod lane;
mod lanes;
mod matching;
mod owned;
pub mod partitioned;
pub mod pending;
pub mod piggyback;
mod progress;
mod protocol;
#[cfg(test)]
mod protocol_tests;
mod receive;
mod request;
mod send;
mod start;
mod status;
mod transfer;
mod unexpected;
mod validate;

pub use connect::{JobRefs, RemoteGroup};
pub use lanes::{send_control, unreceived};
pub use owned::OwnedRequests;
pub use request::{
    Message, Request, expect, irecv, isend, matched_probe, poll_probe, probe, recv, send, start_receive,
    start_send,
};
pub use start::{acquire, release};
pub use status::{Mode, Status};
