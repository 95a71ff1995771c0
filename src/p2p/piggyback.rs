//! Bytes that travel with a message, for `--check`. The handler of `Am::Piggyback` gets them when a receive matches it.
//!
//! Such a message always has an RTS, with those bytes in the same packet. So they meet just the receive that the message
//! does, whatever wildcards, probes and threads there are.

use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex};

use nix::sys::pthread::{Pthread, pthread_self};
use rustc_hash::FxHashMap;

use super::lanes::lanes;
use super::protocol::Piggyback;
pub use super::protocol::PiggybackMatch;
use super::status::Status;
use crate::base::Peer;
use crate::base::lock::lock;
use crate::runtime::Envelope;

/// For the messages that each thread's call is about to send.
type AttachedByThread = FxHashMap<Pthread, VecDeque<(Peer, Envelope, Piggyback)>>;

/// It is taken under a lane's lock, and nothing is taken under it.
static ATTACHED: LazyLock<Mutex<AttachedByThread>> = LazyLock::new(Mutex::default);

/// From now on sends look for what is [attached](attach), and none takes the shortest path.
pub fn enable() {
    for mut lane in lanes().each() {
        lane.has_piggybacks = true;
        lane.endpoints.iter_mut().for_each(|endpoint| endpoint.direct = false);
    }
}

/// Has some bytes go with the calling thread's next such message.
pub fn attach(to: Peer, envelope: Envelope, bytes: Vec<u8>) {
    lock(&ATTACHED).entry(pthread_self()).or_default().push_back((to, envelope, Piggyback(bytes)));
}

/// Drops what the calling thread has attached and not sent.
pub fn clear() {
    lock(&ATTACHED).remove(&pthread_self());
}

#[cold]
pub(super) fn take(to: Peer, envelope: Envelope) -> Option<Box<Piggyback>> {
    let mut attached = lock(&ATTACHED);
    let own = attached.get_mut(&pthread_self())?;
    let at = own.iter().position(|it| (it.0, it.1) == (to, envelope))?;
    own.remove(at).map(|it| Box::new(it.2))
}

/// The messages with a piggyback that have arrived and have not been received. `visit` runs under a lane's lock.
pub fn for_each_unreceived(mut visit: impl FnMut(Peer, &[u8], Status)) {
    for lane in lanes().each() {
        for (_, message) in lane.unexpected.all.iter() {
            if let Some(piggyback) = &message.piggyback {
                visit(lane.channels.peer(message.rx), &piggyback.0, message.status());
            }
        }
    }
}
