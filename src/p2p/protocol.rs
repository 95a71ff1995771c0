//! The packets of the two protocols, and those of inquiries.
//!
//! **Eager:** a short message with credit is one packet.
//!
//! **Rendezvous:** any other is an RTS, followed at once by as much data as may go *ahead* of the receive: up to 64 KiB,
//! given credit. If that is not all, or if the sender must know of the match, the receiver answers with a CTS, and the
//! rest follows. From another node it may read the data instead.
//!
//! Within a node, a longer message also has a descriptor, through which either rank copies straight between the two buffers.
//! Nothing goes ahead of one that is likely to be pushed so.
//!
//! An RTS that waits for a CTS has a [`Token`]. The receiver takes that to match it, and the sender to cancel it.

use bytemuck::{Pod, Zeroable};

use super::status::Status;
use crate::base::Rank;
use crate::base::slab::{Id, NONE};
use crate::datatype::Buffer;
use crate::runtime::{Context, Envelope};
use crate::transport::direct::DescriptorId;
use crate::transport::{HeaderWords, Token};

impl From<Envelope> for HeaderWords {
    #[inline(always)]
    fn from(Envelope { context, source, tag }: Envelope) -> Self {
        Self(bytemuck::cast(context), source.0, tag as u32)
    }
}

impl From<HeaderWords> for Envelope {
    #[inline(always)]
    fn from(HeaderWords(context, source, tag): HeaderWords) -> Self {
        Self { context: bytemuck::cast(context), source: Rank(source), tag: tag as i32 }
    }
}

/// The payload of a `Kind::RTS` packet, before any [`Piggyback`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rts {
    pub len: usize,
    /// The bytes that follow unasked.
    pub ahead: usize,
    /// Its word also names the send, while that waits for a CTS.
    pub token: Token,
    pub payment: Payment,
    pub descriptor: DescriptorId,
}

impl Rts {
    /// What stands for one where a message came with all its data.
    #[inline(always)]
    pub fn eager(len: usize) -> Self {
        Self { len, ahead: len, token: Token::NONE, payment: Payment::CREDIT, descriptor: DescriptorId::NONE }
    }

    #[inline(always)]
    pub fn awaits_cts(&self) -> bool {
        self.token.word != NONE
    }
}

/// How the bytes sent before the CTS are paid for.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Payment(u32);

impl Payment {
    /// None are sent.
    pub const NONE: Self = Self(0);
    pub const CREDIT: Self = Self(1);
    /// None are sent, and with credit the send would have been complete.
    pub const LACKING: Self = Self(2);
    /// The receiver has asked for all of such a message, and pays from its reserve.
    pub const RESERVE: Self = Self(3);
    /// [`Self::LACKING`], and the sender has had all credit that it has asked for, so more is of use.
    pub const ASKING: Self = Self(4);

    pub fn is_lacking(self) -> bool {
        matches!(self, Self::LACKING | Self::ASKING)
    }
}

/// A CTS names an unexpected message by this plus its number. No receive has so high a number.
pub const PULLED: Id = 1 << 31;

/// The payload of a `Kind::CTS` packet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cts {
    /// The word of the token.
    pub send: Id,
    /// What the data is to be addressed to.
    pub receive: Id,
}

/// Bytes that travel in an RTS. It is boxed where it is kept, since every request has room for one.
pub struct Piggyback(pub Vec<u8>);

/// What the handler of `Am::Piggyback` gets before those bytes: the message, and the receive that has matched it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PiggybackMatch {
    envelope: HeaderWords,
    sent: usize,
    room: usize,
    /// The [`Buffer::identity`] of the receive.
    pub buffer: [usize; 3],
}

impl PiggybackMatch {
    pub(super) fn payload(envelope: Envelope, sent: usize, into: &Buffer<'_>, piggyback: &[u8]) -> Vec<u8> {
        let matched = Self { envelope: envelope.into(), sent, room: into.len(), buffer: into.identity() };
        [bytemuck::bytes_of(&matched), piggyback].concat()
    }

    /// Reads the handler's payload, and gives the piggyback too.
    pub fn split(payload: &[u8]) -> (Self, &[u8]) {
        let (matched, piggyback) = payload.split_at(size_of::<Self>());
        (bytemuck::pod_read_unaligned(matched), piggyback)
    }

    /// The status that the receive will have.
    pub fn status(&self) -> Status {
        Status::of(self.envelope.into(), self.sent, self.room)
    }
}

/// A collective. It is the payload of `Am::Left`.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct CollectiveId {
    pub context: Context,
    pub number: u64,
}

impl CollectiveId {
    /// Whether a rank that has left this one has left `other` too.
    pub(super) fn covers(self, other: Self) -> bool {
        self.context == other.context && self.number >= other.number
    }
}

/// The step of an operation in which a rank waits. It is the payload of `Am::Inquiry`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub operation: CollectiveId,
    /// Tells the steps of an operation apart.
    pub tag: i32,
    /// A digest of the sizes on which all ranks in this step must agree. Zero if there are none.
    pub sizes: u32,
}

impl Step {
    pub(super) fn contradicts(self, other: Self) -> bool {
        let is_same = self.operation == other.operation && self.tag == other.tag;
        is_same && self.sizes != other.sizes && self.sizes != 0 && other.sizes != 0
    }
}
