//! What a member says about the collective that it is in, so that a mismatch shows with the first data.

use std::cell::Cell;
use std::fmt;

use crate::base::error::error;
use crate::base::{Error, Rank};
use crate::job::tuning::Collective;
use crate::runtime::{Context, Event, run_hooks};

/// A post that has arrived. Its data stays until its reader leaves the round.
pub struct Post {
    pub header: CallHeader,
    pub data: *mut u8,
    /// It is less than was asked for only if the calls differ.
    pub len: usize,
}

impl Post {
    #[inline(always)]
    pub fn empty(header: CallHeader) -> Self {
        Self { header, data: std::ptr::dangling_mut(), len: 0 }
    }
}

/// The parts of a collective call that all members must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallHeader {
    bytes: u64,
    /// From the lowest bit: the root (32 bits), the collective (8), a digest of the hierarchy and the earlier calls (16).
    rest: u64,
}

impl CallHeader {
    /// Stands for the call of a member that met an error and left early.
    pub const ABANDONED: Self = Self { bytes: 0, rest: 0xff << 32 };

    /// Stands for a call that did not say what it is.
    pub const UNKNOWN: Self = Self { bytes: 0, rest: 0xfe << 32 };

    /// `hierarchy` is the fingerprint of the hierarchy that the call runs on, mixed with that of the calls so far.
    #[inline(always)]
    pub fn new(collective: Collective, root: Rank, bytes: usize, hierarchy: u64) -> Self {
        let rest = u64::from(root.0) | (collective as u64) << 32 | u64::from(hierarchy as u16) << 40;
        Self { bytes: bytes as u64, rest }
    }

    /// The call as two words, which have room for one `spare` byte.
    #[inline(always)]
    pub fn words(self, spare: u8) -> [u64; 2] {
        [self.bytes, self.rest | u64::from(spare) << 56]
    }

    /// The inverse of [`Self::words`].
    #[inline(always)]
    pub fn from_words([bytes, rest]: [u64; 2]) -> (Self, u8) {
        (Self { bytes, rest: rest << 8 >> 8 }, (rest >> 56) as u8)
    }

    /// The error for meeting another call on `rank`.
    #[cold]
    pub fn mismatch(self, theirs: Self, rank: Rank) -> Error {
        let without_hierarchy = |call: Self| call.rest << 24;
        if theirs == Self::ABANDONED {
            error!(NotSame, "rank {rank} left this collective ({self}) after an error")
        } else if theirs.rest == self.rest && theirs.bytes > self.bytes {
            error!(Truncate, "this rank is in {self}, but rank {rank} is in {theirs}")
        } else if without_hierarchy(theirs) != without_hierarchy(self) || theirs.bytes != self.bytes {
            error!(NotSame, "this rank is in {self}, but rank {rank} is in {theirs}")
        } else {
            error!(
                NotSame,
                "rank {rank} is in {self} too, but with other counts, another operation, datatype or hierarchy, or after other calls"
            )
        }
    }
}

impl fmt::Display for CallHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Collective::{Barrier, Bcast, Gather, Reduce, Scatter};
        let (bytes, root) = (self.bytes, self.rest as u32);
        match Collective::ALL.get(usize::from((self.rest >> 32) as u8)) {
            None => f.write_str("another collective"),
            Some(Barrier) => f.write_str("barrier"),
            Some(rooted @ (Bcast | Reduce | Gather | Scatter)) => {
                write!(f, "{rooted} of {bytes} bytes with root {root}")
            }
            Some(other) => write!(f, "{other} of {bytes} bytes"),
        }
    }
}

thread_local! {
    static EXPLANATION: Cell<Option<Error>> = const { Cell::new(None) };
}

/// The error of a collective that has found another member in a different call. Diagnosis, which reads the members'
/// call logs, may put a fuller one in its place.
#[cold]
pub fn explained(context: Context, error: Error) -> Error {
    run_hooks(Event::Mismatch(context));
    EXPLANATION.take().unwrap_or(error)
}

/// Answers the [`Event::Mismatch`] that this thread is handling.
pub fn explain_mismatch(error: Error) {
    EXPLANATION.set(Some(error));
}
