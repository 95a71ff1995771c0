//! The handles of groups. Every empty group is `MPI_GROUP_EMPTY`.
//!
//! A group that is asked for again gets the handle that it has, so that never freeing it costs nothing.

use std::sync::LazyLock;

use super::references::RefCounts;
use super::table::HandleTable;
use crate::abi::support::prelude::*;
use crate::coll::Group;

/// What a handle stands for. A body that returns one gives the program a new handle.
pub struct GroupObject {
    pub members: Group,
    /// The session that it derives from, if any.
    pub session: Option<MPI_Session>,
}

// SAFETY: only calls that need MPI to be running change it.
pub static GROUPS: HandleTable<GroupObject> =
    unsafe { HandleTable::new(MPI_GROUP_NULL, "MPI_GROUP_NULL", "a group", ErrorClass::Group) };
/// By the address of the list of members, which clones share, and the session.
pub static HELD: Mutex<RefCounts<(usize, Option<MPI_Session>)>> = Mutex::new(RefCounts::new());
static EMPTY: LazyLock<GroupObject> =
    LazyLock::new(|| GroupObject { members: Group::range(0), session: None });

pub fn lookup(handle: MPI_Group, name: &str) -> Result<&'static GroupObject> {
    if handle == MPI_GROUP_EMPTY { Ok(&EMPTY) } else { GROUPS.get(handle, name) }
}

impl Output<MPI_Group> for GroupObject {
    fn store(self, to: &mut MPI_Group, _name: &str) -> Result<()> {
        *to = match self.members.size() {
            0 => MPI_GROUP_EMPTY,
            _ if self.members.is_unique() => GROUPS.insert(self)?,
            _ => lock(&HELD).add(self.identity(), || GROUPS.insert(self))?,
        };
        Ok(())
    }
}

impl GroupObject {
    pub fn new(members: &Group, session: Option<MPI_Session>) -> Self {
        Self { members: members.clone(), session }
    }

    pub fn identity(&self) -> (usize, Option<MPI_Session>) {
        (self.members.peers().as_ptr().addr(), self.session)
    }

    pub fn part(&self, members: Group) -> Self {
        Self { members, session: self.session }
    }
}
