//! What one network message holds: a header, then records, each at a multiple of eight bytes.
//!
//! All nodes of a job have the same byte order and word size.

use bytemuck::{Pod, Zeroable, cast};

use super::fabric::RemotePacket;
use crate::base::Peer;
use crate::job::LANES;
use crate::transport::{Am, AmFailure, HeaderWords, Kind};

/// The longest payload of a record.
pub const MAX_RECORD: usize = 64 << 10;
/// The longest frame: such a record, with room for a few short ones before it.
pub const MAX_FRAME: usize = MAX_RECORD + 512;
/// The longest active message, and the longest reply.
pub const MAX_REQUEST: usize = 32 << 10;
/// By the byte that ends a reply.
pub const OUTCOMES: [Result<(), AmFailure>; 4] =
    [Ok(()), Err(AmFailure::Refused), Err(AmFailure::Lost), Err(AmFailure::Again)];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FrameHeader {
    /// Known only to the job. A frame without it is dropped.
    pub secret: u64,
    pub from: u32,
    pub kind: u32,
    /// How many frames of records the sender has sent to this peer before. It wraps.
    pub number: u32,
    /// How many of this peer's it has dealt with.
    pub taken: u32,
}

impl FrameHeader {
    /// The kind that has a number and records.
    pub const RECORDS: u32 = 0;
    /// It only tells `taken`.
    pub const ACK: u32 = 1;
    /// The same, and asks for an acknowledgment.
    pub const PROBE: u32 = 2;

    /// The header of a frame, and what follows it.
    pub fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (header, body) = frame.split_at_checked(size_of::<Self>())?;
        Some((bytemuck::pod_read_unaligned(header), body))
    }

    /// Says what is wrong with a frame, as far as its bytes alone tell.
    pub fn check(self, body: &[u8]) -> Result<(), &'static str> {
        let size: Result<usize, _> =
            records(body).map(|(it, payload)| it.check(payload).map(|()| it.size())).sum();
        match self.kind {
            Self::RECORDS => (size? == body.len()).then_some(()).ok_or("its last record is cut short"),
            Self::ACK | Self::PROBE if body.is_empty() => Ok(()),
            _ => Err("its kind is unknown, or has no records"),
        }
    }
}

/// What stands before a record's payload.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RecordHeader {
    pub len: u32,
    /// A packet's lane, or [`Self::REQUEST`] or [`Self::REPLY`].
    pub lane: u16,
    /// A packet's [`Kind`], or a request's [`Am`].
    pub kind: u16,
    /// A packet's header words. Otherwise the id of the reply, and the bytes that a request expects in it.
    pub words: [u64; 2],
}

impl RecordHeader {
    pub const REQUEST: u16 = u16::MAX;
    pub const REPLY: u16 = u16::MAX - 1;

    pub fn of_packet(lane: usize, kind: Kind, words: HeaderWords, len: usize) -> Self {
        Self { len: len as u32, lane: lane as u16, kind: cast(kind), words: cast(words) }
    }

    pub fn packet(self, from: Peer, payload: &[u8]) -> RemotePacket<'_> {
        RemotePacket { from, kind: cast(self.kind), words: cast(self.words), payload }
    }

    /// The bytes of the whole record.
    pub fn size(&self) -> usize {
        size_of::<Self>() + (self.len as usize).next_multiple_of(8)
    }

    fn check(self, payload: &[u8]) -> Result<(), &'static str> {
        let has_outcome = || payload.last().is_some_and(|&code| usize::from(code) < OUTCOMES.len());
        let longest = payload.len().max(self.words[1] as usize);
        match self.lane {
            Self::REQUEST if usize::from(self.kind) >= Am::COUNT => Err("a request names no handler"),
            Self::REQUEST if longest > MAX_REQUEST => Err("a request or its reply is too long"),
            Self::REQUEST => Ok(()),
            Self::REPLY => has_outcome().then_some(()).ok_or("a reply has no outcome"),
            lane if usize::from(lane) >= LANES => Err("a packet names no lane"),
            // It would hand a buffer back while the provider still writes to it.
            _ if Kind::READ_DONE == cast(self.kind) => Err("a packet is of a kind that never travels"),
            _ => Ok(()),
        }
    }
}

/// The records in some bytes. One that is cut short ends them.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = (RecordHeader, &[u8])> {
    std::iter::from_fn(move || {
        let header: RecordHeader = bytemuck::pod_read_unaligned(bytes.get(..size_of::<RecordHeader>())?);
        Some((header, &bytes.split_off(..header.size())?[size_of::<RecordHeader>()..][..header.len as usize]))
    })
}

/// Adds a record to some others.
pub fn append(records: &mut Vec<u8>, header: RecordHeader, payload: &[u8]) {
    let end = records.len() + header.size();
    records.extend_from_slice(bytemuck::bytes_of(&header));
    records.extend_from_slice(payload);
    records.resize(end, 0);
}
