//! What this rank knows of the journals of ranks on other nodes, which it cannot read.
//!
//! When the job stands still, a rank whose collective waits for a far one writes it a letter, and from then on
//! both write whenever they have news. So no new connection is made, and a deadlock soon falls silent.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::Peer;
use crate::job::control::codec::{decode, encode, split};
use crate::job::memory::call_log::LoggedCall;
use crate::runtime;
use crate::runtime::engine;
use crate::transport::ofi::{self, Completion, Pace, ReplyTo, Service};

#[derive(Default)]
struct Correspondent {
    theirs: Vec<LoggedCall>,
    /// The last that it was sent.
    ours: Vec<u8>,
}

fn correspondents() -> MutexGuard<'static, BTreeMap<u32, Correspondent>> {
    static CORRESPONDENTS: Mutex<BTreeMap<u32, Correspondent>> = Mutex::new(BTreeMap::new());
    CORRESPONDENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn own_letter() -> Vec<u8> {
    encode(&Vec::from_iter(engine().own_control_block().call_log.read()))
}

fn keep(from: Peer, letter: &[u8]) {
    correspondents().entry(from.0).or_default().theirs = decode(letter).unwrap_or_default();
}

/// Starts to take letters. An empty one asks for this rank's.
pub fn listen() {
    ofi::serve(Service::Journals, |caller: ReplyTo, letter| match letter {
        [] => {
            let letter = own_letter();
            caller.reply(&[&letter.len().to_ne_bytes(), &letter[..]].concat());
        }
        letter => keep(caller.peer, letter),
    });
}

/// Writes to the `awaited` and to all earlier correspondents for whom there is news, and says whether there was.
pub fn write(awaited: impl Iterator<Item = Peer>) -> bool {
    let (letter, mut readers) = (own_letter(), Vec::new());
    let mut all = correspondents();
    awaited.for_each(|peer| _ = all.entry(peer.0).or_default());
    for (&peer, correspondent) in all.iter_mut().filter(|(_, it)| it.ours != letter) {
        correspondent.ours = letter.clone();
        readers.push(Peer(peer));
    }
    drop(all);
    readers.iter().for_each(|&reader| ofi::send_am(reader, Service::Journals, Pace::Soon, &letter, &[]));
    !readers.is_empty()
}

/// Gets the letter of a rank that has made a team, and waits for it.
pub fn fetch(peer: Peer) {
    let (mut letter, tally) = (vec![0; ofi::MAX_REQUEST], Completion::default());
    // SAFETY: the vector is left alone until the tally is clear.
    unsafe {
        ofi::request_am(
            peer,
            Service::Journals,
            Pace::Now,
            &[],
            &[],
            letter.as_mut_ptr(),
            letter.len(),
            &tally,
        )
    };
    runtime::wait(|| tally.is_done());
    let (len, letter) = split(&letter).expect("an answer starts with its length");
    keep(peer, &letter[..len]);
}

/// A far rank's journal as of its last letter, newest first.
pub fn journal(peer: Peer) -> Vec<LoggedCall> {
    correspondents().get(&peer.0).map_or(Vec::new(), |it| it.theirs.clone())
}
