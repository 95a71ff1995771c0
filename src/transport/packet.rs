//! The unit that travels on a lane: a kind, some words and a payload. The transport reads only the kind.

use bytemuck::{Pod, Zeroable};

use super::handlers::Am;
use crate::base::Peer;
use crate::base::slab::Id;
use crate::runtime::Engine;
use crate::shm::{Shared, Slot};

/// The longest payload that every route carries.
pub const MAX_PAYLOAD: usize = 8 << 10;

/// What a packet is, and on shared memory where its payload lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u16);

impl Kind {
    /// A message with all its data.
    pub const EAGER: Self = Self(0);
    /// Request to send: a message whose data follows.
    pub const RTS: Self = Self(1);
    /// The same from another node, after the key with which its data can be read.
    pub const RTS_WITH_KEY: Self = Self(2);
    /// Clear to send: the rest of the data may come.
    pub const CTS: Self = Self(3);
    pub const DATA: Self = Self(4);
    /// The sender has taken the token of an RTS, so nothing will match that.
    pub const CANCEL: Self = Self(5);
    /// To a sender on another node: its data has been read.
    pub const READ_BY_PEER: Self = Self(6);
    /// The same, from the network to the lane of the receive.
    pub const READ_DONE: Self = Self(7);
    /// Credit for a sender on another node.
    pub const CREDIT: Self = Self(8);
    /// The channel goes on in another ring.
    pub const MOVED: Self = Self(9);
    const FIRST_AM: u16 = 16;

    /// Added to a kind, these say that the payload lies in a chunk of the sender's pool, or in a traded one.
    pub(super) const POOLED: u16 = 1 << 8;
    pub(super) const TRADED: u16 = 1 << 9;

    pub(super) fn with(self, flag: u16) -> Self {
        Self(self.0 | flag)
    }

    /// The kind itself, and what was added to it.
    pub(super) fn split(self) -> (Self, u16) {
        (Self(self.0 % Self::POOLED), self.0 & (Self::POOLED | Self::TRADED))
    }

    /// Whether it is an active message, wherever its payload lies.
    pub fn is_am(self) -> bool {
        self.split().0.am().is_some()
    }

    /// The number of its handler, if it is an active message.
    pub fn am(self) -> Option<usize> {
        self.0.checked_sub(Self::FIRST_AM).map(usize::from)
    }
}

impl From<Am> for Kind {
    fn from(am: Am) -> Self {
        Self(Self::FIRST_AM + am as u16)
    }
}

/// Sixteen bytes that travel with every packet.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct HeaderWords(pub u64, pub u32, pub u32);

impl HeaderWords {
    /// One that holds only the number of a request.
    #[inline(always)]
    pub fn of(request: Id) -> Self {
        Self(0, 0, request)
    }

    /// The same for data on a ring, with its position in its message.
    #[inline(always)]
    pub fn of_data(request: Id, position: usize) -> Self {
        Self(position as u64, 0, request)
    }

    #[inline(always)]
    pub fn position(self) -> usize {
        self.0 as usize
    }

    #[inline(always)]
    pub fn request(self) -> Id {
        self.2
    }
}

/// What a ring carries beside a packet's payload.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
pub struct PacketHeader {
    pub kind: Kind,
    pub words: HeaderWords,
}

const _: () = assert!(size_of::<Slot<PacketHeader>>() == 64 && MAX_PAYLOAD <= u16::MAX as usize);

// SAFETY: integers only, in the slot's `UnsafeCell`.
unsafe impl Shared for Slot<PacketHeader> {}

/// Ends the job for a frame or a packet from the network that no correct peer sends.
#[cold]
pub fn abort_for_malformed(engine: &Engine, Peer(from): Peer, fault: &str) -> ! {
    let message = format!("a network message from rank {from} is malformed: {fault}; check the network");
    engine.job().abort(1, &message)
}
