//! The reserve: what a rank adds to its buffering budget when nothing else lets the job go on.
//!
//! With it the rank grants offers that lacked credit before a receive has matched them, and keeps their data. It starts
//! empty, so a flood waits at its origin for as long as its receiver can go on by itself.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Parcel, Store};
use crate::job::LANES;
use crate::p2p::credit::OVERHEAD;
use crate::p2p::engine;
use crate::p2p::lane::Lane;
use crate::p2p::packet::Kind;
use crate::p2p::send::{Grant, Offer, Payment};
use crate::p2p::slab::Id;

/// A grant names a parcel by this plus its number. No receive has so high a number.
pub(super) const PARCELS: Id = 1 << 31;
/// The reserves of a node's ranks take at most this part of its memory.
const SHARE: u64 = 4;
/// Each step multiplies a rank's whole budget by this.
const GROWTH: u64 = 4;

static SIZE: AtomicU64 = AtomicU64::new(0);
static USED: AtomicU64 = AtomicU64::new(0);

/// Frees what a message of `bytes` took.
pub(super) fn refund(bytes: usize) {
    USED.fetch_sub(OVERHEAD + bytes as u64, Relaxed);
}

fn pay(bytes: usize) -> bool {
    let sum = |used| Some(used + OVERHEAD + bytes as u64).filter(|&sum| sum <= SIZE.load(Relaxed));
    USED.fetch_update(Relaxed, Relaxed, sum).is_ok()
}

/// The bytes of this node's memory.
fn memory() -> u64 {
    // SAFETY: `sysconf` only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * crate::shm::page_size() as u64 }
}

/// By how much this rank's reserve may grow next, when those of its node have `taken` so much. A budget that the user
/// has set does not grow.
fn step(taken: u64) -> Option<u64> {
    let budget = engine().job().settings.current().buffer_budget;
    let budget = budget.grows.then_some(budget.bytes as u64)?;
    let left = (memory() / SHARE).saturating_sub(taken);
    // It leaves half to the others that grow at the same time.
    let step = ((GROWTH - 1) * (budget + SIZE.load(Relaxed))).min(left / 2).max(left.min(budget / 16));
    (step > 0).then_some(step)
}

/// Whether [`grow`] would let a sender go on.
pub fn would_help() -> bool {
    let shortest = (0..LANES).filter_map(|lane| {
        let lane = engine().lane(lane);
        lane.lacking().map(|id| lane.parcels[id].offer.len as u64).min()
    });
    shortest.min().is_some_and(|len| {
        let step = step(engine().job().memory.reserves().load(Relaxed));
        USED.load(Relaxed) + OVERHEAD + len <= SIZE.load(Relaxed) + step.unwrap_or(0)
    })
}

/// Asks for the messages that lacked credit, and for that makes the reserve larger if it must and may. Says whether it is
/// the first on its node to do so.
pub fn grow() -> bool {
    let pull = || (0..LANES).map(|lane| engine().lane(lane).pull_all()).sum::<usize>();
    if pull() > 0 || !would_help() {
        return false;
    }
    let mut added = 0;
    let more = |taken| step(taken).inspect(|&step| added = step).map(|step| taken + step);
    let before = engine().job().memory.reserves().fetch_update(Relaxed, Relaxed, more);
    if before.is_ok() {
        SIZE.fetch_add(added, Relaxed);
        pull();
    }
    before == Ok(0)
}

impl Lane {
    /// The unmatched offers whose senders wait only for lack of credit.
    fn lacking(&self) -> impl Iterator<Item = Id> {
        self.unexpected.iter().filter(|&id| self.parcels[id].offer.payment == Payment::LACKING)
    }

    /// Pulls as many of those as it can, and counts them.
    fn pull_all(&mut self) -> usize {
        self.lacking().collect::<Vec<_>>().into_iter().filter(|&id| self.pull(id)).count()
    }

    /// Asks for the data of one of those, if the reserve pays for it.
    pub(super) fn pull(&mut self, id: Id) -> bool {
        let Parcel { envelope, origin, offer: Offer { len, token, .. }, .. } = self.parcels[id];
        if !pay(len) {
            return false;
        }
        if !self.secure(id) {
            refund(len);
            self.parcels[id].offer.payment = Payment::NONE;
            return false;
        }
        let (parcel, offer) =
            (&mut self.parcels[id], Offer { payment: Payment::RESERVE, ..Offer::whole(len) });
        *parcel = Parcel { label: parcel.label.take(), ..Parcel::new(envelope, origin, offer) };
        let grant = Grant { send: token.word, receive: PARCELS + id };
        self.post(self.sender(origin), Kind::GRANT, bytemuck::bytes_of(&grant));
        true
    }

    /// Takes in data that [`Self::pull`] asked for, and says whether that completed a receive.
    ///
    /// # Safety
    /// `len` bytes at `from` can be read.
    pub(super) unsafe fn take_pulled(&mut self, id: Id, from: *const u8, len: usize) -> bool {
        let Store::Forwarded(receive) = self.parcels[id].store else {
            // SAFETY: the caller's promise.
            unsafe { self.parcels[id].append(from, len) };
            return false;
        };
        // SAFETY: the caller's promise.
        let completed = unsafe { self.fill(receive, from, len) };
        if completed {
            refund(self.parcels.remove(id).offer.len);
            self.count_parcels(-1);
        }
        completed
    }
}
