//! Finds members of a team that made different collective calls.
//!
//! Each call goes into its rank's journal, and into a digest of all the team's calls so far. Posts and
//! tags carry the digest, so after a mismatch the members either meet an error or wait. Both lead here.

use std::fmt;

use super::{Group, hearsay};
use crate::base::error::error;
use crate::base::lock::Lock;
use crate::base::{Error, Peer, Rank, calls};
use crate::job::memory::call_log::LoggedCall;
use crate::runtime::{Context, Engine};

/// What all members of a team must say alike about a collective.
#[derive(Clone, Copy)]
pub struct Intent {
    pub kind: Kind,
    pub root: Option<Rank>,
    /// The size, where each member knows it.
    pub bytes: Option<usize>,
}

/// The collectives that do not match each other.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Made of several steps, as the construction of a communicator is.
    Compound,
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Neighbours,
}

impl Intent {
    #[inline(always)]
    pub const fn of(kind: Kind) -> Self {
        Self { kind, root: None, bytes: None }
    }

    /// The digest of a team's calls, after this one. A wrong size does not spoil the calls that follow.
    #[inline(always)]
    pub(super) fn digest(self, before: u32) -> u32 {
        let form =
            self.kind as u32 | u32::from(self.bytes.is_some()) << 4 | self.root.map_or(0, |root| root.0 << 5);
        (before.rotate_left(15) ^ form).wrapping_add(1).wrapping_mul(0x9e37_79b1)
    }
}

/// A call in a journal.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    context: Context,
    /// How many the team had before it.
    pub number: u32,
    digest: u32,
    call: u32,
    root: Option<Rank>,
    bytes: Option<usize>,
}

impl Entry {
    /// Writes a call of this process.
    #[inline(always)]
    pub fn write(engine: &Engine, context: Context, intent: Intent, number: u64, digest: u32) {
        // SAFETY: the engine is entered by two threads only once they are allowed.
        static WRITER: Lock<()> = unsafe { Lock::new(()) };
        let station = engine.own_control_block();
        let _writer = WRITER.lock();
        station.call_log.write([
            bytemuck::cast(context),
            number << 32 | u64::from(digest),
            u64::from(calls::current(&station.status.call)) << 32
                | u64::from(intent.root.map_or(u32::MAX, |root| root.0)),
            intent.bytes.map_or(u64::MAX, |bytes| bytes as u64),
        ]);
    }

    fn read([context, order, form, bytes]: LoggedCall) -> Self {
        Self {
            context: bytemuck::cast(context),
            number: (order >> 32) as u32,
            digest: order as u32,
            call: (form >> 32) as u32,
            root: (form as u32 != u32::MAX).then_some(Rank(form as u32)),
            bytes: (bytes != u64::MAX).then_some(bytes as usize),
        }
    }

    /// A process's latest calls in a context, newest first. Of a far one there are only those that it has told.
    pub fn all(engine: &Engine, peer: Peer, context: Context) -> impl Iterator<Item = Self> {
        let near = (!engine.is_remote(peer)).then(|| engine.control_block_of(peer).call_log.read());
        let far = if near.is_none() { hearsay::journal(peer) } else { Vec::new() };
        near.into_iter().flatten().chain(far).map(Self::read).filter(move |entry| entry.context == context)
    }

    pub fn find(engine: &Engine, peer: Peer, context: Context, number: u32) -> Option<Self> {
        let mut recent = Self::all(engine, peer, context).take_while(|entry| !entry.precedes(number));
        recent.find(|entry| entry.number == number)
    }

    pub fn precedes(self, number: u32) -> bool {
        (self.number.wrapping_sub(number) as i32) < 0
    }

    pub fn call(self) -> u32 {
        self.call
    }

    /// The words after the call's name.
    pub fn details(self) -> String {
        let bytes = self.bytes.filter(|&bytes| bytes > 0 || self.root.is_some());
        let bytes = bytes.map(|bytes| format!(" of {bytes} bytes"));
        bytes.into_iter().chain(self.root.map(|root| format!(" with root {root}"))).collect()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", calls::name(self.call).unwrap_or("a collective"), self.details())
    }
}

/// Whichever of two members finds that their calls differ, the words are the same.
fn contrast(place: &str, mut both: [(Rank, Entry); 2]) -> String {
    both.sort_by_key(|side| side.0);
    let [(first, one), (second, other)] = both;
    format!("on {place}, rank {first} called {one} where rank {second} called {other}")
}

/// One call of this rank's, to compare with those of a group.
#[derive(Clone, Copy)]
pub(super) struct Audit<'a> {
    pub engine: &'a Engine,
    pub context: Context,
    pub group: &'a Group,
    pub number: u32,
}

impl Audit<'_> {
    pub fn own(self) -> Option<Entry> {
        self.entry(self.engine.me(), self.number)
    }

    fn entry(self, peer: Peer, number: u32) -> Option<Entry> {
        Entry::find(self.engine, peer, self.context, number)
    }

    /// The members on this node that have not made the call, as far as their journals tell.
    pub fn laggards(self) -> impl Iterator<Item = Rank> {
        let members = (0..self.group.size()).map(Rank::at);
        members.filter(move |&rank| !self.engine.is_remote(self.group.peer(rank))).filter(move |&rank| {
            let latest = Entry::all(self.engine, self.group.peer(rank), self.context).next();
            latest.is_none_or(|latest| latest.precedes(self.number))
        })
    }

    pub fn differs_only_in_size(self) -> bool {
        let mut members = (0..self.group.size()).map(Rank::at);
        self.own().is_some_and(|own| members.all(|rank| self.agrees_but_for_size(own, rank)))
    }

    /// So does a member that has not made the call.
    pub fn agrees_but_for_size(self, own: Entry, rank: Rank) -> bool {
        self.entry(self.group.peer(rank), self.number).is_none_or(|entry| entry.digest == own.digest)
    }

    /// The error about the first member whose call differs. `place` names the communicator.
    pub fn discord(self, place: &str) -> Option<Error> {
        let own = self.own()?;
        (0..self.group.size()).find_map(|rank| self.discord_with(own, Rank::at(rank), place))
    }

    /// The error about the first member that is in another function. Digests do not tell constructors apart, and
    /// some may meet each other, so this only explains a call that has failed.
    pub fn other_function(self, place: &str) -> Option<Error> {
        let function = |entry: Entry| calls::name(entry.call).map(|name| name.trim_end_matches("_c"));
        let (own, me) = (self.own()?, self.group.rank_of(self.engine.me())?);
        (0..self.group.size()).map(Rank::at).find_map(|rank| {
            let theirs = self.entry(self.group.peer(rank), self.number)?;
            (function(theirs) != function(own))
                .then(|| error!(NotSame, "{}", contrast(place, [(me, own), (rank, theirs)])))
        })
    }

    pub fn discord_with(self, own: Entry, rank: Rank, place: &str) -> Option<Error> {
        let (peer, me) = (self.group.peer(rank), self.engine.me());
        let (mut ours, mut theirs) = (own, self.entry(peer, self.number)?);
        if ours.digest == theirs.digest && ours.bytes == theirs.bytes {
            return None;
        }
        // Digests part for good at the first calls that differ.
        while let Some(earlier) = ours.number.checked_sub(1)
            && let (Some(own), Some(other)) = (self.entry(me, earlier), self.entry(peer, earlier))
            && own.digest != other.digest
        {
            (ours, theirs) = (own, other);
        }
        let me = self.group.rank_of(me)?;
        let calls = contrast(place, [(me, ours), (rank, theirs)]);
        Some(if ours.digest == theirs.digest && theirs.bytes > ours.bytes {
            error!(Truncate, "{calls}")
        } else if ours.to_string() == theirs.to_string() {
            let (first, second) = (me.min(rank), me.max(rank));
            error!(NotSame, "on {place}, ranks {first} and {second} made different calls before {ours}")
        } else if ours.number == self.number {
            error!(NotSame, "{calls}")
        } else {
            error!(NotSame, "earlier {calls}")
        })
    }
}
