//! Messages: each carries its type signature and its place in a label, which the receiver compares.

use std::collections::{BTreeMap, VecDeque};

use nix::sys::pthread::{Pthread, pthread_self};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::State;
use super::activity::Plan;
use super::agreement::Note;
use super::holds::{Holds, Partner, Ticket};
use super::memory::{Items, Use};
use super::report::{self, Actor, misfit};
use super::site::Site;
use crate::abi::c::{MPI_MESSAGE_NO_PROC, MPI_PROC_NULL};
use crate::abi::observe::Call;
use crate::abi::p2p::address;
use crate::abi::{comm, envelope};
use crate::base::Peer;
use crate::datatype::{Buffer, Digest, SignatureMatch};
use crate::job::control::codec;
use crate::job::control::finding::FindingKind;
use crate::p2p::piggyback::Piggyback;
use crate::runtime::{Context, Envelope, Status, engine};

/// The contexts of so many freed communicators are kept.
const FREED: usize = 1024;
/// With more receives than this into one buffer, nothing is said of their types.
const CANDIDATES: usize = 8;

/// A message that a plan sends.
pub struct Outgoing {
    to: Peer,
    envelope: Envelope,
    digest: Digest,
    /// Whether MPI may either buffer it or make it wait.
    is_standard: bool,
    of_session: bool,
}

/// What a label says.
#[derive(Serialize, Deserialize)]
struct Contents {
    site: Site,
    digest: Digest,
    ticket: Option<Ticket>,
    of_session: bool,
}

/// Names a receive under way: its buffer's identity, and a serial number.
pub type Expectation = ([usize; 3], u64);

#[derive(Default)]
pub struct Messages {
    /// The labels for the messages that each thread's call is about to send.
    prepared: FxHashMap<Pthread, VecDeque<(Peer, Envelope, Piggyback)>>,
    expected: BTreeMap<Expectation, (Items, Site)>,
    serial: u64,
    freed: VecDeque<Context>,
}

/// The plan of a call that sends, receives or does both. `None` if the call will fail.
pub fn plan(call: &Call, is_standard: bool) -> Option<Plan> {
    let has = |name| call.word(name).is_some();
    let items = |names| {
        if has("buf") { Items::named(call, ["buf", "count", "datatype"]) } else { Items::named(call, names) }
    };
    let mut plan = Plan { site: Site::of(call), ..Plan::default() };
    let receives = match call.int("source") {
        Some(source) => source != MPI_PROC_NULL,
        None => call.int("message").is_some_and(|message| message != MPI_MESSAGE_NO_PROC),
    };
    if let Some(dest) = call.int("dest") {
        let (comm, tag) = (comm::find(call.int("comm")?)?, call.int("tag").or(call.int("sendtag"))?);
        if let Some((to, envelope)) = address(envelope::dest(dest, comm, "").ok()?, tag, comm) {
            let items = items(["sendbuf", "sendcount", "sendtype"])?;
            // Another job may not be checked, and then it would never answer.
            let is_standard = is_standard && to.index() < engine().job().size;
            let of_session = comm.session().is_some();
            plan.send = Some(Outgoing { to, envelope, digest: items.digest(), is_standard, of_session });
            // A call that replaces its data sends a copy.
            if !(receives && has("buf")) {
                plan.uses.push(Use { items, writes: false });
            }
        }
    }
    if receives {
        let items = items(["recvbuf", "recvcount", "recvtype"])?;
        plan.uses.push(Use { items: items.clone(), writes: true });
        plan.receive = Some(items);
    }
    Some(plan)
}

impl Messages {
    pub fn prepare(&mut self, send: &Outgoing, site: Site, holds: &mut Holds) -> Option<Ticket> {
        let &Outgoing { to, envelope, digest, is_standard, of_session } = send;
        let ticket = is_standard.then(|| holds.open(site, Partner::Receiver(to, envelope.tag))).flatten();
        let label = Piggyback(codec::encode(&Contents { site, digest, ticket, of_session }));
        self.prepared.entry(pthread_self()).or_default().push_back((to, envelope, label));
        ticket
    }

    pub fn label(&mut self, to: Peer, envelope: Envelope) -> Option<Piggyback> {
        let prepared = self.prepared.get_mut(&pthread_self())?;
        let at = prepared.iter().position(|label| (label.0, label.1) == (to, envelope))?;
        prepared.remove(at).map(|label| label.2)
    }

    /// Drops the labels that this thread's call has not used.
    pub fn end_call(&mut self) {
        self.prepared.remove(&pthread_self());
    }

    pub fn expect(&mut self, items: &Items, site: Site) -> Expectation {
        self.serial += 1;
        let expectation = (items.buffer.identity(), self.serial);
        self.expected.insert(expectation, (items.clone(), site));
        expectation
    }

    pub fn forget(&mut self, expectation: Expectation) {
        self.expected.remove(&expectation);
    }

    pub fn note_freed(&mut self, context: Context) {
        self.freed.truncate(FREED - 1);
        self.freed.push_front(context);
    }
}

impl State {
    pub fn matched(&mut self, from: Peer, label: &Piggyback, message: Status, into: &Buffer<'_>) {
        let Some(sent) = codec::decode::<Contents>(&label.0) else { return };
        if let Some(ticket) = sent.ticket {
            self.send(from, &Note::Answer(ticket));
        }
        // A message that is too long is an error with or without a check.
        if message.bytes == 0 || message.sent != message.bytes {
            return;
        }
        // Receives into the very same buffer cannot be told apart, so it is enough that one fits.
        let identity = into.identity();
        let mut candidates = self.messages.expected.range((identity, 0)..(identity, u64::MAX));
        let fits = candidates.by_ref().take(CANDIDATES).map(|(_, (items, site))| {
            let fit = match items.datatype.digest_of_bytes(message.bytes) {
                Some(digest) => sent.digest.compare(&digest),
                None if sent.digest.is_untyped() || items.digest().is_untyped() => SignatureMatch::Good,
                None => SignatureMatch::Bad,
            };
            (fit, items, *site)
        });
        let best = fits.min_by_key(|it| it.0 as u8).filter(|_| candidates.next().is_none());
        if let Some((fit, items, site)) = best
            && let Some(kind) = misfit(fit)
        {
            self.reporter.report(kind, [Actor(from, sent.site), Actor::here(site)], || {
                let context = format!("{}, with tag {}", report::on(message.context), message.tag);
                (context, [format!("sends {}", sent.digest), format!("receives it as {}", items.digest())])
            });
        }
    }

    pub fn unreceived(&mut self, from: Peer, label: &Piggyback, message: Status) {
        let Some(sent) = codec::decode::<Contents>(&label.0) else { return };
        // The sender may be in a session that this process has yet to start.
        let context = message.context;
        if sent.of_session && comm::by_context(context).is_none() && !self.messages.freed.contains(&context) {
            return;
        }
        self.reporter.report(FindingKind::Unreceived, [Actor(from, sent.site)], || {
            let words =
                format!("sends {} with tag {} to rank {}", sent.digest, message.tag, engine().job().rank);
            (report::on(context), [words])
        });
    }
}
