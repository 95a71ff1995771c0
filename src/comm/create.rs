//! The constructors that every member of the parent calls. Each is one operation of the parent's team.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Comm, group, values};
use crate::base::{Rank, Result, ensure};
use crate::coll::{Group, Team, TeamGuard};
use crate::p2p::pending;
use crate::runtime::{Context, engine, until};

/// What a member tells the others in a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Proposal {
    pub context: Context,
    pub color: u32,
    pub key: i32,
}

/// The color of a member that wants no new communicator.
const NO_COLOR: u32 = u32::MAX;

impl Proposal {
    pub fn new(color: Option<u32>, key: i32) -> Self {
        Self { context: engine().new_context(), color: color.unwrap_or(NO_COLOR), key }
    }

    /// Returns the proposals of this side, then those of the remote side, if any.
    pub async fn exchange(self, guard: &mut TeamGuard<'_>) -> Result<(Vec<Self>, Vec<Self>)> {
        if guard.team().remote().is_none() {
            return Ok((guard.allgather_value(self).await?, Vec::new()));
        }
        Ok((guard.intra_allgather_value(self).await?, guard.allgather_value(self).await?))
    }
}

impl Comm {
    /// A communicator with the same groups and topology.
    ///
    /// It takes its place among the collectives now, and may outlive its parent.
    pub fn dup(&self) -> impl Future<Output = Result<Self>> + Send + use<> {
        let (team, inherited, topology) =
            (self.team().clone(), self.inherited.clone(), self.topology.clone());
        let number = team.enqueue();
        async move {
            let mut guard = team.enter(number).await;
            let duplicate = match team.remote() {
                None => Team::new(team.group().clone(), first_proposal(&mut guard).await?),
                Some(remote) => {
                    let (ours, theirs) = Proposal::new(None, 0).exchange(&mut guard).await?;
                    let context = values::common_context(ours[0].context, theirs[0].context);
                    Team::inter(team.group().clone(), remote.clone(), context)
                }
            };
            let mut duplicate = Self::new(duplicate, inherited);
            duplicate.topology = topology;
            Ok(duplicate)
        }
    }

    /// One communicator for each color below 2³¹, ordered by key and then by rank.
    ///
    /// On an intercommunicator a color needs members on both sides.
    pub async fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let (ours, theirs) = Proposal::new(color, key).exchange(&mut self.enter().await).await?;
        let team = color.and_then(|color| {
            let (local, context) = colored(self.group(), &ours, color)?;
            let Some(remote) = self.remote() else { return Some(Team::new(local, context)) };
            let (remote, proposal) = colored(remote, &theirs, color)?;
            Some(Team::inter(local, remote, values::common_context(context, proposal)))
        });
        Ok(team.map(|team| self.child(team)))
    }

    /// A communicator for the members of `group`. Others may give a disjoint group, or an empty one.
    pub async fn create(&self, group: &Group) -> Result<Option<Self>> {
        group::require_subset(group, self.group())?;
        let rank = group.rank_of(engine().me());
        let color = rank.and_then(|_| match self.remote() {
            None => self.group().rank_of(group.peer(Rank(0))).map(|first| first.0),
            Some(_) => Some(0),
        });
        let comm = self.split(color, rank.map_or(0, |rank| rank.0 as i32)).await?;
        let agreed = comm.as_ref().is_none_or(|comm| comm.group() == group);
        ensure!(agreed, Group, "the members of the group did not all give that same group");
        Ok(comm)
    }

    /// Returns once all members have called it, and so have finished their earlier collectives.
    pub async fn barrier(&self) -> Result<()> {
        self.enter().await.barrier().await
    }

    /// Like [`Self::barrier`], and every message that has a receive is delivered, also if both requests were freed.
    ///
    /// A send or a receive without a partner is not waited for.
    pub async fn drain(&self) -> Result<()> {
        let (context, mut guard) = (self.context(), self.enter().await);
        until(|| pending::all_announced(context)).await;
        let sent = pending::confirm_remote(context);
        until(|| sent.is_done()).await;
        guard.barrier().await?;
        let senders = self.team().remote().unwrap_or(self.group());
        pending::match_arrivals(context, |peer| senders.rank_of(peer).is_some());
        until(|| pending::all_delivered(context)).await;
        guard.barrier().await
    }

    /// A communicator for the first `size` members of an intracommunicator.
    pub(super) async fn prefix(&self, size: usize) -> Result<Option<Self>> {
        let context = first_proposal(&mut self.enter().await).await?;
        let all = self.group();
        let group = || if size == all.size() { all.clone() } else { all.peers()[..size].to_vec().into() };
        Ok((self.rank().index() < size).then(|| self.child(Team::new(group(), context))))
    }

    pub(super) async fn enter(&self) -> TeamGuard<'_> {
        self.team().enter(self.team().enqueue()).await
    }

    pub(super) fn child(&self, team: Arc<Team>) -> Self {
        Self::new(team, self.inherited.clone())
    }
}

/// Rank 0's proposal, on an intracommunicator.
pub(super) async fn first_proposal(guard: &mut TeamGuard<'_>) -> Result<Context> {
    let mut context = [engine().new_context()];
    guard.bcast_values(&mut context, Rank(0)).await?;
    Ok(context[0])
}

/// The members that gave a color, in their new order, and the proposal of the first.
fn colored(group: &Group, all: &[Proposal], color: u32) -> Option<(Group, Context)> {
    let mut ranks = Vec::from_iter((0..all.len()).filter(|&at| all[at].color == color).map(Rank::at));
    ranks.sort_by_key(|rank| all[rank.index()].key);
    let context = all[ranks.first()?.index()].context;
    // A group keeps its hierarchy, so sharing the parent's saves working that out again.
    if ranks.len() == group.size() && ranks.is_sorted() {
        return Some((group.clone(), context));
    }
    Some((ranks.into_iter().map(|rank| group.peer(rank)).collect(), context))
}
