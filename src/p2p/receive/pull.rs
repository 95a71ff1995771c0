//! Pulls messages that lacked credit: grants them before a receive has matched them, and keeps their data.
//!
//! The [`reserve`] pays for that, and lends their sender credit for the next ones.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Origin, Store, UnexpectedMessage, unreceived};
use crate::base::Peer;
use crate::base::slab::Id;
use crate::job::wait_graph::{GROWTH, GROWTH_PATIENCE};
use crate::job::{self, LANES};
use crate::p2p::lane::Lane;
use crate::p2p::send::{Cts, Payment, Rts};
use crate::runtime::engine;
use crate::transport::packet::Kind;
use crate::transport::reserve;
use crate::transport::shm::credit::cost;
use crate::transport::shm::token::Token;

/// A grant names a parcel by this plus its number. No receive has so high a number.
pub(super) const PARCELS: Id = 1 << 31;

/// The time between two looks at a backlog.
const LOOK: Duration = Duration::from_secs(1);
/// A backlog that stands still for so long gets a larger budget, whatever the launcher can see.
const MOST_PATIENCE: Duration = Duration::from_secs(60);

/// Whether [`grow_budget`] would let a sender go on.
pub fn lacks_budget() -> bool {
    let shortest = (0..LANES).filter_map(|lane| {
        let lane = engine().lane(lane);
        lane.lacking().map(|id| lane.messages[id].rts.len).min()
    });
    shortest.min().is_some_and(|len| reserve::could_spare(cost(len)))
}

/// Pulls the messages that lacked credit, and for that makes the reserve larger if it must and may. Says whether it is the
/// first on its node to do so.
pub fn grow_budget() -> bool {
    let pull = || (0..LANES).map(|lane| engine().lane(lane).pull_all()).sum::<usize>();
    if pull() > 0 || !lacks_budget() {
        return false;
    }
    let is_first = reserve::enlarge();
    pull();
    is_first
}

/// [`grow_budget`] where no launcher tells the user.
pub fn grow_aloud() {
    if grow_budget() {
        eprintln!("rmpi: {GROWTH}");
    }
}

/// A rank's unreceived messages, as last seen.
#[derive(Clone, Copy)]
struct Backlog {
    /// Their number, and the oldest that lacked credit.
    state: (usize, Option<(Peer, Token)>),
    since: Instant,
    seen: Instant,
}

/// Acts if this rank, which is idle, has long held a sender back and received nothing. It asks the launcher to look
/// whether the two wait for each other, and grows its budget unasked if no launcher can tell.
#[cold]
pub fn attend_backlog() {
    static LAST: Mutex<Option<Backlog>> = Mutex::new(None);
    if unreceived() == 0 {
        return;
    }
    let (engine, now, mut last) =
        (engine(), Instant::now(), LAST.lock().unwrap_or_else(PoisonError::into_inner));
    if last.is_some_and(|last| now < last.seen + LOOK) {
        return;
    }
    let oldest = (0..LANES).map(|lane| engine.lane(lane)).find_map(|lane| {
        lane.lacking().next().map(|id| (lane.sender(lane.messages[id].origin), lane.messages[id].rts.token))
    });
    let state = (unreceived(), oldest);
    let since = last.filter(|last| last.state == state).map_or(now, |last| last.since);
    *last = Some(Backlog { state, since, seen: now });
    let Some((sender, _)) = oldest.filter(|_| now >= since + GROWTH_PATIENCE) else { return };
    if !job::has_launcher() || !engine.peers.is_own(sender) || now >= since + MOST_PATIENCE {
        grow_aloud();
    } else {
        engine.control.probe.request_question();
    }
}

impl Lane {
    /// The unmatched offers whose senders wait only for lack of credit.
    fn lacking(&self) -> impl Iterator<Item = Id> {
        self.unexpected.iter().filter(|&id| self.messages[id].rts.payment.is_lacking())
    }

    /// Pulls as many of those as it can, and counts them.
    fn pull_all(&mut self) -> usize {
        self.lacking().collect::<Vec<_>>().into_iter().filter(|&id| self.pull(id)).count()
    }

    /// Asks for the data of one of those, if the reserve pays for it.
    pub(super) fn pull(&mut self, id: Id) -> bool {
        let UnexpectedMessage { envelope, origin, rts: Rts { len, token, payment, .. }, .. } =
            self.messages[id];
        if !reserve::take(cost(len)) {
            return false;
        }
        if !self.secure(id) {
            reserve::give_back(cost(len));
            self.messages[id].rts.payment = Payment::NONE;
            return false;
        }
        let (parcel, offer) = (&mut self.messages[id], Rts { payment: Payment::RESERVE, ..Rts::eager(len) });
        *parcel = UnexpectedMessage {
            piggyback: parcel.piggyback.take(),
            ..UnexpectedMessage::new(envelope, origin, offer)
        };
        match origin {
            _ if payment != Payment::ASKING => {}
            Origin::Ring(inlet) => self.watch.channels[inlet as usize].lend(),
            Origin::Far(peer) => self.lend_far(peer),
        }
        let grant = Cts { send: token.word, receive: PARCELS + id };
        self.post(self.sender(origin), Kind::CTS, bytemuck::bytes_of(&grant));
        true
    }

    /// Takes in data that [`Self::pull`] asked for, and says whether that completed a receive.
    ///
    /// # Safety
    /// `len` bytes at `from` can be read.
    pub(super) unsafe fn take_pulled(&mut self, id: Id, from: *const u8, len: usize) -> bool {
        let Store::Forwarded(receive) = self.messages[id].store else {
            // SAFETY: the caller's promise.
            unsafe { self.messages[id].append(from, len) };
            return false;
        };
        // SAFETY: the caller's promise.
        let completed = unsafe { self.fill(receive, from, len) };
        if completed {
            reserve::give_back(cost(self.messages.remove(id).rts.len));
            self.count_parcels(-1);
        }
        completed
    }
}
