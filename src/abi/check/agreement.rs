//! Compares what the members of a communicator say of one collective call.
//!
//! Each tells a *leader* what all must have alike, and the leader answers once it has heard them all.
//! What only two ranks must have alike, as a block of `MPI_Alltoallv`, goes to the one that receives it.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::State;
use super::holds::Ticket;
use super::report::{self, Actor, Reporter, misfit};
use super::site::Site;
use crate::abi::observe::SIGNATURES;
use crate::base::Peer;
use crate::datatype::{Digest, Op};
use crate::job::control::codec;
use crate::job::control::finding::FindingKind;
use crate::runtime::Context;

/// With more comparisons than this waiting for other ranks, all are given up.
const WAITING: usize = 1 << 16;

/// What one checker tells another of its own job.
#[derive(Serialize, Deserialize)]
pub enum Note {
    Answer(Ticket),
    Statement(Occasion, Statement),
    /// The receiver tells itself what it expects.
    Block {
        occasion: Occasion,
        from: u32,
        channel: i64,
        site: Site,
        share: Share,
    },
}

/// A communicator's context, and the number of calls that it had before.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Occasion(pub u64, pub u64);

#[derive(Serialize, Deserialize)]
pub struct Statement {
    pub site: Site,
    pub members: usize,
    pub ticket: Option<Ticket>,
    /// The root's rank in the job, and the argument that names it.
    pub root: Option<(u32, i32)>,
    /// Each with its flow. Only an intercommunicator has two.
    pub shares: Vec<(bool, Share)>,
    pub operation: Option<(bool, Operation)>,
}

/// Data that a rank sends or receives.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Share {
    pub digest: Digest,
    pub sends: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Its position in `Op::ALL`.
    Predefined(u8),
    User {
        commutes: bool,
    },
}

/// The first that was said of each thing in a call.
struct Meeting {
    first: Actor,
    heard: usize,
    tickets: Vec<(Peer, Ticket)>,
    root: Option<(Actor, (u32, i32))>,
    shares: [Option<(Actor, Share)>; 2],
    operations: [Option<(Actor, Operation)>; 2],
}

#[derive(Default)]
pub struct Agreement {
    meetings: FxHashMap<Occasion, Meeting>,
    blocks: FxHashMap<(Occasion, u32, i64), (Actor, Share)>,
}

impl Occasion {
    fn on(self) -> String {
        report::on(bytemuck::cast::<u64, Context>(self.0))
    }

    fn compare(
        self,
        (first, theirs): (Actor, Share),
        (second, ours): (Actor, Share),
        reporter: &mut Reporter,
    ) {
        let words =
            |share: Share| format!("{} {}", if share.sends { "sends" } else { "receives" }, share.digest);
        if let Some(kind) = misfit(theirs.digest.compare(&ours.digest)) {
            reporter.report(kind, [first, second], || (self.on(), [theirs, ours].map(words)));
        }
    }
}

impl Operation {
    fn words(self) -> String {
        match self {
            Self::Predefined(at) => format!("reduces with {}", Op::ALL[usize::from(at)].name()),
            Self::User { commutes: true } => "reduces with a function that commutes".into(),
            Self::User { commutes: false } => "reduces with a function that does not commute".into(),
        }
    }
}

impl Meeting {
    fn hear(&mut self, occasion: Occasion, actor: Actor, statement: &Statement, reporter: &mut Reporter) {
        let name = |actor: Actor| SIGNATURES[actor.1.call as usize - 1].name;
        if name(self.first) != name(actor) {
            let words = || format!("is its collective call number {} there", occasion.1 + 1);
            return reporter
                .report(FindingKind::Calls, [self.first, actor], || (occasion.on(), [words(), words()]));
        }
        if let Some(ours) = statement.root
            && let (first, theirs) = *self.root.get_or_insert((actor, ours))
            && theirs.0 != ours.0
        {
            let words = |(_, given): (u32, i32)| match given {
                0.. => format!("has root {given}"),
                _ => "has root MPI_ROOT".into(),
            };
            return reporter
                .report(FindingKind::Roots, [first, actor], || (occasion.on(), [theirs, ours].map(words)));
        }
        if let Some((flow, ours)) = statement.operation
            && let (first, theirs) = *self.operations[usize::from(flow)].get_or_insert((actor, ours))
            && theirs != ours
        {
            reporter.report(FindingKind::Operations, [first, actor], || {
                (occasion.on(), [theirs.words(), ours.words()])
            });
        }
        for &(flow, share) in statement.shares.iter().filter(|share| !share.1.digest.is_untyped()) {
            let first = *self.shares[usize::from(flow)].get_or_insert((actor, share));
            occasion.compare(first, (actor, share), reporter);
        }
    }
}

impl State {
    /// Sends a note, as soon as the state is let go.
    pub fn send(&mut self, to: Peer, note: &Note) {
        self.outbox.push((to, codec::encode(note)));
    }

    pub fn noted(&mut self, peer: Peer, note: Note) {
        let Agreement { meetings, blocks } = &mut self.agreement;
        if meetings.len() + blocks.len() > WAITING {
            meetings.clear();
            blocks.clear();
        }
        match note {
            Note::Answer(ticket) => self.holds.answer(ticket, &mut self.reporter),
            Note::Statement(occasion, statement) => {
                let actor = Actor(peer, statement.site);
                let meeting = meetings.entry(occasion).or_insert_with(|| {
                    let (heard, tickets, root, shares, operations) = Default::default();
                    Meeting { first: actor, heard, tickets, root, shares, operations }
                });
                meeting.hear(occasion, actor, &statement, &mut self.reporter);
                meeting.tickets.extend(statement.ticket.map(|ticket| (peer, ticket)));
                meeting.heard += 1;
                if meeting.heard >= statement.members {
                    for (member, ticket) in meetings.remove(&occasion).into_iter().flat_map(|it| it.tickets) {
                        self.send(member, &Note::Answer(ticket));
                    }
                }
            }
            Note::Block { occasion, from, channel, site, share } => {
                let (key, half) = ((occasion, from, channel), (Actor(peer, site), share));
                match blocks.remove(&key) {
                    Some(other) if other.1.sends => occasion.compare(other, half, &mut self.reporter),
                    Some(other) => occasion.compare(half, other, &mut self.reporter),
                    None => _ = blocks.insert(key, half),
                }
            }
        }
    }
}
