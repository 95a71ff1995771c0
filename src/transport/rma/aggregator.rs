//! The batches for any number of targets on other nodes, which are sent and completed together.
//!
//! Unlike a [`Queue`](super::queue::Queue) it has no lock and is not watched by the timer: its owner sees to both.

use std::mem;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::batch::Batcher;
use super::remote::RemotePath;
use super::request::HEADER;
use super::{Atomic, FlushScope, Outcome, Transfer, Word};
use crate::base::Peer;
use crate::datatype::Buffer;
use crate::transport::completion::Completion;
use crate::transport::ofi::{self, Pace};

/// All batches go after so many bytes. That bounds the memory, and the delay for a target that is seldom named.
const MOST_HELD: usize = 1 << 20;
/// The bytes that an empty batch keeps room for.
const KEPT: usize = 256;

/// Operations towards one target on another node, which stay in their order.
pub type RemoteBatcher = Batcher<RemotePath<Peer>>;

impl RemoteBatcher {
    pub fn to(target: Peer) -> Self {
        Self::new(RemotePath::new(target, None))
    }

    /// Has its next flush confirm what another batcher has sent to the target.
    pub fn require_confirmation(&mut self) {
        self.path.is_unconfirmed = true;
    }

    /// Sends the batch, and waits for the results of all that fetches.
    fn finish(mut self) -> Outcome {
        self.send(Pace::Now);
        self.wait()
    }
}

/// Runs an atomic on a word of a target on another node, and waits for what that held.
pub fn fetch<W: Word>(target: Peer, address: usize, atomic: Atomic<W>) -> Outcome<W> {
    let (mut batcher, mut old) = (RemoteBatcher::to(target), [W::zeroed()]);
    // SAFETY: `finish` waits for the reply.
    unsafe { batcher.fetch(address, atomic, Buffer::of_mut(&mut old).detach()) };
    batcher.finish().map(|()| old[0])
}

/// Loads words of such a target, each atomically, and waits for them.
pub fn load_words<W: Word>(target: Peer, address: usize, words: &mut [W]) -> Outcome {
    let mut batcher = RemoteBatcher::to(target);
    // SAFETY: `finish` waits for the replies.
    unsafe { batcher.load_words::<W>(address, Buffer::of_mut(words).detach()) };
    batcher.finish()
}

/// Fills ranges of a buffer from addresses of such a target, and waits for them.
pub fn get(target: Peer, into: &Buffer, runs: impl Iterator<Item = (Range<usize>, usize)>) -> Outcome {
    // SAFETY: `finish` waits for the replies, and a panic ends the job.
    let (mut batcher, transfer) = (RemoteBatcher::to(target), Transfer::Get(unsafe { into.detach() }));
    runs.for_each(|(run, address)| batcher.copy(transfer, run, address));
    batcher.finish()
}

pub struct Aggregator {
    /// One for each target since the last flush, and whether it is among `unsent`.
    batchers: FxHashMap<Peer, (RemoteBatcher, bool)>,
    unsent: Vec<Peer>,
    /// The bytes of requests since they were last all sent. Updates that were joined count too.
    held: usize,
    /// Whether the network may be holding something back.
    is_coalescing: bool,
    /// Those of earlier flushes, which other threads may still wait for. No later request delays them.
    flushing: Vec<Completion>,
}

impl Aggregator {
    pub const fn new() -> Self {
        let batchers = FxHashMap::with_hasher(FxBuildHasher);
        Self { batchers, unsent: Vec::new(), held: 0, is_coalescing: false, flushing: Vec::new() }
    }

    /// Lets `work` add operations towards a target.
    #[inline(always)]
    pub fn issue(&mut self, target: Peer, work: impl FnOnce(&mut RemoteBatcher)) {
        let (batcher, is_unsent) =
            self.batchers.entry(target).or_insert_with(|| (RemoteBatcher::to(target), false));
        if !mem::replace(is_unsent, true) {
            self.unsent.push(target);
        }
        let before = batcher.batch.requests().len();
        work(batcher);
        self.held += batcher.batch.requests().len().saturating_sub(before).max(HEADER);
        if self.held >= MOST_HELD {
            self.send_all(Pace::Now);
        }
    }

    /// Whether all batches have been sent.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Sends all batches.
    #[inline(always)]
    pub fn send(&mut self, pace: Pace) {
        if self.held > 0 || self.is_coalescing {
            self.send_all(pace);
        }
    }

    #[inline(never)]
    fn send_all(&mut self, pace: Pace) {
        self.held = 0;
        for target in self.unsent.drain(..) {
            let (batcher, is_unsent) = self.batchers.get_mut(&target).expect("a target has a batcher");
            batcher.send(pace);
            batcher.batch.shrink_to(KEPT);
            *is_unsent = false;
        }
        if mem::replace(&mut self.is_coalescing, pace == Pace::Soon) && pace == Pace::Now {
            ofi::flush();
        }
    }

    /// Starts to complete all operations at their targets. That is over once all that it gives are done.
    pub fn start_flush(&mut self) -> Vec<Completion> {
        if self.batchers.is_empty() && self.flushing.is_empty() {
            return Vec::new();
        }
        for (_, (mut batcher, _)) in self.batchers.drain() {
            batcher.start_flush(FlushScope::Target);
            self.flushing.extend(batcher.path.completion);
        }
        self.unsent.clear();
        self.send_all(Pace::Now);
        let all = self.flushing.clone();
        self.flushing.retain(|completion| !completion.is_done());
        all
    }
}
