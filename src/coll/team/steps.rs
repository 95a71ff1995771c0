//! The steps that an operation takes: by messages, through the hierarchy, or in one round.

use super::state::{Team, TeamGuard};
use super::traversal::{FlatLevel, Traversal};
use crate::base::copy::LINE;
use crate::base::{Error, Result};
use crate::coll::exchange::messenger::StepMessenger;
use crate::coll::exchange::rounds::WIDE;
use crate::coll::group::Group;
use crate::coll::select::CallParams;
use crate::job::tuning::{Algorithm, Choice, Collective};
use crate::p2p::inquiry::Step;

impl<'a> TeamGuard<'a> {
    /// Overrides the tuning of the general algorithms. All ranks must do so alike.
    pub fn force(&mut self, choice: Choice) {
        self.forced = Some(choice);
    }

    /// Keeps a few short steps of a small team from counting towards a board, which costs as much as hundreds of them.
    pub fn avoid_board(&mut self) {
        if self.team().size() <= WIDE {
            let usual = tuned(self.team(), CallParams::new(Collective::Barrier, 0));
            self.force(Choice { algorithm: Algorithm::Messages, ..usual });
        }
    }

    #[inline(always)]
    pub(in crate::coll) fn is_inter(&self) -> bool {
        self.team().remote().is_some()
    }

    /// Starts a step of messages within this rank's own group.
    #[inline(always)]
    pub(in crate::coll) fn within(&mut self) -> StepMessenger<'a> {
        self.messenger(false, self.team().group())
    }

    /// Starts a step of messages with the remote group, or within the only one.
    pub(in crate::coll) fn across(&mut self) -> StepMessenger<'a> {
        self.messenger(self.is_inter(), self.team().targets())
    }

    #[inline(always)]
    fn messenger(&mut self, remote: bool, group: &'a Group) -> StepMessenger<'a> {
        let (team, steps) = (self.team(), &mut self.steps[usize::from(remote)]);
        *steps = steps.wrapping_add(1);
        let tag = (steps.wrapping_add(self.digest) << 1 | u32::from(remote)) as i32 & i32::MAX;
        StepMessenger::new(team.rank(), Step { operation: team.operation(), tag, sizes: 0 }, group)
    }

    #[inline(always)]
    pub(in crate::coll) fn choice(&self, params: CallParams) -> Choice {
        match self.forced {
            Some(choice) => choice,
            None => tuned(self.team(), params),
        }
    }

    /// Starts a step through the hierarchy of this rank's own group, which has at least two members.
    /// [`Traversal::start`] must follow.
    #[inline(always)]
    pub(in crate::coll) fn traverse(&mut self, params: CallParams) -> Traversal<'_> {
        let (team, messenger, mut choice) = (self.team(), self.within(), self.choice(params));
        if params.bytes > choice.fragment && team.size() == 2 {
            // A pair trades its banks, which pays only if the last fragment fills as much of one as the next first.
            let even = params.bytes.div_ceil(params.bytes.div_ceil(choice.fragment)).next_multiple_of(LINE);
            choice.fragment = even.next_multiple_of(params.indivisible.max(1)).min(choice.fragment);
        }
        let mut op = self.paths.traverse(team.engine, messenger, params, choice, self.digest);
        op.is_persistent = team.is_persistent();
        op.path.levels().iter().for_each(|level| op.exchanges[level.exchange].is_blocking = self.is_blocking);
        op
    }

    /// Takes a step through the hierarchy only to fail in it, so that the others get an error rather than wrong data.
    #[cold]
    pub(in crate::coll) async fn fail_step(&mut self, params: CallParams, error: Error) -> Result<()> {
        if self.team().size() > 1 {
            // The first error is the one to report.
            let _ = self.traverse(params).start().await;
        }
        Err(error)
    }

    /// Starts the same step as one round, if the team is one subgroup with a board and `accept` gives a
    /// value. Otherwise nothing has happened.
    #[inline(always)]
    pub(in crate::coll) fn flat_level<T>(
        &mut self,
        params: CallParams,
        accept: impl FnOnce(&mut FlatLevel<'_>) -> Option<T>,
    ) -> Option<(FlatLevel<'_>, T)> {
        let team = Some(self.team()).filter(|team| team.remote().is_none())?;
        let mut flat = self.paths.flat_level(
            params,
            self.digest,
            #[inline(always)]
            || tuned(team, params),
        )?;
        let value = accept(&mut flat)?;
        // Another member may take this step in full, and the tags of later ones must agree.
        self.steps[0] = self.steps[0].wrapping_add(1);
        Some((flat, value))
    }
}

#[inline(always)]
fn tuned(team: &Team, params: CallParams) -> Choice {
    team.tuning.choose(&team.engine.job().locality, params.collective, params.bytes, team.size())
}
