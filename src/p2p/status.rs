//! When a request is complete, and what came of it.

use crate::base::error::ensure;
use crate::base::{Rank, Result};
use crate::runtime::{Context, Envelope};

/// When a send is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// When its buffer may be reused.
    Standard,
    /// When a receive has matched it, too.
    Synchronous,
}

/// What came of a request. That of a send holds only `context` and `cancelled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub context: Context,
    pub source: Rank,
    pub tag: i32,
    /// The bytes that were received.
    pub bytes: usize,
    /// The bytes that were sent: more than `bytes` if they did not fit.
    pub sent: usize,
    pub cancelled: bool,
}

impl Status {
    /// That of a message of `sent` bytes, received into `room` bytes.
    #[inline(always)]
    pub(super) fn of(Envelope { context, source, tag }: Envelope, sent: usize, room: usize) -> Self {
        Self { context, source, tag, bytes: sent.min(room), sent, cancelled: false }
    }

    /// That of a request that received nothing.
    #[inline(always)]
    pub(super) fn empty(context: Context, cancelled: bool) -> Self {
        Self { context, source: Rank(0), tag: 0, bytes: 0, sent: 0, cancelled }
    }

    /// Fails if the message did not fit.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        let Self { source, tag, bytes, sent, .. } = *self;
        ensure!(
            sent == bytes,
            Truncate,
            "the message from rank {source} with tag {tag} has {sent} bytes, but the buffer holds only {bytes}"
        );
        Ok(())
    }
}
