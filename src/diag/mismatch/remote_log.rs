//! The call logs of ranks on other nodes, which this rank cannot read.
//!
//! When the job stands still, a rank whose collective waits for a remote one sends it its log, and from then on both
//! send theirs whenever it has changed. So no new connection is made, and the messages of a deadlock soon end.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::base::Peer;
use crate::base::lock::lock;
use crate::job::control::codec::{decode, encode};
use crate::job::memory::call_log::LoggedCall;
use crate::runtime::{self, engine};
use crate::transport::ofi::{self, Pace};
use crate::transport::{self, Am, Handler};

#[derive(Default)]
struct LogPartner {
    theirs: Vec<LoggedCall>,
    /// The last that it was sent.
    ours: Vec<u8>,
}

static PARTNERS: Mutex<BTreeMap<u32, LogPartner>> = Mutex::new(BTreeMap::new());

fn own_log() -> Vec<u8> {
    encode(&Vec::from_iter(engine().control.call_log.read()))
}

fn keep(from: Peer, log: &[u8]) {
    lock(&PARTNERS).entry(from.0).or_default().theirs = decode(log).unwrap_or_default();
}

/// Starts to take logs. An empty message asks for this rank's.
pub fn listen() {
    let handler = Handler::Request(|caller, log| match log {
        [] => caller.reply(&own_log()),
        _ => keep(caller.peer, log),
    });
    transport::register(Am::CallLog, handler);
}

/// Sends this rank's log to the `awaited` and to all earlier partners, unless they have it. Says whether any had not.
pub fn send(awaited: impl Iterator<Item = Peer>) -> bool {
    let (log, mut readers) = (own_log(), Vec::new());
    let mut all = lock(&PARTNERS);
    awaited.for_each(|peer| _ = all.entry(peer.0).or_default());
    for (&peer, partner) in all.iter_mut().filter(|(_, it)| it.ours != log) {
        partner.ours = log.clone();
        readers.push(Peer(peer));
    }
    drop(all);
    readers.iter().for_each(|&reader| ofi::send_am(reader, Am::CallLog, Pace::Soon, &log, &[]));
    !readers.is_empty()
}

/// Asks a rank for its log, and waits for that.
pub fn fetch(peer: Peer) {
    let completion = ofi::request_am(peer, Am::CallLog, &[], &[]);
    runtime::wait(|| completion.is_done());
    keep(peer, completion.bytes());
}

/// A remote rank's log as it last sent it, newest first.
pub fn of(peer: Peer) -> Vec<LoggedCall> {
    lock(&PARTNERS).get(&peer.0).map_or(Vec::new(), |it| it.theirs.clone())
}
