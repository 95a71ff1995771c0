//! Moves bytes between ranks, through shared memory or the network. It knows nothing of tags, matching or windows.
//!
//! | file | holds |
//! |---|---|
//! | `channels` | a rank's transport, and each lane's part of it |
//! | `tx` | the sending end of the way to a peer |
//! | `packet` | what travels on a lane |
//! | `handlers` | the one table of handlers for active messages |
//! | `completion` | how an origin learns that its requests are over, or have failed |
//! | `rma` | `expose`, `get`, `put`, `atomic` and `flush`, on keys |
//! | `reserve` | what a rank adds to its buffering budget |
//! | `shm`, `ofi` | the two ways: within a node, and through libfabric |

mod channels;
mod completion;
mod handlers;
pub mod ofi;
mod packet;
mod reserve;
pub mod rma;
mod shm;
mod tx;

pub use channels::{Channels, Rx, Transport};
pub use completion::{Completion, Failure};
pub use handlers::{Am, Handler, Post, ReplyTo, handler, register};
pub use ofi::channel::Credits;
pub use ofi::{Fabric, RemotePacket};
pub use packet::{HeaderWords, Kind, MAX_PAYLOAD, PacketHeader};
pub use shm::credit::credit_cost;
pub use shm::{Packet, Pool, ShmTx, Token, look_ahead};
pub use tx::Tx;
