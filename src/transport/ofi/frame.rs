//! What one network message holds: a header, then records, each at a multiple of eight bytes.
//!
//! All nodes of a job have the same byte order and word size.

use bytemuck::{Pod, Zeroable};

/// The longest payload of a record.
pub const MAX_RECORD: usize = 64 << 10;
/// The longest frame: such a record, with room for a few short ones before it.
pub const MAX_FRAME: usize = MAX_RECORD + 512;

/// What a frame is for.
pub mod purpose {
    /// It has a number and records.
    pub const RECORDS: u32 = 0;
    /// It only tells `taken`.
    pub const RECEIPT: u32 = 1;
    /// The same, and asks for a receipt.
    pub const PROBE: u32 = 2;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FrameHeader {
    /// Known only to the job. A frame without it is dropped.
    pub token: u64,
    pub from: u32,
    pub purpose: u32,
    /// How many frames of records the sender has sent to this peer before. It wraps.
    pub number: u32,
    /// How many of this peer's it has dealt with.
    pub taken: u32,
}

/// What stands before a record's payload.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct RecordHeader {
    pub len: u32,
    /// A lane, or [`Self::CALL`].
    pub lane: u16,
    /// What it is, among those for the same place.
    pub kind: u16,
    /// A packet's envelope, or a request's ticket and address.
    pub words: [u64; 2],
}

impl RecordHeader {
    /// A request or an answer.
    pub const CALL: u16 = u16::MAX;

    /// The bytes of the whole record.
    pub fn size(&self) -> usize {
        size_of::<Self>() + (self.len as usize).next_multiple_of(8)
    }
}

/// The records in some bytes. A damaged one ends them.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = (RecordHeader, &[u8])> {
    std::iter::from_fn(move || {
        let head: RecordHeader = bytemuck::pod_read_unaligned(bytes.get(..size_of::<RecordHeader>())?);
        let record;
        (record, bytes) = bytes.split_at_checked(head.size())?;
        Some((head, &record[size_of::<RecordHeader>()..][..head.len as usize]))
    })
}

/// Adds a record to some others.
pub fn append(records: &mut Vec<u8>, head: RecordHeader, payload: &[u8]) {
    let end = records.len() + head.size();
    records.extend_from_slice(bytemuck::bytes_of(&head));
    records.extend_from_slice(payload);
    records.resize(end, 0);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn records_read_back_and_a_cut_loses_only_the_rest(payloads in vec(vec(any::<u8>(), 0..40), 0..8), cut: usize) {
            let head = |payload: &[u8]| RecordHeader { len: payload.len() as u32, lane: 3, kind: 4, words: [5, 6] };
            let written: Vec<_> = payloads.iter().map(|payload| (head(payload), &payload[..])).collect();
            let mut bytes = Vec::new();
            written.iter().for_each(|&(head, payload)| append(&mut bytes, head, payload));
            prop_assert_eq!(&records(&bytes).collect::<Vec<_>>(), &written);
            prop_assert!(written.starts_with(&records(&bytes[..cut % (bytes.len() + 1)]).collect::<Vec<_>>()));
        }
    }
}
