//! Teams of PEs, and the collectives by which the library itself agrees among them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

use super::Members;
use crate::base::error::ensure;
use crate::base::{Peer, Result};
use crate::coll::{self, Blocks, forms};
use crate::datatype::{Buffer, Named, Op, Reducer};
use crate::runtime;

/// A team that this PE is in.
pub struct Team {
    pub members: Members,
    /// Whether they are all on this node.
    pub(super) is_local: bool,
    pub(super) collectives: Arc<coll::Team>,
    /// The splits so far, which all members count alike.
    splits: AtomicU64,
}

impl Team {
    /// Reports call it by its `name`.
    pub(super) fn new(members: Members, context: runtime::Context, name: &str) -> Self {
        let collectives = coll::Team::new(members.iter().map(Peer).collect(), context);
        collectives.set_name(name.as_bytes());
        let is_local = !members.iter().any(|pe| runtime::engine().is_remote(Peer(pe)));
        Self { members, is_local, collectives, splits: AtomicU64::new(0) }
    }

    /// This PE's number in it.
    #[inline(always)]
    pub fn me(&self) -> i32 {
        self.collectives.rank().index() as i32
    }

    /// The team of some members, if this PE is one. All call it, and name sets that are equal or disjoint.
    pub fn split(&self, members: Members) -> Option<Self> {
        let context = self.collectives.context().derive(self.splits.fetch_add(1, Relaxed));
        members.number_of(runtime::engine().me().0)?;
        Some(Self::new(members, context, &format!("the team of {members}")))
    }

    /// The team of some members, of which this PE is one. Only they call it, and once for each `salt`.
    pub fn active_set(&self, members: Members, salt: u64) -> Self {
        let words = [u64::MAX, members.start.into(), members.stride as u64, members.size.into(), salt];
        let context = words.into_iter().fold(self.collectives.context(), runtime::Context::derive);
        Self::new(members, context, &format!("the active set of {members}"))
    }

    /// Returns once all members have called it. Then each sees what the others on its node stored or queued.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.collectives.run(&forms::Barrier {})
    }

    /// Each member's value.
    pub fn all_gather<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        let mut all = vec![mine; self.members.size as usize];
        let blocks = Blocks::split(&Buffer::of_mut(&mut all), self.members.size as usize);
        self.collectives.run_internal(&forms::Allgather { mine: None, blocks })?;
        Ok(all)
    }

    /// The greatest of all members' values, element by element.
    pub fn all_max<T: AsMut<[usize]>>(&self, mut values: T) -> Result<T> {
        let result = Buffer::of_mut(values.as_mut());
        let reducer = Reducer::new(Op::Max, Named::UnsignedLong.datatype())?;
        self.collectives.run_internal(&forms::Allreduce { mine: None, result, reducer })?;
        Ok(values)
    }

    /// A barrier that fails unless all members bring the same `size`, and the same `choice` of `what`. It says whether
    /// all have voted yes.
    pub(super) fn agree(&self, size: usize, choice: usize, what: &str, vote: bool) -> Result<bool> {
        let [most, not_least, last, not_first, veto] =
            self.all_max([size, !size, choice, !choice, usize::from(!vote)])?;
        let least = !not_least;
        ensure!(least == most, NotSame, "the PEs ask for different sizes, from {least} to {most} bytes");
        ensure!(last == !not_first, NotSame, "the PEs name different {what}");
        Ok(veto == 0)
    }
}
