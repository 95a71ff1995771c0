//! Moves bytes between ranks, through shared memory or the network. It knows nothing of tags, matching or windows.

mod channels;
mod completion;
pub mod direct;
mod handlers;
pub mod ofi;
mod packet;
mod reserve;
pub mod rma;
mod shm;
mod tx;

pub use channels::{Channels, Rx, Transport};
pub use completion::{AmFailure, Completion};
pub use handlers::{Am, Handler, ReplyTo, SendAm, handler, register};
pub use ofi::{Credits, Fabric, OfiTx, RdmaRead, RemotePacket};
pub use packet::{HeaderWords, Kind, MAX_PAYLOAD, PacketHeader, abort_for_malformed};
pub use shm::credit::credit_cost;
pub use shm::{Packet, Pool, ShmTx, Token, look_ahead};
pub use tx::{AHEAD, Tx};
