//! What a communicator holds, and the questions that it answers alone.

use std::sync::{Arc, Mutex, OnceLock};

use super::group::{self, Similarity};
use super::hints::CommHints;
use super::topology::Neighborhood;
use crate::base::{HandlerSlot, Info, Peer, Rank, Result, ensure, error, lock};
use crate::coll::{Group, Team};
use crate::p2p::buffered::Attachment;
use crate::p2p::partitioned::Pairings;
use crate::runtime::{Context, Engine};

/// A communicator. Dropping it is local, and operations under way go on.
pub struct Comm {
    // These three repeat the team's, so that a send follows no pointer for them.
    context: Context,
    rank: Rank,
    targets: Group,
    team: Arc<Team>,
    pub(super) inherited: Inherited,
    pub(super) topology: Option<Arc<Neighborhood>>,
    pub(super) hints: Mutex<CommHints>,
    attachment: OnceLock<Arc<Attachment>>,
    pairings: Pairings,
}

/// What every new communicator takes from its parent.
#[derive(Clone, Default)]
pub(super) struct Inherited {
    pub errhandler: HandlerSlot,
    pub session: Option<i32>,
}

impl Comm {
    /// The communicator of the whole job. A process may have only one at a time.
    pub fn world(engine: &Engine) -> Self {
        Self::new(Team::new(Group::range(engine.job().size), Context::WORLD), Inherited::default())
    }

    /// The communicator of this process alone. A process may have only one at a time.
    pub fn alone(engine: &Engine) -> Self {
        Self::new(Team::new(vec![engine.me()].into(), Context::SELF), Inherited::default())
    }

    pub(super) fn new(team: Arc<Team>, inherited: Inherited) -> Self {
        Self {
            context: team.context(),
            rank: team.rank(),
            targets: team.remote().unwrap_or(team.group()).clone(),
            team,
            inherited,
            topology: None,
            hints: Mutex::default(),
            attachment: OnceLock::new(),
            pairings: Pairings::default(),
        }
    }

    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The size of its own group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        self.context
    }

    #[inline(always)]
    pub fn team(&self) -> &Arc<Team> {
        &self.team
    }

    /// The group that this process is in.
    #[inline]
    pub fn group(&self) -> &Group {
        self.team.group()
    }

    /// The other group, if it is an intercommunicator.
    #[inline]
    pub fn remote(&self) -> Option<&Group> {
        self.team.remote()
    }

    /// The group that sources and destinations name: the remote one, if there is one.
    #[inline(always)]
    pub fn targets(&self) -> &Group {
        &self.targets
    }

    /// The process behind a source or destination.
    #[inline(always)]
    pub fn peer(&self, target: Rank) -> Peer {
        self.targets.peer(target)
    }

    /// Checks a source or destination. `name` is what the caller knows it as.
    #[inline(always)]
    pub fn target(&self, rank: i32, name: &str) -> Result<Rank> {
        group::member(&self.targets, rank, name)
    }

    pub fn require_intra(&self) -> Result<()> {
        ensure!(self.remote().is_none(), Comm, "this call does not take an intercommunicator");
        Ok(())
    }

    pub fn require_inter(&self) -> Result<&Group> {
        self.remote().ok_or_else(|| error!(Comm, "this call needs an intercommunicator"))
    }

    #[inline(always)]
    pub fn errhandler(&self) -> &HandlerSlot {
        &self.inherited.errhandler
    }

    /// The number by which an interface knows the session that it derives from, if any.
    pub fn session(&self) -> Option<i32> {
        self.inherited.session
    }

    /// Where its own buffer for buffered sends is attached.
    pub fn attachment(&self) -> &Arc<Attachment> {
        self.attachment.get_or_init(Arc::default)
    }

    /// What pairs its partitioned sends with their receives.
    pub fn pairings(&self) -> &Pairings {
        &self.pairings
    }

    pub fn compare_groups(&self, other: &Self) -> Similarity {
        let remote = match (self.remote(), other.remote()) {
            (None, None) => Similarity::Same,
            (Some(ours), Some(theirs)) => group::compare(ours, theirs),
            _ => Similarity::Different,
        };
        remote.max(group::compare(self.group(), other.group()))
    }

    /// Its name, byte for byte as it was set. A new communicator's is empty.
    pub fn name(&self) -> Vec<u8> {
        self.team.name()
    }

    /// Names it in this process. Trailing spaces do not count.
    pub fn set_name(&self, name: &[u8]) {
        let end = name.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
        self.team.set_name(&name[..end]);
    }

    /// The hints in force, defaults included.
    pub fn hints(&self) -> Info {
        lock(&self.hints).report()
    }

    /// Takes up those hints that it knows. The others keep their values.
    pub fn set_hints(&self, info: &Info) {
        lock(&self.hints).update(info);
    }
}
