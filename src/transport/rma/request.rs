//! The encoding of RMA requests.
//!
//! A request is a header and then its operands, padded to eight bytes. It holds no pointer of its origin's, so it means
//! the same however it is carried. The replies to a batch of requests lie side by side, with no header and no padding.
//!
//! ```text
//! header     0  1 verb  3 operands  5 fetches   8 code   32 len   64 address                     128
//! or         1  1 code[0]  4 is atomic  5 len - 1   8 address                 64
//! ```
//!
//! The second form is for a write of one word at most, which so takes 16 bytes in all.

use crate::transport::AmFailure;

/// Whether requests were carried out.
pub type Outcome<T = ()> = Result<T, AmFailure>;

pub const WORD: usize = size_of::<u64>();
/// The bytes of the longer header.
pub const HEADER: usize = 2 * WORD;

const SHORT: u64 = 1;

/// What a request does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// A put if it has operands, and a get if it fetches.
    Copy,
    /// An [`Accumulate`](super::Accumulate), on one of the pieces that it cuts.
    Accumulate,
    /// The processor's atomics, on each word in turn.
    Atomic,
}

/// Names the operation of an accumulate or an atomic, and its elements.
pub type Code = [u8; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub verb: Verb,
    pub code: Code,
    /// How many times `len` bytes follow.
    pub operands: u8,
    /// Whether the reply has the `len` bytes that were there.
    pub fetches: bool,
    /// In the target's process.
    pub address: usize,
    /// In packed bytes.
    pub len: usize,
}

impl RequestHeader {
    /// That of a get if it `fetches`, and else that of a put.
    #[inline(always)]
    pub fn copy(fetches: bool, address: usize, len: usize) -> Self {
        Self { verb: Verb::Copy, code: [0; 3], operands: u8::from(!fetches), fetches, address, len }
    }

    #[inline(always)]
    pub fn operand_bytes(self) -> usize {
        self.len * usize::from(self.operands)
    }

    #[inline(always)]
    pub fn reply_bytes(self) -> usize {
        if self.fetches { self.len } else { 0 }
    }

    #[inline(always)]
    pub fn encode(self) -> [u64; 2] {
        let [op, first, second] = self.code;
        let flags = (self.verb as u8) << 1 | self.operands << 3 | u8::from(self.fetches) << 5;
        let low = u32::from_le_bytes([flags, op, first, second]);
        [u64::from(low) | (self.len as u64) << 32, self.address as u64]
    }

    /// The short form, if it has one.
    #[inline(always)]
    pub fn encode_short(self) -> Option<u64> {
        let is_atomic = self.verb == Verb::Atomic && self.len == usize::from(self.code[1]);
        let is_write = self.operands == 1 && !self.fetches && (is_atomic || self.verb == Verb::Copy);
        (is_write && (1..=WORD).contains(&self.len) && self.address >> 56 == 0).then(|| {
            let fields = self.address << 8 | (self.len - 1) << 5 | usize::from(is_atomic) << 4;
            fields as u64 | u64::from(self.code[0]) << 1 | SHORT
        })
    }
}

/// The address in a header, if the bytes start with a short one.
#[inline(always)]
pub fn short_address(requests: &[u8]) -> Option<usize> {
    let word = u64::from_ne_bytes(*requests.first_chunk()?);
    (word & SHORT != 0).then_some(word as usize >> 8)
}

/// Decodes requests, and gives each with its operands. It stops before one that is malformed, and keeps the rest.
#[derive(Clone)]
pub struct Requests<'a>(pub &'a [u8]);

impl<'a> Iterator for Requests<'a> {
    type Item = (RequestHeader, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.0;
        let mut word = || Some(u64::from_ne_bytes(*rest.split_off(..WORD)?.first_chunk()?));
        let first = word()?;
        let [flags, code @ ..] = (first as u32).to_le_bytes();
        let header = if first & SHORT != 0 {
            let put = RequestHeader::copy(false, first as usize >> 8, usize::from(flags >> 5) + 1);
            let atomic =
                RequestHeader { verb: Verb::Atomic, code: [flags >> 1 & 7, put.len as u8, 0], ..put };
            if flags & 1 << 4 != 0 { atomic } else { put }
        } else {
            let verb = *[Verb::Copy, Verb::Accumulate, Verb::Atomic].get(usize::from(flags >> 1 & 3))?;
            let (operands, fetches, len) = (flags >> 3 & 3, flags & 1 << 5 != 0, first as usize >> 32);
            RequestHeader { verb, code, operands, fetches, len, address: word()? as usize }
        };
        let operands = rest.get(..header.operand_bytes())?;
        // The last needs no padding.
        self.0 = rest.get(operands.len().next_multiple_of(WORD)..).unwrap_or_default();
        Some((header, operands))
    }
}
