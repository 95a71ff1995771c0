//! The constructors that only the new members call.
//!
//! They have no team yet, so the new rank 0's proposal goes down a binomial tree of messages.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use super::communicator::Inherited;
use super::values::{self, Messenger, Purpose};
use super::{Comm, group};
use crate::base::{Rank, Result};
use crate::coll::{Group, Team};
use crate::runtime::{Context, engine};

impl Comm {
    /// A communicator for a part of this one. The tag tells apart calls by different threads.
    pub async fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.require_intra()?;
        group::require_subset(group, self.group())?;
        let team = new_team(group, Purpose::Subgroup.within(self.context()), tag).await?;
        Ok(team.map(|team| self.child(team)))
    }

    /// A communicator with no parent. The label tells apart calls by different threads.
    pub async fn from_group(group: &Group, label: &[u8], session: Option<i32>) -> Result<Option<Self>> {
        // A group may have outlived the communicators that connected its jobs.
        let side = engine().describe_group(group.peers(), Context::WORLD)?;
        let _connected = engine().connect(&side)?;
        let team = new_team(group, context_for(Purpose::Subgroup, (label, &side.members)), 0).await?;
        Ok(team.map(|team| Self::new(team, Inherited { session, ..Inherited::default() })))
    }
}

/// A context on which processes that share no communicator find each other by what they all know.
pub(super) fn context_for(purpose: Purpose, known: impl Hash) -> Context {
    purpose.within(Context::WORLD).derive(BuildHasherDefault::<DefaultHasher>::new().hash_one(known))
}

/// The team of a group, unless this process is no member.
async fn new_team(group: &Group, context: Context, tag: i32) -> Result<Option<Arc<Team>>> {
    let me = engine().me();
    let Some(rank) = group.rank_of(me) else { return Ok(None) };
    let channel = Messenger { context, tag, me: values::source(me) };
    let mut proposal = vec![engine().new_context()];
    if let Some(parent) = parent(rank) {
        proposal = channel.exchange(&[], &[(values::source(group.peer(parent)), 1)]).await?;
    }
    let sends = Vec::from_iter(children(rank, group.size()).map(|child| (group.peer(child), &proposal[..])));
    channel.exchange(&sends, &[]).await?;
    Ok(Some(Team::new(group.clone(), proposal[0])))
}

fn parent(rank: Rank) -> Option<Rank> {
    Some(Rank(rank.0 & rank.0.checked_sub(1)?))
}

/// The head of the largest subtree comes first.
fn children(rank: Rank, size: usize) -> impl Iterator<Item = Rank> {
    let bits = (0..rank.0.trailing_zeros()).rev();
    bits.map(move |bit| Rank(rank.0 | 1 << bit)).filter(move |child| child.index() < size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_but_the_first_is_the_child_of_its_parent_alone() {
        for size in 1..70 {
            let ranks = || (0..size).map(Rank::at);
            let mut down: Vec<_> =
                ranks().flat_map(|r| children(r, size).map(move |child| (child, r))).collect();
            down.sort_unstable();
            assert_eq!(down, Vec::from_iter(ranks().filter_map(|r| Some((r, parent(r)?)))));
            assert_eq!(down.len(), size - 1);
        }
    }
}
