//! TRANSITIONAL: the checker's old interface.

use std::sync::OnceLock;

use super::protocol::Piggyback;
use super::{Context, Envelope, Status};
use crate::base::Peer;
use crate::datatype::Buffer;
use crate::transport::{Am, Handler, register};

pub type Notes = Vec<(Peer, Vec<u8>)>;

pub trait Inspector: Sync {
    fn label(&self, to: Peer, envelope: Envelope) -> Option<Piggyback>;
    fn matched(&self, from: Peer, label: &Piggyback, message: Status, into: &Buffer<'_>) -> Notes;
    fn noted(&self, from: Peer, note: &[u8]) -> Notes;
}

pub static INSPECTOR: OnceLock<&'static dyn Inspector> = OnceLock::new();

pub fn inspect(inspector: &'static dyn Inspector) {
    INSPECTOR.get_or_init(|| inspector);
    super::piggyback::enable();
    let serve = Handler::Packet(|from, note, post| {
        let notes = INSPECTOR.get().into_iter().flat_map(|inspector| inspector.noted(from, note));
        notes.for_each(|(to, note)| post(to, Am::Check, &note));
    });
    register(Am::Check, serve);
}

pub fn send_notes(notes: Notes) {
    notes.into_iter().for_each(|(to, note)| super::post(Context::WORLD, to, Am::Check, &note));
}
