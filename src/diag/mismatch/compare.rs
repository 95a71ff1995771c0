//! Compares one collective call of this rank's with those in the call logs of its team's members.

use super::remote_log;
use crate::base::error::error;
use crate::base::{Error, Peer, Rank, calls};
use crate::coll::{CollectiveCall, Group, Team};
use crate::runtime::{Context, engine};

/// A process's latest calls in a context, newest first. Of a remote one there are only those that it has sent.
pub fn logged_calls(peer: Peer, context: Context) -> impl Iterator<Item = CollectiveCall> {
    let local = (!engine().is_remote(peer)).then(|| engine().peers.get(peer).control.call_log.read());
    let remote = if local.is_none() { remote_log::of(peer) } else { Vec::new() };
    let all = local.into_iter().flatten().chain(remote).map(CollectiveCall::decode);
    all.filter(move |call| call.context == context)
}

fn find(peer: Peer, context: Context, number: u32) -> Option<CollectiveCall> {
    logged_calls(peer, context).take_while(|&call| !precedes(call, number)).find(|call| call.number == number)
}

fn precedes(call: CollectiveCall, number: u32) -> bool {
    call.number.wrapping_sub(number).cast_signed() < 0
}

/// The words after a call's name.
pub fn details(call: CollectiveCall) -> String {
    let bytes = call.bytes.filter(|&bytes| bytes > 0 || call.root.is_some());
    let bytes = bytes.map(|bytes| format!(" of {bytes} bytes"));
    bytes.into_iter().chain(call.root.map(|root| format!(" with root {root}"))).collect()
}

fn describe(call: CollectiveCall) -> String {
    format!("{}{}", calls::name(call.function).unwrap_or("a collective"), details(call))
}

/// Whichever of two members finds that their calls differ, the words are the same.
fn contrast(name: &str, mut both: [(Rank, CollectiveCall); 2]) -> String {
    both.sort_by_key(|side| side.0);
    let [(first, one), (second, other)] = both.map(|(rank, call)| (rank, describe(call)));
    format!("on {name}, rank {first} called {one} where rank {second} called {other}")
}

/// One call of this rank's, and the group that must agree with it. A `name` is that of the communicator.
#[derive(Clone, Copy)]
pub struct LogComparison<'a> {
    group: &'a Group,
    pub me: Rank,
    pub own: CollectiveCall,
}

impl<'a> LogComparison<'a> {
    pub fn new(group: &'a Group, own: CollectiveCall) -> Self {
        Self { group, me: group.rank_of(engine().me()).expect("a process is in the group of its team"), own }
    }

    /// For a team's oldest operation that has not ended, if the log still has it.
    pub fn under_way(team: &'a Team) -> Option<Self> {
        Some(Self::new(team.group(), find(engine().me(), team.context(), team.under_way()?)?))
    }

    fn members(self) -> impl Iterator<Item = Rank> {
        (0..self.group.size()).map(Rank::at)
    }

    fn call_of(self, rank: Rank, number: u32) -> Option<CollectiveCall> {
        find(self.group.peer(rank), self.own.context, number)
    }

    /// The members on this node that have not made the call, as far as their logs tell.
    pub fn missing(self) -> impl Iterator<Item = Rank> {
        self.members().filter(move |&rank| {
            let peer = self.group.peer(rank);
            let last = || logged_calls(peer, self.own.context).next();
            !engine().is_remote(peer) && last().is_none_or(|last| precedes(last, self.own.number))
        })
    }

    pub fn differs_only_in_size(self) -> bool {
        self.members().all(|rank| self.agrees_but_for_size(rank))
    }

    /// So does a member that has not made the call.
    pub fn agrees_but_for_size(self, rank: Rank) -> bool {
        self.call_of(rank, self.own.number).is_none_or(|call| call.digest == self.own.digest)
    }

    /// The error about the first member whose call differs.
    pub fn mismatch(self, name: &str) -> Option<Error> {
        self.members().find_map(|rank| self.mismatch_with(rank, name))
    }

    /// The error about the first member that is in another function. Digests do not tell constructors apart, and
    /// some may meet each other, so this only explains a call that has failed.
    pub fn other_function(self, name: &str) -> Option<Error> {
        let function =
            |call: CollectiveCall| calls::name(call.function).map(|name| name.trim_end_matches("_c"));
        self.members().find_map(|rank| {
            let theirs =
                self.call_of(rank, self.own.number).filter(|&it| function(it) != function(self.own))?;
            Some(error!(NotSame, "{}", contrast(name, [(self.me, self.own), (rank, theirs)])))
        })
    }

    pub fn mismatch_with(self, rank: Rank, name: &str) -> Option<Error> {
        let (me, mut ours, mut theirs) = (self.me, self.own, self.call_of(rank, self.own.number)?);
        if ours.digest == theirs.digest && ours.bytes == theirs.bytes {
            return None;
        }
        // Digests differ for good from the first calls that do.
        while let Some(earlier) = ours.number.checked_sub(1)
            && let (Some(own), Some(other)) = (self.call_of(me, earlier), self.call_of(rank, earlier))
            && own.digest != other.digest
        {
            (ours, theirs) = (own, other);
        }
        let (calls, call) = (contrast(name, [(me, ours), (rank, theirs)]), describe(ours));
        Some(if ours.digest == theirs.digest && theirs.bytes > ours.bytes {
            error!(Truncate, "{calls}")
        } else if call == describe(theirs) {
            let (first, second) = (me.min(rank), me.max(rank));
            error!(NotSame, "on {name}, ranks {first} and {second} made different calls before {call}")
        } else if ours.number == self.own.number {
            error!(NotSame, "{calls}")
        } else {
            error!(NotSame, "earlier {calls}")
        })
    }
}
