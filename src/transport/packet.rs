//! The unit that travels between ranks: a kind, an envelope and a payload.

use bytemuck::{Pod, Zeroable};

use crate::base::{Peer, Rank};
use crate::p2p::lane::Lane;
use crate::runtime::{Context, Envelope};
pub use crate::shm::INLINE;
use crate::shm::{Shared, Slot};

/// The longest payload.
pub const MAX_PAYLOAD: usize = 8 << 10;

/// What a packet is. Those from [`Kind::FIRST_HANDLED`] on go to a registered [`Handler`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u16);

impl Kind {
    /// A message with all its data.
    pub const EAGER: Self = Self(0);
    /// A message whose data follows.
    pub const RTS: Self = Self(1);
    /// Data that follows an offer.
    pub const DATA: Self = Self(2);
    /// The same, lying in the sender's pool.
    pub const CHUNK: Self = Self(3);
    /// The channel goes on in another ring.
    pub const MOVED: Self = Self(4);
    /// An offer from another node, after the key with which its data can be read.
    pub const RTS_WITH_KEY: Self = Self(5);
    /// To its sender: that data has been read.
    pub const READ_BY_PEER: Self = Self(6);
    /// The same, from the network to the lane of its receive.
    pub const READ_DONE: Self = Self(7);
    /// Credit for a sender on another node.
    pub const CREDIT: Self = Self(8);
    /// [`Self::CHUNK`], with a chunk that is now the receiver's.
    pub const TRADED: Self = Self(9);
    /// [`Self::EAGER`], with its data in such a chunk.
    pub const EAGER_TRADED: Self = Self(10);
    /// The same, with its data in the sender's pool.
    pub const EAGER_CHUNK: Self = Self(11);

    const FIRST_HANDLED: u16 = 16;
    /// An offer was matched: the rest of its data may come.
    pub const CTS: Self = Self::handled(0);
    /// The sender has taken an offer's token, so nothing will match it.
    pub const CANCEL: Self = Self::handled(1);
    /// From one inspector to another.
    pub const NOTE: Self = Self::handled(3);
    /// Has the receiver left a collective?
    pub const INQUIRY: Self = Self::handled(4);
    /// It has.
    pub const LEFT: Self = Self::handled(5);

    /// The number of kinds that can have a handler.
    pub const HANDLERS: usize = 32;

    /// The kind that the handler with this number serves.
    pub const fn handled(number: u16) -> Self {
        assert!((number as usize) < Self::HANDLERS);
        Self(Self::FIRST_HANDLED + number)
    }

    /// The number of its handler.
    pub fn handler(self) -> usize {
        usize::from(self.0 - Self::FIRST_HANDLED)
    }
}

/// Serves one kind of packet, given its sender and payload. It runs under the lane's lock, so it
/// must not wait; it answers with [`Lane::post`].
pub type Handler = fn(&mut Lane, Peer, &[u8]);

/// What a ring carries beside a packet's payload.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
pub struct PacketHeader {
    pub kind: Kind,
    pub envelope: Envelope,
}

const _: () = assert!(size_of::<Slot<PacketHeader>>() == 64 && MAX_PAYLOAD <= u16::MAX as usize);

// SAFETY: integers only, in the slot's `UnsafeCell`.
unsafe impl Shared for Slot<PacketHeader> {}

/// The envelope of a packet that is no message. Its tag is free for the packet's own use.
pub fn unaddressed(tag: u32) -> Envelope {
    Envelope { context: Context::WORLD, source: Rank(0), tag: tag as i32 }
}

/// A packet that has arrived. It is valid until its inlet advances.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub kind: Kind,
    pub envelope: Envelope,
    pub payload: *const u8,
    pub len: usize,
}

impl Arrival {
    /// The payload of a packet that carries a `T`.
    ///
    /// # Safety
    /// The packet's inlet has not advanced.
    #[inline(always)]
    pub unsafe fn read<T: Pod>(&self) -> T {
        assert!(self.len == size_of::<T>());
        // SAFETY: the payload is still there, and any bytes are a `T`.
        unsafe { self.payload.cast::<T>().read_unaligned() }
    }
}
