//! Joining two groups into an intercommunicator, and merging one.
//!
//! The groups may hold jobs that have never met. Then no member returns, and so none sends, before all
//! have connected to the other side's jobs.

use serde::{Serialize, de::DeserializeOwned};

use super::create::Proposal;
use super::from_group::context_for;
use super::values::{self, Messenger, Purpose};
use super::{Comm, group};
use crate::base::{Peer, Rank, Result, ensure, error};
use crate::coll::{Group, Team, TeamGuard};
use crate::job::control::request::IntercommSide;
use crate::p2p::{JobRefs, RemoteGroup};
use crate::runtime::{Awaited, Envelope, awaiting, engine};

/// How one side's leader reaches the other's.
pub struct Bridge {
    channel: Messenger,
    peer: Peer,
    source: Rank,
    /// The other leader's job, if no communicator holds that.
    jobs: JobRefs,
    /// The communicator, the other leader and the tag, if the program has named them.
    known: Option<Envelope>,
}

impl Bridge {
    /// Through a communicator that both leaders are in, where the other is `source`.
    pub fn through(comm: &Comm, source: Rank, tag: i32) -> Self {
        let channel = Messenger { context: Purpose::Bridge.within(comm.context()), tag, me: comm.rank() };
        let known = Some(Envelope { context: comm.context(), source, tag });
        Self { channel, peer: comm.peer(source), source, jobs: JobRefs::default(), known }
    }

    /// Straight to a process that gives the same label.
    pub fn labelled(remote_leader: Peer, label: &[u8]) -> Result<Self> {
        let side = engine().describe_group(&[remote_leader], context_for(Purpose::Bridge, label))?;
        engine().connect(&side).map(Self::to)
    }

    /// To the one process of a remote group. Both must have connected, with the same context.
    pub(super) fn to(RemoteGroup { peers, context, jobs }: RemoteGroup) -> Self {
        let channel = Messenger { context, tag: 0, me: values::source(engine().me()) };
        Self { channel, peer: peers[0], source: values::source(peers[0]), jobs, known: None }
    }

    /// Swaps members with the other leader. The context is the one that both settle on.
    async fn swap_groups(&self, local: &Group) -> Result<IntercommSide> {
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
        let (engine, mut guard) = (engine(), self.enter().await);
        let swapped = match &bridge {
            Some(Ok(bridge)) => Some(bridge.swap_groups(self.group()).await),
            other => other.as_ref().and_then(|bridge| bridge.as_ref().err().cloned().map(Err)),
        };
        let remote: IntercommSide = values::bcast_serialized(&mut guard, swapped, leader).await??;
        let bridge = bridge.transpose()?;

        let (seed, connected) = (engine.job().seed, engine.connect(&remote));
        let is_one_job = remote.members.iter().all(|&(job, _)| job == seed)
            && self.group().peers().iter().all(|&peer| engine.name_of(peer).job == seed);
        if !is_one_job {
            let mut outcome = all_succeed(&mut guard, &connected).await;
            if let Some(bridge) = &bridge {
                outcome = outcome.clone().and(bridge.swap(&outcome).await?);
            }
            let outcome = bridge.is_some().then_some(outcome);
            if let Err(error) = values::bcast_serialized(&mut guard, outcome, leader).await? {
                connected.into_iter().for_each(|other| other.jobs.disconnect());
                bridge.into_iter().for_each(|bridge| bridge.jobs.disconnect());
                return Err(error);
            }
        }
        self.child_with(connected?)
    }

    /// An intercommunicator between this communicator's group and one that it has connected to.
    pub(super) fn child_with(&self, other: RemoteGroup) -> Result<Self> {
        let remote = Group::from(other.peers);
        let shared = group::intersection(self.group(), &remote).size();
        ensure!(shared == 0, Comm, "the two groups must be disjoint, but have {shared} in common");
        Ok(self.child(Team::inter(self.group().clone(), remote, other.context)))
    }

    /// Both sides of an intercommunicator as one group, the side that says `high` last.
    ///
    /// If both say the same and are of one job, the side whose rank 0 has the lower world rank comes first.
    pub async fn merge(&self, high: bool) -> Result<Self> {
        let remote = self.require_inter()?;
        let (ours, theirs) = Proposal::new(None, high.into()).exchange(&mut self.enter().await).await?;
        let mut sides = [(self.group(), ours[0]), (remote, theirs[0])];
        sides.sort_by_key(|(group, proposal)| (proposal.key, engine().name_of(group.peer(Rank(0)))));
        let [(first, proposal), (second, _)] = sides;
        Ok(self.child(Team::new([first.peers(), second.peers()].concat().into(), proposal.context)))
    }
}

/// Gives all members the error of the first that has one.
pub(super) async fn all_succeed<T>(guard: &mut TeamGuard<'_>, mine: &Result<T>) -> Result<()> {
    values::first_error(guard, mine.as_ref().err()).await?.map_or(Ok(()), |(_, error)| Err(error))
}
