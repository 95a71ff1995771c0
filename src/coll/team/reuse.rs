//! The hierarchies and paths of the last few teams to be freed, for new teams of the same members.
//!
//! Libraries duplicate or split a communicator in each of their calls, and a hierarchy takes longer to make than
//! the few collectives that then run on it. Paths are a pure function of the group, so no other rank can tell.

use std::collections::VecDeque;

use super::traversal::PathCache;
use crate::base::lock::Lock;
use crate::coll::group::Group;

/// Enough for the rows, columns and planes of a grid.
const MOST_KEPT: usize = 4;

/// The newest first.
// SAFETY: the engine is entered by two threads only once they are allowed.
static KEPT: Lock<VecDeque<(Group, PathCache)>> = unsafe { Lock::new(VecDeque::new()) };

/// Keeps the paths of a team that has ended. Its members must be of this job: no other stays mapped.
pub fn keep(group: Group, mut paths: PathCache) {
    paths.reset();
    let mut kept = KEPT.lock();
    kept.truncate(MOST_KEPT - 1);
    kept.push_front((group, paths));
}

/// An equal group and its paths, or else this one and none.
pub fn take(group: Group) -> (Group, PathCache) {
    let mut kept = KEPT.lock();
    let found = kept.iter().position(|(known, _)| *known == group);
    found.and_then(|at| kept.remove(at)).unwrap_or_else(|| (group, PathCache::default()))
}
