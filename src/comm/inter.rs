//! Joining two groups into an intercommunicator, and merging one.
//!
//! The groups may hold jobs that have never met. Then no member returns, and so none sends, before all
//! have connected to the other side's jobs.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::create::Proposal;
use super::from_group::context_for;
use super::values::{self, Messenger, Purpose};
use super::{Comm, group};
use crate::base::error::{ensure, error};
use crate::base::{Peer, Rank, Result};
use crate::coll::{Group, Team, TeamGuard};
use crate::job::control::request::IntercommSide;
use crate::p2p::{JobRefs, RemoteGroup};
use crate::runtime::{Awaited, awaiting};
use crate::runtime::{Envelope, engine};

/// How one side's leader reaches the other's.
pub struct Bridge {
    channel: Messenger,
    peer: Peer,
    source: Rank,
    /// The other leader's job, if no communicator holds that.
    hold: JobRefs,
    /// The communicator, the other leader and the tag, if the program has named them.
    known: Option<Envelope>,
}

impl Bridge {
    /// Through a communicator that both leaders are in.
    pub fn through(comm: &Comm, remote_leader: Rank, tag: i32) -> Self {
        let channel = Messenger { context: Purpose::Bridge.within(comm.context()), tag, me: comm.rank() };
        let known = Some(Envelope { context: comm.context(), source: remote_leader, tag });
        Self {
            channel,
            peer: comm.peer(remote_leader),
            source: remote_leader,
            hold: JobRefs::default(),
            known,
        }
    }

    /// Straight to a process that gives the same label.
    pub fn labelled(remote_leader: Peer, label: &[u8]) -> Result<Self> {
        let engine = engine();
        Ok(Self::to(
            engine.connect(&engine.describe_group(&[remote_leader], context_for(Purpose::Bridge, label))?)?,
        ))
    }

    /// To the one process of a party. Both must have met each other, with the same context.
    pub(super) fn to(RemoteGroup { peers, context, jobs: hold }: RemoteGroup) -> Self {
        let channel = Messenger { context, tag: 0, me: values::source(engine().me()) };
        Self { channel, peer: peers[0], source: values::source(peers[0]), hold, known: None }
    }

    /// Swaps members with the other leader. The context is the one that both settle on.
    async fn cross(&self, local: &Group) -> Result<IntercommSide> {
        let ours = engine().describe_group(local.peers(), engine().new_context())?;
        let theirs = self.swap(&ours).await?;
        Ok(IntercommSide { context: ours.context.min(theirs.context), ..theirs })
    }

    async fn swap<T: Serialize + DeserializeOwned>(&self, ours: &T) -> Result<T> {
        let mut swap = std::pin::pin!(self.channel.swap(self.peer, self.source, ours));
        std::future::poll_fn(|waker| {
            if let Some(known) = self.known {
                awaiting(|| Awaited::Private(self.channel.context, "the remote leader", known));
            }
            swap.as_mut().poll(waker)
        })
        .await
    }
}

impl Comm {
    /// An intercommunicator between this communicator's group and another that does the same.
    ///
    /// Only the leader calls `bridge`. If that fails, so does the call on its whole side.
    pub async fn join(&self, leader: Rank, bridge: impl FnOnce() -> Result<Bridge>) -> Result<Self> {
        self.require_intra()?;
        let bridge = (self.rank() == leader).then(bridge);
        let own_error = bridge.as_ref().and_then(|bridge| bridge.as_ref().err().cloned());
        let unreached = |_| error!(Arg, "the local leader, rank {leader}, could not reach the remote one");
        let joined = self.join_over(leader, bridge.map(|bridge| bridge.map_err(unreached))).await;
        own_error.map_or(joined, Err)
    }

    /// The same, where the leader has a bridge, or an error for all.
    pub(super) async fn join_over(&self, leader: Rank, bridge: Option<Result<Bridge>>) -> Result<Self> {
        let (engine, mut turn) = (engine(), self.turn().await);
        let crossed = match &bridge {
            Some(Ok(bridge)) => Some(bridge.cross(self.group()).await),
            other => other.as_ref().and_then(|bridge| bridge.as_ref().err().cloned().map(Err)),
        };
        let remote: IntercommSide = values::bcast_serialized(&mut turn, crossed, leader).await??;
        let bridge = bridge.transpose()?;

        let (seed, mut met) = (engine.job().seed, engine.connect(&remote));
        let is_one_job = remote.members.iter().all(|&(job, _)| job == seed)
            && self.group().peers().iter().all(|&peer| engine.name_of(peer).job == seed);
        if !is_one_job {
            let mut outcome = self.all_succeed(&mut turn, &met).await;
            if let Some(bridge) = &bridge {
                outcome = outcome.clone().and(bridge.swap(&outcome).await?);
            }
            if let Err(error) =
                values::bcast_serialized(&mut turn, bridge.is_some().then_some(outcome), leader).await?
            {
                let holds = [
                    std::mem::replace(&mut met, Err(error)).ok().map(|met| met.jobs),
                    bridge.map(|it| it.hold),
                ];
                holds.into_iter().flatten().for_each(JobRefs::disconnect);
            }
        }
        self.child_with(met?)
    }

    /// An intercommunicator between this communicator's group and a party that it has met.
    pub(super) fn child_with(
        &self,
        RemoteGroup { peers, context, jobs: _hold }: RemoteGroup,
    ) -> Result<Self> {
        let remote = Group::from(peers);
        let shared = group::intersection(self.group(), &remote).size();
        ensure!(shared == 0, Comm, "the two groups must be disjoint, but have {shared} in common");
        Ok(self.child(Team::inter(self.group().clone(), remote, context)))
    }

    /// Gives all members the error of the first that has one.
    pub(super) async fn all_succeed<T>(&self, turn: &mut TeamGuard<'_>, mine: &Result<T>) -> Result<()> {
        let failed = values::allgather(turn, u8::from(mine.is_err()), self.size()).await?;
        let Some(first) = failed.iter().position(|&failed| failed != 0).map(Rank::at) else { return Ok(()) };
        let error = mine.as_ref().err().filter(|_| self.rank() == first).cloned();
        Err(values::bcast_serialized(turn, error, first).await?)
    }

    /// Both sides of an intercommunicator as one group, the side that says `high` last.
    ///
    /// If both say the same and are of one job, the side whose rank 0 has the lower world rank comes first.
    pub async fn merge(&self, high: bool) -> Result<Self> {
        let remote = self.require_inter()?;
        let (ours, theirs) =
            Proposal::new(None, high.into()).exchange(self.team(), &mut self.turn().await).await?;
        let mut sides = [(self.group(), ours[0]), (remote, theirs[0])];
        sides.sort_by_key(|(group, bid)| (bid.key, engine().name_of(group.peer(Rank(0)))));
        let [(first, bid), (second, _)] = sides;
        Ok(self.child(Team::new([first.peers(), second.peers()].concat().into(), bid.context)))
    }
}
