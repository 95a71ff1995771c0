//! The constructors that every member of the parent calls. Each is one turn of the parent's team.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Comm, group, values};
use crate::base::error::ensure;
use crate::base::{Rank, Result};
use crate::coll::{Group, Team, TeamGuard};
use crate::p2p::pending;
use crate::runtime::{Context, engine, until};

/// What a member tells the others in a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Proposal {
    pub context: Context,
    pub colour: u32,
    pub key: i32,
}

/// The colour of a member that wants no new communicator.
const NO_COLOUR: u32 = u32::MAX;

impl Proposal {
    pub fn new(colour: Option<u32>, key: i32) -> Self {
        Self { context: engine().new_context(), colour: colour.unwrap_or(NO_COLOUR), key }
    }

    /// Returns the bids of this side, then those of the remote side, if any.
    pub async fn exchange(self, team: &Team, turn: &mut TeamGuard<'_>) -> Result<(Vec<Self>, Vec<Self>)> {
        let Some(remote) = team.remote() else {
            return Ok((values::allgather(turn, self, team.size()).await?, Vec::new()));
        };
        let ours = values::local_allgather(turn, self, team.size()).await?;
        Ok((ours, values::allgather(turn, self, remote.size()).await?))
    }
}

impl Comm {
    /// A communicator with the same groups and topology.
    ///
    /// It takes its place among the collectives now, and may outlive its parent.
    pub fn dup(&self) -> impl Future<Output = Result<Self>> + Send + use<> {
        let (team, heritage, topology) =
            (self.team().clone(), self.inherited().clone(), self.topology.clone());
        let ticket = team.enqueue();
        async move {
            let mut turn = team.enter(ticket).await;
            let twin = match team.remote() {
                None => Team::new(team.group().clone(), first_proposal(&mut turn).await?),
                Some(remote) => {
                    let (ours, theirs) = Proposal::new(None, 0).exchange(&team, &mut turn).await?;
                    let context = values::common_context(ours[0].context, theirs[0].context);
                    Team::inter(team.group().clone(), remote.clone(), context)
                }
            };
            let mut twin = Self::new(twin, heritage);
            twin.topology = topology;
            Ok(twin)
        }
    }

    /// One communicator for each colour below 2³¹, ordered by key and then by rank.
    ///
    /// On an intercommunicator a colour needs members on both sides.
    pub async fn split(&self, colour: Option<u32>, key: i32) -> Result<Option<Self>> {
        let (ours, theirs) = Proposal::new(colour, key).exchange(self.team(), &mut self.turn().await).await?;
        let team = colour.and_then(|colour| {
            let (local, context) = coloured(self.group(), &ours, colour)?;
            let Some(remote) = self.remote() else { return Some(Team::new(local, context)) };
            let (remote, proposal) = coloured(remote, &theirs, colour)?;
            Some(Team::inter(local, remote, values::common_context(context, proposal)))
        });
        Ok(team.map(|team| self.child(team)))
    }

    /// A communicator for the members of `group`. Others may give a disjoint group, or an empty one.
    pub async fn create(&self, group: &Group) -> Result<Option<Self>> {
        group::require_subset(group, self.group())?;
        let rank = group.rank_of(engine().me());
        let colour = rank.and_then(|_| match self.remote() {
            None => self.group().rank_of(group.peer(Rank(0))).map(|first| first.0),
            Some(_) => Some(0),
        });
        let comm = self.split(colour, rank.map_or(0, |rank| rank.0 as i32)).await?;
        let agreed = comm.as_ref().is_none_or(|comm| comm.group() == group);
        ensure!(agreed, Group, "the members of the group did not all give that same group");
        Ok(comm)
    }

    /// Returns once all members have called it, and so have finished their earlier collectives.
    pub async fn barrier(&self) -> Result<()> {
        self.turn().await.barrier().await
    }

    /// Like [`Self::barrier`], and every message that has a receive is delivered, also if both requests were freed.
    ///
    /// A send or a receive without a partner is not waited for.
    pub async fn drain(&self) -> Result<()> {
        let (context, mut turn) = (self.context(), self.turn().await);
        until(|| pending::all_announced(context)).await;
        let sent = pending::confirm_remote(context);
        until(|| sent.is_done()).await;
        turn.barrier().await?;
        let senders = self.team().remote().unwrap_or(self.group());
        pending::match_arrivals(context, |peer| senders.rank_of(peer).is_some());
        until(|| pending::all_delivered(context)).await;
        turn.barrier().await
    }

    /// A communicator for the first `size` members of an intracommunicator.
    pub(super) async fn prefix(&self, size: usize) -> Result<Option<Self>> {
        let context = first_proposal(&mut self.turn().await).await?;
        Ok((self.rank().index() < size).then(|| {
            let whole = self.group();
            let group =
                if size == whole.size() { whole.clone() } else { whole.peers()[..size].to_vec().into() };
            self.child(Team::new(group, context))
        }))
    }

    pub(super) async fn turn(&self) -> TeamGuard<'_> {
        self.team().enter(self.team().enqueue()).await
    }

    pub(super) fn child(&self, team: Arc<Team>) -> Self {
        Self::new(team, self.inherited().clone())
    }
}

/// Rank 0's proposal, on an intracommunicator.
pub(super) async fn first_proposal(turn: &mut TeamGuard<'_>) -> Result<Context> {
    let mut context = [engine().new_context()];
    values::bcast(turn, &mut context, Rank(0)).await?;
    Ok(context[0])
}

/// The members that bid a colour, in their new order, and the proposal of the first.
fn coloured(group: &Group, bids: &[Proposal], colour: u32) -> Option<(Group, Context)> {
    let mut ranks: Vec<_> = (0..bids.len()).filter(|&at| bids[at].colour == colour).map(Rank::at).collect();
    ranks.sort_by_key(|rank| bids[rank.index()].key);
    let context = bids[ranks.first()?.index()].context;
    // A group keeps its hierarchy, so sharing the parent's saves working that out again.
    let whole = ranks.len() == group.size() && ranks.is_sorted();
    Some((
        if whole { group.clone() } else { ranks.into_iter().map(|rank| group.peer(rank)).collect() },
        context,
    ))
}
