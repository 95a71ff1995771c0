//! How an origin learns that its requests are over, and whether they failed.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use crate::datatype::Buffer;

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AmFailure {
    /// It is malformed, or names memory that cannot be accessed. Requests before it have had their effect.
    Refused,
    /// The target will never reply.
    Lost,
    /// The target had no room to keep it, and wants it sent again.
    Again,
}

impl fmt::Display for AmFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "it names memory that is not exposed, or not any more",
            Self::Lost => "its target is gone",
            Self::Again => "its target had no room for it",
        })
    }
}

/// Counts requests and their replies. Clones share the counts. The rank is woken after each reply.
#[derive(Clone, Default)]
pub struct Completion(Arc<Counts>);

#[derive(Default)]
struct Counts {
    issued: AtomicU64,
    done: AtomicU64,
    /// Set by [`AmFailure::Again`], which does not count as a reply.
    must_resend: AtomicBool,
    failure: OnceLock<AmFailure>,
    bytes: OnceLock<Box<[u8]>>,
}

impl Completion {
    /// Counts one more request. The bytes of its reply fill `results` in their order.
    pub fn expect(&self, results: Vec<ReplyRange>) -> PendingReply {
        self.0.issued.fetch_add(1, Relaxed);
        PendingReply { completion: self.clone(), results, outcome: Err(AmFailure::Lost) }
    }

    /// The number of requests so far.
    pub fn issued(&self) -> u64 {
        self.0.issued.load(Relaxed)
    }

    /// Whether so many have ended, with their results in place. One peer replies in order.
    pub fn has_ended(&self, requests: u64) -> bool {
        self.0.done.load(Acquire) >= requests
    }

    /// Whether all have ended.
    pub fn is_done(&self) -> bool {
        self.has_ended(self.issued())
    }

    /// The first failure so far.
    pub fn outcome(&self) -> Result<(), AmFailure> {
        self.0.failure.get().map_or(Ok(()), |&failure| Err(failure))
    }

    /// The reply to the first request that had no results to fill.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes.get().map_or(&[], |bytes| bytes)
    }

    /// Whether the last request has to be sent again.
    pub(super) fn must_resend(&self) -> bool {
        self.0.must_resend.load(Acquire)
    }

    /// [`Self::expect`] for that request, which has been counted already.
    pub(super) fn expect_again(&self, results: Vec<ReplyRange>) -> PendingReply {
        self.0.must_resend.store(false, Relaxed);
        PendingReply { completion: self.clone(), results, outcome: Err(AmFailure::Lost) }
    }
}

/// The packed bytes of a buffer that a part of a reply fills.
#[derive(Clone)]
pub struct ReplyRange {
    buffer: Buffer<'static>,
    at: usize,
    len: usize,
}

impl ReplyRange {
    #[inline(always)]
    pub fn new(buffer: &Buffer<'static>, at: usize, len: usize) -> Self {
        assert!(at <= buffer.len() && len <= buffer.len() - at);
        Self { buffer: buffer.clone(), at, len }
    }

    /// Fills as many of `results` as `reply` has bytes for, and gives their number.
    #[inline]
    pub fn scatter(results: &[Self], mut reply: &[u8]) -> usize {
        let fill = |result: &Self| {
            let bytes = reply.split_off(..result.len)?;
            // SAFETY: `new` checked the range, and a buffer without a borrow is valid for as long as it is in use.
            unsafe { result.buffer.unpack(result.at, bytes.as_ptr(), result.len) };
            Some(())
        };
        results.iter().map_while(fill).count()
    }
}

/// A request whose reply has yet to come. If it is dropped without one, the request fails as lost.
pub struct PendingReply {
    completion: Completion,
    results: Vec<ReplyRange>,
    outcome: Result<(), AmFailure>,
}

impl PendingReply {
    /// The bytes that its results take.
    pub fn bytes_expected(&self) -> usize {
        self.results.iter().map(|result| result.len).sum()
    }

    pub fn complete(mut self, reply: Result<&[u8], AmFailure>) {
        self.outcome = reply.and_then(|bytes| {
            if self.results.is_empty() && !bytes.is_empty() {
                self.completion.0.bytes.get_or_init(|| bytes.into());
            }
            let is_whole = ReplyRange::scatter(&self.results, bytes) == self.results.len();
            is_whole.then_some(()).ok_or(AmFailure::Refused)
        });
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        let counts = &self.completion.0;
        match self.outcome {
            Err(AmFailure::Again) => return counts.must_resend.store(true, Release),
            Err(failure) => _ = counts.failure.set(failure),
            Ok(()) => {}
        }
        counts.done.fetch_add(1, Release);
    }
}
