//! Compares what the members of a communicator say of one collective call.
//!
//! Each tells a leader what all must have alike, and the leader answers once all have.
//! What only two ranks must have alike, as a block of `MPI_Alltoallv`, goes to the one that receives it.

use super::holds::{HoldId, Holds};
use super::prelude::*;
use super::report::{PeerCall, Reporter, mismatch};
use crate::p2p;
use crate::transport::Am;

/// With more comparisons than this waiting for other ranks, all are given up.
const WAITING: usize = 1 << 16;

/// What one checker tells another of its own job.
#[derive(Serialize, Deserialize)]
pub enum CheckMessage {
    /// The partner of a held call has come.
    Answer(HoldId),
    Call(CallId, CallSummary),
    /// The receiver tells itself what it expects. `channel` tells apart the blocks between two ranks.
    Block {
        id: CallId,
        from: u32,
        channel: i64,
        site: CallSite,
        data: DataSignature,
    },
}

/// The messages to send once the checker's lock has been released.
#[derive(Default)]
pub struct SendQueue(pub Vec<(Peer, Vec<u8>)>);

impl SendQueue {
    /// Sends them, from outside a handler.
    pub fn flush(self) {
        self.0
            .into_iter()
            .for_each(|(to, message)| p2p::send_control(Context::WORLD, to, Am::Check, &message));
    }

    pub fn send(&mut self, to: Peer, message: &CheckMessage) {
        self.0.push((to, codec::encode(message)));
    }
}

/// Names a call on all ranks alike: a communicator's context, and the number of calls that it had before.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId(pub u64, pub u64);

/// What all ranks must have alike in a collective call.
#[derive(Serialize, Deserialize)]
pub struct CallSummary {
    pub site: CallSite,
    pub members: usize,
    pub hold: Option<HoldId>,
    /// The root's rank in the job, and the argument that names it unless that is `MPI_ROOT`.
    pub root: Option<(u32, Option<u32>)>,
    /// Each with its direction. Only an intercommunicator has two.
    pub data: Vec<(bool, DataSignature)>,
    pub reduction: Option<(bool, OpSummary)>,
}

/// The type signature of data that a rank sends or receives.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DataSignature {
    pub digest: Digest,
    pub sends: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum OpSummary {
    /// Its position in `Op::ALL`.
    Predefined(u8),
    User {
        commutes: bool,
    },
}

/// A call that not all members have told the leader of: the first that was said of each thing.
#[derive(Default)]
struct OpenCall {
    first: Option<PeerCall>,
    arrived: usize,
    holds: Vec<(Peer, HoldId)>,
    root: Option<(PeerCall, (u32, Option<u32>))>,
    data: [Option<(PeerCall, DataSignature)>; 2],
    reductions: [Option<(PeerCall, OpSummary)>; 2],
}

#[derive(Default)]
pub struct Comparisons {
    calls: FxHashMap<CallId, OpenCall>,
    blocks: FxHashMap<(CallId, u32, i64), (PeerCall, DataSignature)>,
}

impl CallId {
    /// Reports two calls that differ, with the words for each.
    fn report(self, kind: FindingKind, calls: [PeerCall; 2], words: [String; 2], reporter: &mut Reporter) {
        reporter.report(kind, calls, |reporter| (reporter.on(bytemuck::cast(self.0)), words));
    }

    fn compare(self, both: [(PeerCall, DataSignature); 2], reporter: &mut Reporter) {
        let words = |(_, DataSignature { digest, sends })| {
            format!("{} {digest}", if sends { "sends" } else { "receives" })
        };
        if let Some(kind) = mismatch(both[0].1.digest.compare(&both[1].1.digest)) {
            self.report(kind, both.map(|it| it.0), both.map(words), reporter);
        }
    }
}

impl OpSummary {
    fn words(self) -> String {
        match self {
            Self::Predefined(at) => format!(
                "reduces with {}",
                Op::ALL.get(usize::from(at)).map_or("an unknown operation", |op| op.name())
            ),
            Self::User { commutes: true } => "reduces with a function that commutes".into(),
            Self::User { commutes: false } => "reduces with a function that does not commute".into(),
        }
    }
}

impl OpenCall {
    fn add(&mut self, id: CallId, call: PeerCall, summary: &CallSummary, reporter: &mut Reporter) {
        let first = *self.first.get_or_insert(call);
        // A function and its large-count twin are the same call.
        let name = |it: PeerCall| calls::name(it.1.call).map(|name| name.trim_end_matches("_c"));
        if first.1.call != call.1.call && name(first) != name(call) {
            let words = format!("is its collective call number {} there", id.1 + 1);
            return id.report(FindingKind::Calls, [first, call], [words.clone(), words], reporter);
        }
        if let Some(ours) = summary.root
            && let (first, theirs) = *self.root.get_or_insert((call, ours))
            && theirs.0 != ours.0
        {
            let words = |(_, given): (u32, Option<u32>)| {
                given.map_or("has root MPI_ROOT".into(), |it| format!("has root {it}"))
            };
            return id.report(FindingKind::Roots, [first, call], [theirs, ours].map(words), reporter);
        }
        if let Some((direction, ours)) = summary.reduction
            && let (first, theirs) = *self.reductions[usize::from(direction)].get_or_insert((call, ours))
            && theirs != ours
        {
            id.report(FindingKind::Operations, [first, call], [theirs, ours].map(OpSummary::words), reporter);
        }
        for &(direction, data) in summary.data.iter().filter(|data| !data.1.digest.is_untyped()) {
            let first = *self.data[usize::from(direction)].get_or_insert((call, data));
            id.compare([first, (call, data)], reporter);
        }
    }
}

impl Comparisons {
    pub fn receive(
        &mut self,
        peer: Peer,
        message: CheckMessage,
        holds: &mut Holds,
        reporter: &mut Reporter,
        queue: &mut SendQueue,
    ) {
        let Self { calls, blocks } = self;
        if calls.len() + blocks.len() > WAITING {
            calls.clear();
            blocks.clear();
        }
        match message {
            CheckMessage::Answer(hold) => holds.answer(hold, reporter),
            CheckMessage::Call(id, summary) => {
                let call = calls.entry(id).or_default();
                call.add(id, PeerCall(peer, summary.site), &summary, reporter);
                call.holds.extend(summary.hold.map(|hold| (peer, hold)));
                call.arrived += 1;
                if call.arrived >= summary.members {
                    for (member, hold) in calls.remove(&id).into_iter().flat_map(|call| call.holds) {
                        queue.send(member, &CheckMessage::Answer(hold));
                    }
                }
            }
            CheckMessage::Block { id, from, channel, site, data } => {
                let (key, half) = ((id, from, channel), (PeerCall(peer, site), data));
                match blocks.remove(&key) {
                    Some(other) if other.1.sends => id.compare([other, half], reporter),
                    Some(other) => id.compare([half, other], reporter),
                    None => _ = blocks.insert(key, half),
                }
            }
        }
    }
}
