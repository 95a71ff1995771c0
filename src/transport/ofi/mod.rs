//! Reaches the ranks of other nodes through libfabric.
//!
//! All that goes to one peer is *records* in numbered *frames*. A record is a packet for a lane, an active message or a
//! reply. The program's threads send and receive frames while they wait, and a helper thread does otherwise.
//!
//! Locks are taken in this order: the completions, a lane, an inbox or the links. Only `try_lock` goes against it.

mod agreement;
mod am;
mod bounce;
mod cancel;
mod channel;
mod coalesce;
mod fabric;
mod flow_control;
mod frame;
#[cfg(any(test, fuzzing, clippy))]
pub mod fuzz;
mod helper;
mod inbox;
mod link;
mod links;
mod network;
mod rx;
mod tx;

pub use cancel::{RemotePeers, credit_share};
pub use channel::{AHEAD, Credits, EAGER_LIMIT, OfiRx, OfiTx};
pub use fabric::{Fabric, RdmaRead, RemotePacket};
pub use frame::MAX_REQUEST;
pub use helper::{leave, resume};
pub use network::open;
pub use rx::progress;
pub use tx::{Pace, confirm, flush, request_am, send_am, submit};
