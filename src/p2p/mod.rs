//! Point-to-point messages: requests, matching, and the eager and rendezvous protocols.
//!
//! A message takes this way: `request` → `send` → `endpoint` → the transport → `progress` → `receive` → `matching`.
//! Each group of files uses only those below it.
//!
//! | files | hold |
//! |---|---|
//! | `start`, `connect` | joining and leaving the job, and other jobs |
//! | `buffered`, `partitioned`, `owned`, `inquiry` | what is built on plain messages |
//! | `request`, `pending`, `piggyback`, `backlog` | the calls, and what reports and `--check` need |
//! | `lanes` | all lanes of a rank |
//! | `progress`, `failure`, `receive`, `send` | what a lane does |
//! | `lane` | a lane's state |
//! | `endpoint`, `unexpected`, `transfer`, `matching` | its parts |
//! | `protocol`, `status` | the packets, and what comes of a request |

pub mod backlog;
pub mod buffered;
mod connect;
mod endpoint;
mod failure;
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

pub use connect::{JobRefs, RemoteGroup};
pub use lanes::{post, unreceived};
pub use owned::OwnedRequests;
pub use request::{Message, Request, irecv, isend, matched_probe, probe, recv, send};
pub use start::{acquire, release};
pub use status::{Mode, Status};
