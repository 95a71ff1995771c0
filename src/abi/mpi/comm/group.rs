//! Groups.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::group::{GROUPS, HELD, lookup};
use crate::comm::{Similarity, group};

pub unsafe fn group_free(handle: &mut MPI_Group) -> Result<()> {
    if *handle != MPI_GROUP_EMPTY && lock(&HELD).release(lookup(*handle, "group")?.identity(), *handle) {
        // SAFETY: the standard forbids using a group while it is freed, and communicators have their own.
        unsafe { GROUPS.remove(*handle, "group") }?;
    }
    *handle = MPI_GROUP_NULL;
    Ok(())
}

pub unsafe fn group_translate_ranks(
    from: &GroupObject,
    count: usize,
    ranks: Array<i32>,
    to: &GroupObject,
    translated: Array<i32>,
) -> Result<()> {
    let translate = |&rank: &i32| {
        if rank == MPI_PROC_NULL {
            return Ok(MPI_PROC_NULL);
        }
        let peer = from.members.peer(group::member(&from.members, rank, "a rank in ranks1")?);
        Ok(to.members.rank_of(peer).map_or(MPI_UNDEFINED, |rank| rank.0 as i32))
    };
    // SAFETY: both have `count` elements. Programs translate in place, so reading ends before writing starts.
    unsafe {
        let results = ranks.read(count)?.iter().map(translate).collect::<Result<Vec<_>>>()?;
        translated.write(count)?.copy_from_slice(&results);
    }
    Ok(())
}

pub fn group_compare(a: &GroupObject, b: &GroupObject) -> Result<i32> {
    Ok(match group::compare(&a.members, &b.members) {
        Similarity::Same => MPI_IDENT,
        Similarity::Reordered => MPI_SIMILAR,
        Similarity::Different => MPI_UNEQUAL,
    })
}

pub fn group_union(a: &GroupObject, b: &GroupObject) -> Result<GroupObject> {
    Ok(GroupObject { members: group::union(&a.members, &b.members), session: a.session.or(b.session) })
}

pub fn group_intersection(a: &GroupObject, b: &GroupObject) -> Result<GroupObject> {
    Ok(a.part(group::intersection(&a.members, &b.members)))
}

pub fn group_difference(a: &GroupObject, b: &GroupObject) -> Result<GroupObject> {
    Ok(a.part(group::difference(&a.members, &b.members)))
}

pub fn group_incl(whole: &GroupObject, ranks: &[i32]) -> Result<GroupObject> {
    Ok(whole.part(group::include(&whole.members, ranks.iter().copied())?))
}

pub fn group_excl(whole: &GroupObject, ranks: &[i32]) -> Result<GroupObject> {
    Ok(whole.part(group::exclude(&whole.members, ranks.iter().copied())?))
}

pub fn group_range_incl(whole: &GroupObject, ranges: &[[i32; 3]]) -> Result<GroupObject> {
    Ok(whole.part(group::include(&whole.members, group::expand(ranges)?)?))
}

pub fn group_range_excl(whole: &GroupObject, ranges: &[[i32; 3]]) -> Result<GroupObject> {
    Ok(whole.part(group::exclude(&whole.members, group::expand(ranges)?)?))
}
