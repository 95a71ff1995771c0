//! What the lanes need of a network. The protocol tests put one in memory in the place of libfabric's.

use std::ops::Range;

use crate::base::Peer;
use crate::base::slab::Id;
use crate::datatype::Buffer;
use crate::net::RemoteKey;
use crate::transport::{HeaderWords, Kind, PacketHeader};

/// Names a rendezvous at its receiver: by its sender, its lane and the word of its token.
pub type RendezvousId = (Peer, usize, Id);

/// A packet from another node.
#[derive(Clone, Copy)]
pub struct RemotePacket<'a> {
    pub from: Peer,
    pub kind: Kind,
    pub words: HeaderWords,
    pub payload: &'a [u8],
}

/// A read of a long message, straight from its sender's buffer.
pub struct RdmaRead {
    pub message: RendezvousId,
    pub receive: Id,
    pub key: RemoteKey,
    /// The addresses that it fills.
    pub into: Range<usize>,
}

/// Packets to one peer keep their order.
pub trait Fabric: Sync {
    /// Whether more packets may go to a peer. If not, the rank is woken when that may have changed.
    fn has_room(&self, to: Peer) -> bool;

    /// Adds a packet whose payload is a range of a buffer. It goes with the next [`Self::flush`].
    fn write(&self, to: Peer, lane: usize, header: PacketHeader, data: &Buffer<'_>, range: Range<usize>);

    /// Sends what has been written, or with `may_coalesce` perhaps only by the next wait or test.
    fn flush(&self, to: Peer, may_coalesce: bool);

    /// Hands out the packets that have been kept for a lane.
    fn take_held(&self, lane: usize, take: &mut dyn FnMut(RemotePacket<'_>));

    /// Sends `Am::Rendezvous` to a peer's helper thread, and waits for its yes or no.
    fn request(&self, to: Peer, request: &[u8]) -> bool;

    /// Lets peers read some bytes, if the provider accepts them. Gives their key, and their number here.
    ///
    /// # Safety
    /// They stay until they are withdrawn.
    unsafe fn expose(&self, start: *mut u8, len: usize) -> Option<(RemoteKey, Id)>;

    fn withdraw(&self, exposed: Id);

    /// Starts to read a message, unless the provider does not accept the buffer. It ends with a `Kind::READ_DONE` for
    /// its receive, and a `Kind::READ_BY_PEER` to the sender.
    ///
    /// # Safety
    /// Its range is the read's to write until it ends.
    unsafe fn read(&self, read: RdmaRead) -> bool;

    fn is_reading(&self, message: RendezvousId) -> bool;

    /// Waits until no read writes to a buffer.
    fn finish_reads(&self);
}
