//! What a context has yet to send to PEs on other nodes, and what it has yet to see done there.
//!
//! A target serves each origin's requests in order. So a fence costs nothing, and a quiet is one round trip
//! to each PE that has been written to since the last.

use bytemuck::cast_slice;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::order::{MOST_WORDS, Parcel};
use crate::base::Peer;
use crate::transport::ofi::{self, Completion, MAX_REQUEST, Pace, Service};

/// A parcel of more words might have no room for the next order, and goes.
const FULL: usize = MAX_REQUEST / size_of::<u64>() - MOST_WORDS;
/// All parcels go after so many words. That bounds the memory, and the delay for a PE that is seldom named.
const MOST_HELD: usize = 1 << 17;
/// The words that an idle parcel keeps room for.
const KEPT: usize = 32;

pub struct Outbox {
    /// There is one for each PE that has been written to since the last quiet.
    parcels: FxHashMap<u32, Pending>,
    /// The PEs that have been given orders since the last issue.
    targets: Vec<u32>,
    /// The words of those orders. Updates that were joined count too.
    held: usize,
    /// Whether the network may be holding something back for it.
    is_unflushed: bool,
    /// Counts the answers that have been asked for since the last quiet.
    answers: Option<Completion>,
    /// Those of earlier quiets, which other threads may still be in. No later answer delays them.
    closed: Vec<Completion>,
}

#[derive(Default)]
struct Pending {
    parcel: Parcel,
    is_target: bool,
}

impl Outbox {
    pub const fn new() -> Self {
        Self {
            parcels: FxHashMap::with_hasher(FxBuildHasher),
            targets: Vec::new(),
            held: 0,
            is_unflushed: false,
            answers: None,
            closed: Vec::new(),
        }
    }

    /// Lets `add` put one order into a PE's parcel.
    #[inline(always)]
    pub fn add(&mut self, pe: u32, add: impl FnOnce(&mut Parcel)) {
        let Pending { parcel, is_target } = self.parcels.entry(pe).or_default();
        if !std::mem::replace(is_target, true) {
            self.targets.push(pe);
        }
        let before = parcel.words().len();
        add(parcel);
        self.held += (parcel.words().len() - before).max(2);
        if parcel.words().len() > FULL {
            send(pe, parcel, Pace::Now, usize::MAX);
        }
        if self.held >= MOST_HELD {
            self.issue(Pace::Now);
        }
    }

    /// Whether all parcels have been sent.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Sends all parcels.
    #[inline(always)]
    pub fn issue(&mut self, pace: Pace) {
        if self.held > 0 || self.is_unflushed {
            self.send_all(pace);
        }
    }

    #[inline(never)]
    fn send_all(&mut self, pace: Pace) {
        self.held = 0;
        for pe in self.targets.drain(..) {
            let Pending { parcel, is_target } = self.parcels.get_mut(&pe).expect("a target has a parcel");
            *is_target = false;
            send(pe, parcel, pace, KEPT);
        }
        if std::mem::replace(&mut self.is_unflushed, pace == Pace::Soon) && pace == Pace::Now {
            ofi::flush();
        }
    }

    /// Makes way for a request that goes to a PE by itself, and that must come after its parcel.
    pub fn make_way(&mut self, pe: u32) {
        if let Some(Pending { parcel, .. }) = self.parcels.get_mut(&pe) {
            send(pe, parcel, Pace::Soon, usize::MAX);
        }
    }

    /// Notes that such a request has written to a PE.
    pub fn wrote_to(&mut self, pe: u32) {
        self.parcels.entry(pe).or_default();
    }

    /// Makes way for one that is made at some pace and answered by the next quiet, and gives its tally.
    pub fn expect_from(&mut self, pe: u32, pace: Pace) -> &Completion {
        self.make_way(pe);
        self.is_unflushed |= pace == Pace::Soon;
        self.answers.get_or_insert_default()
    }

    /// Whether a quiet has anything to do.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        !self.parcels.is_empty() || self.answers.is_some() || !self.closed.is_empty()
    }

    /// Begins a quiet, which is over once these are clear.
    pub fn close(&mut self) -> Vec<Completion> {
        let answers = self.answers.take().unwrap_or_default();
        for (pe, Pending { mut parcel, .. }) in self.parcels.drain() {
            send(pe, &mut parcel, Pace::Soon, 0);
            ofi::confirm(Peer(pe), &answers);
        }
        self.targets.clear();
        self.send_all(Pace::Now);
        self.closed.push(answers);
        self.closed.retain(|tally| !tally.is_done());
        self.closed.clone()
    }
}

#[inline(never)]
fn send(pe: u32, parcel: &mut Parcel, pace: Pace, room: usize) {
    if !parcel.words().is_empty() {
        ofi::send_am(Peer(pe), Service::Shmem, pace, &[], cast_slice(parcel.words()));
    }
    parcel.clear(room);
}
