//! The calls that open and close epochs.

use crate::abi::mpi::prelude::*;

/// Programs pass the assertions of one call to another, so each takes any of a window's.
#[inline(always)]
fn check(assert: i32) -> Result<()> {
    const ALL: i32 =
        MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
    #[cold]
    fn refusal(assert: i32) -> Error {
        error!(Assert, "assert is {assert}, which is not made of the MPI_MODE_NO* constants")
    }
    if assert & !ALL == 0 { Ok(()) } else { Err(refusal(assert)) }
}

#[inline(always)]
pub fn win_fence(assert: i32, object: &WindowObject) -> Result<()> {
    check(assert)?;
    object.window.fence(assert & MPI_MODE_NOSUCCEED == 0)
}

pub fn win_post(group: &GroupObject, assert: i32, object: &WindowObject) -> Result<()> {
    check(assert)?;
    object.window.post(&group.members)
}

pub fn win_start(group: &GroupObject, assert: i32, object: &WindowObject) -> Result<()> {
    check(assert)?;
    object.window.start(&group.members)
}

#[inline(always)]
pub fn win_lock(lock_type: i32, rank: i32, assert: i32, object: &WindowObject) -> Result<()> {
    #[cold]
    fn refusal(lock_type: i32) -> Error {
        error!(Locktype, "lock_type is {lock_type}, but must be MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")
    }
    if lock_type != MPI_LOCK_SHARED && lock_type != MPI_LOCK_EXCLUSIVE {
        return Err(refusal(lock_type));
    }
    check(assert)?;
    let Some(rank) = object.target(rank, "rank")? else { return Ok(()) };
    object.window.lock(rank, lock_type == MPI_LOCK_EXCLUSIVE, assert & MPI_MODE_NOCHECK == 0)
}

#[inline(always)]
pub fn win_unlock(rank: i32, object: &WindowObject) -> Result<()> {
    let Some(rank) = object.target(rank, "rank")? else { return Ok(()) };
    object.window.unlock(rank)
}

pub fn win_lock_all(assert: i32, object: &WindowObject) -> Result<()> {
    check(assert)?;
    object.window.lock_all(assert & MPI_MODE_NOCHECK == 0)
}

#[inline(always)]
pub fn win_flush(rank: i32, object: &WindowObject, at_target: bool) -> Result<()> {
    let Some(rank) = object.target(rank, "rank")? else { return Ok(()) };
    object.window.flush(rank, at_target)
}
