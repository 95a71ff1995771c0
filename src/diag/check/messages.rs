//! Messages: each carries its type signature and its call site piggyback, and the receiver compares them.

use std::collections::{BTreeMap, VecDeque};

use super::buffers::Items;
use super::comparison::{CheckMessage, SendQueue};
use super::holds::{HeldFor, HoldId, Holds};
use super::prelude::*;
use super::report::{PeerCall, Reporter, mismatch};
use crate::p2p::Status;
use crate::p2p::piggyback::{self, PiggybackMatch};
use crate::runtime::Envelope;

/// The contexts of so many freed communicators are kept.
const FREED: usize = 1024;
/// With more receives than this into one buffer, nothing is said of their types.
const CANDIDATES: usize = 8;

/// A message that an operation sends.
pub struct OutgoingMessage {
    pub to: Peer,
    pub envelope: Envelope,
    pub items: Items,
    /// Whether MPI may either buffer it or make it wait.
    pub is_standard: bool,
    /// Whether a copy is sent, as by a call that replaces its data.
    pub is_copied: bool,
    /// Whether its communicator derives from a session.
    pub of_session: bool,
}

/// What travels with a message.
#[derive(Serialize, Deserialize)]
struct SenderInfo {
    site: CallSite,
    digest: Digest,
    hold: Option<HoldId>,
    of_session: bool,
}

/// Names a receive under way: its buffer's identity, and a serial number.
pub type ReceiveKey = ([usize; 3], u64);

#[derive(Default)]
pub struct Messages {
    expected: BTreeMap<ReceiveKey, (Items, CallSite)>,
    serial: u64,
    freed: VecDeque<Context>,
}

impl Messages {
    /// Gives the hold on its sender, if there is to be one.
    pub fn prepare(&self, send: &OutgoingMessage, site: CallSite, holds: &mut Holds) -> Option<HoldId> {
        let &OutgoingMessage { to, envelope, of_session, .. } = send;
        // Another job may not be checked, and then it would never answer.
        let is_held = send.is_standard && to.index() < engine().job().size;
        let hold = is_held.then(|| holds.open(site, HeldFor::Receiver(to, envelope.tag))).flatten();
        let info = SenderInfo { site, digest: send.items.digest(), hold, of_session };
        piggyback::attach(to, envelope, codec::encode(&info));
        hold
    }

    pub fn expect(&mut self, items: &Items, site: CallSite) -> ReceiveKey {
        self.serial += 1;
        let key = (items.buffer.identity(), self.serial);
        self.expected.insert(key, (items.clone(), site));
        key
    }

    pub fn forget(&mut self, key: ReceiveKey) {
        self.expected.remove(&key);
    }

    pub fn comm_freed(&mut self, context: Context) {
        self.freed.truncate(FREED - 1);
        self.freed.push_front(context);
    }

    pub fn matched(&self, from: Peer, payload: &[u8], reporter: &mut Reporter, queue: &mut SendQueue) {
        let (matched, piggyback) = PiggybackMatch::split(payload);
        let (message, identity) = (matched.status(), matched.buffer);
        let Some(sent) = codec::decode::<SenderInfo>(piggyback) else { return };
        sent.hold.inspect(|&hold| queue.send(from, &CheckMessage::Answer(hold)));
        // A message that is too long is an error with or without a check.
        if message.bytes == 0 || message.sent != message.bytes {
            return;
        }
        // Receives into the very same buffer cannot be told apart, so it is enough that one fits.
        let mut candidates = self.expected.range((identity, 0)..(identity, u64::MAX));
        let matches = candidates.by_ref().take(CANDIDATES).map(|(_, (items, site))| {
            let found = match items.datatype.digest_of_bytes(message.bytes) {
                Some(digest) => sent.digest.compare(&digest),
                None if sent.digest.is_untyped() || items.digest().is_untyped() => SignatureMatch::Good,
                None => SignatureMatch::Bad,
            };
            (found, items, *site)
        });
        let best = matches.min_by_key(|it| it.0 as u8).filter(|_| candidates.next().is_none());
        if let Some((found, items, site)) = best
            && let Some(kind) = mismatch(found)
        {
            reporter.report(kind, [PeerCall(from, sent.site), PeerCall::own(site)], |reporter| {
                let context = format!("{}, with tag {}", reporter.on(message.context), message.tag);
                (context, [format!("sends {}", sent.digest), format!("receives it as {}", items.digest())])
            });
        }
    }

    pub fn unreceived(&self, from: Peer, piggyback: &[u8], message: Status, reporter: &mut Reporter) {
        let Some(sent) = codec::decode::<SenderInfo>(piggyback) else { return };
        // The sender may be in a session that this process has yet to start.
        let context = message.context;
        if sent.of_session && reporter.comm(context).is_none() && !self.freed.contains(&context) {
            return;
        }
        reporter.report(FindingKind::Unreceived, [PeerCall(from, sent.site)], |reporter| {
            let words =
                format!("sends {} with tag {} to rank {}", sent.digest, message.tag, engine().job().rank);
            (reporter.on(context), [words])
        });
    }
}
