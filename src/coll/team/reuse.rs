//! What the last few teams had worked out about their groups, for new teams of the same members.
//!
//! Libraries duplicate or split a communicator in each of their calls, and a hierarchy takes longer to make than
//! the few collectives that then run on it. Ladders are a pure function of the group, so no other rank can tell.

use std::collections::VecDeque;

use super::traversal::Ladders;
use crate::base::lock::{Guard, Lock};
use crate::coll::Group;

/// Enough for the rows, columns and planes of a grid.
const KEPT: usize = 4;

/// The newest first.
fn spares() -> Guard<'static, VecDeque<(Group, Ladders)>> {
    // SAFETY: the engine is entered by two threads only once they are allowed.
    static SPARES: Lock<VecDeque<(Group, Ladders)>> = unsafe { Lock::new(VecDeque::new()) };
    SPARES.lock()
}

/// Keeps the ladders of a team that has ended. Its members must be of this job: no other stays mapped.
pub fn keep(group: Group, mut ladders: Ladders) {
    ladders.vacate();
    let mut spares = spares();
    spares.truncate(KEPT - 1);
    spares.push_front((group, ladders));
}

/// An equal group and its ladders, or else this one and none.
pub fn take(group: Group) -> (Group, Ladders) {
    let mut spares = spares();
    let found = spares.iter().position(|(spare, _)| *spare == group);
    found.and_then(|at| spares.remove(at)).unwrap_or((group, Ladders::default()))
}
