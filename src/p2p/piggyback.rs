//! What `--check` needs of the engine: a label that travels with a message, and notes between ranks.
//!
//! A labelled message is always an offer, with the label after it in the same packet. So the label meets
//! just the receive that the message does, whatever wildcards, probes and threads there are.

use std::sync::OnceLock;

use super::lane::Lane;
use super::receive::Origin;
use crate::base::Peer;
use crate::datatype::Buffer;
use crate::job::LANES;
use crate::runtime::{Envelope, Status, engine};
use crate::transport::packet::Kind;

/// Bytes that only inspectors understand. It is one pointer, since every request has room for one.
pub struct Piggyback(pub Vec<u8>);

/// Notes to send, each with its receiver.
pub type Notes = Vec<(Peer, Vec<u8>)>;

/// Its methods run under a lane's lock, so they must not call the engine.
pub trait Inspector: Sync {
    /// The label for a message that the calling thread starts, if it is to have one.
    fn label(&self, to: Peer, envelope: Envelope) -> Option<Piggyback>;

    /// A receive has matched a labelled message.
    fn matched(&self, from: Peer, label: &Piggyback, message: Status, into: &Buffer<'_>) -> Notes;

    /// A note has come.
    fn noted(&self, from: Peer, note: &[u8]) -> Notes;
}

static INSPECTOR: OnceLock<&'static dyn Inspector> = OnceLock::new();

/// Names this process's inspector. Without one, labels and notes that arrive are dropped.
pub fn inspect(inspector: &'static dyn Inspector) {
    INSPECTOR.get_or_init(|| inspector);
    (0..LANES).for_each(|lane| engine().lane(lane).inspect_ports());
}

#[inline]
pub fn inspector() -> Option<&'static dyn Inspector> {
    INSPECTOR.get().copied()
}

/// Sends notes to other inspectors. It never waits.
pub fn send_notes(notes: Notes) {
    if !notes.is_empty() {
        engine().lane(0).post_notes(notes);
    }
}

/// The labelled messages that have arrived and have not been received. `visit` runs under a lane's lock.
pub fn for_each_unreceived(mut visit: impl FnMut(Peer, &Piggyback, Status)) {
    for lane in (0..LANES).map(|lane| engine().lane(lane)) {
        for (_, parcel) in lane.messages.iter() {
            if let Some(label) = &parcel.piggyback {
                visit(lane.sender(parcel.origin), label, parcel.status());
            }
        }
    }
}

impl Lane {
    fn post_notes(&mut self, notes: Notes) {
        notes.into_iter().for_each(|(to, note)| self.post(to, Kind::NOTE, &note));
    }

    /// The handler of `Kind::NOTE`.
    pub fn on_note(&mut self, from: Peer, payload: &[u8]) {
        if let Some(inspector) = inspector() {
            self.post_notes(inspector.noted(from, payload));
        }
    }

    #[cold]
    #[inline(never)]
    pub fn show_match(&mut self, origin: Origin, label: Box<Piggyback>, message: Status, into: &Buffer<'_>) {
        if let Some(inspector) = inspector() {
            self.post_notes(inspector.matched(self.sender(origin), &label, message, into));
        }
    }
}
