//! The calls that open and close epochs.

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::group;
use crate::abi::support::handles::window::Object;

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
pub fn win_fence(assert: i32, object: &Object) -> Result<()> {
    check(assert)?;
    object.window.fence(assert & MPI_MODE_NOSUCCEED == 0)
}

pub fn win_post(group: &group::Object, assert: i32, object: &Object) -> Result<()> {
    check(assert)?;
    object.window.post(&group.members)
}

pub fn win_start(group: &group::Object, assert: i32, object: &Object) -> Result<()> {
    check(assert)?;
    object.window.start(&group.members)
}

pub fn win_complete(object: &Object) -> Result<()> {
    object.window.complete()
}

pub fn win_wait(object: &Object) -> Result<()> {
    object.window.wait()
}

pub fn win_test(object: &Object) -> Result<bool> {
    object.window.test()
}

#[inline(always)]
pub fn win_lock(lock_type: i32, rank: i32, assert: i32, object: &Object) -> Result<()> {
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
pub fn win_unlock(rank: i32, object: &Object) -> Result<()> {
    let Some(rank) = object.target(rank, "rank")? else { return Ok(()) };
    object.window.unlock(rank)
}

pub fn win_lock_all(assert: i32, object: &Object) -> Result<()> {
    check(assert)?;
    object.window.lock_all(assert & MPI_MODE_NOCHECK == 0)
}

pub fn win_unlock_all(object: &Object) -> Result<()> {
    object.window.unlock_all()
}

#[inline(always)]
pub fn win_flush(rank: i32, object: &Object) -> Result<()> {
    let Some(rank) = object.target(rank, "rank")? else { return Ok(()) };
    object.window.flush(rank, true)
}

#[inline(always)]
pub fn win_flush_local(rank: i32, object: &Object) -> Result<()> {
    let Some(rank) = object.target(rank, "rank")? else { return Ok(()) };
    object.window.flush(rank, false)
}

#[inline(always)]
pub fn win_flush_all(object: &Object) -> Result<()> {
    object.window.flush_all(true)
}

#[inline(always)]
pub fn win_flush_local_all(object: &Object) -> Result<()> {
    object.window.flush_all(false)
}

#[inline(always)]
pub fn win_sync(object: &Object) -> Result<()> {
    object.window.sync();
    Ok(())
}
