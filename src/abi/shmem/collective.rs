//! Collectives, on teams and on active sets.

use super::bytes;
use super::rma::StridedShape;
use super::team::{self, TeamHandle};
use crate::base::Result;
use crate::base::copy::copy;
use crate::base::error::ensure;
use crate::coll::Prefix;
use crate::datatype::{Named, Op};
use crate::shmem::{Call, Context, Team, address, require, runtime, world};

/// Those who take part.
#[derive(Clone, Copy)]
pub enum Participants {
    Team(TeamHandle),
    /// Start, logarithm of the stride, and size; and the work array.
    ActiveSet([i32; 3], *mut u8),
}

impl Participants {
    /// Gives the call's result, which is not zero for `SHMEM_TEAM_INVALID`.
    #[inline(always)]
    fn run(self, call: Call, collective: impl FnOnce(&Team) -> Result<()>) -> i32 {
        let team = match self {
            Self::Team(handle) => handle.find(call),
            Self::ActiveSet(set, work) => Some(team::active_set(set, work, call)),
        };
        let Some(team) = team else { return -1 };
        let _note = call.note();
        call.check(collective(&team));
        0
    }
}

/// `dest`, `source`, the number of elements, and the bytes of each.
pub struct CollectiveData(pub *mut u8, pub *const u8, pub usize, pub usize);

/// Ends the job unless the bytes are symmetric.
fn writable(dest: *const u8, len: usize, call: Call) {
    if len > 0 {
        address::own_offset(dest, len, 1, call);
    }
}

/// The same, but constants will do.
fn readable(source: *const u8, len: usize, call: Call) {
    if len > 0
        && address::find(source, len, world().me()).is_none()
        && !address::is_constant(source, len, world().me())
    {
        writable(source, len, call);
    }
}

#[inline(never)]
pub fn sync_all(call: Call) {
    let world = call.check(runtime::running());
    let _note = call.note();
    call.check(world.team.sync());
}

#[inline(never)]
pub fn barrier_all(call: Call) {
    let world = call.check(runtime::running());
    let _note = call.note();
    call.check(world.barrier());
}

#[inline(never)]
pub fn sync(participants: Participants, call: Call) -> i32 {
    participants.run(call, Team::sync)
}

pub fn barrier(participants: Participants, call: Call) {
    // PEs outside the set may look too.
    Context::main().quiet(call);
    sync(participants, call);
}

#[inline(never)]
pub unsafe fn broadcast(
    participants: Participants,
    CollectiveData(dest, source, count, size): CollectiveData,
    root: i32,
    call: Call,
) -> i32 {
    participants.run(call, |team| {
        let (len, last) = (bytes(count, size), team.members.size - 1);
        ensure!(team.members.get(root).is_some(), Root, "PE_root is {root}, but the PEs are 0 to {last}");
        // An active set leaves the root's `dest` alone.
        let is_copied = root == team.me() && matches!(participants, Participants::Team(_)) && source != dest;
        if root == team.me() {
            readable(source, len, call);
        }
        if root != team.me() || is_copied {
            writable(dest, len, call);
        }
        // SAFETY: both were checked, and the specification keeps them apart.
        unsafe {
            team.broadcast(dest, source, len, root, call)?;
            copy(dest, source, if is_copied { len } else { 0 });
        }
        Ok(())
    })
}

#[inline(never)]
pub unsafe fn collect(
    participants: Participants,
    CollectiveData(dest, source, count, size): CollectiveData,
    call: Call,
) -> i32 {
    participants.run(call, |team| {
        readable(source, bytes(count, size), call);
        // SAFETY: `source` was checked.
        unsafe { team.collect(dest, source, count * size, call) }
    })
}

#[inline(never)]
pub unsafe fn fcollect(
    participants: Participants,
    CollectiveData(dest, source, count, size): CollectiveData,
    call: Call,
) -> i32 {
    participants.run(call, |team| {
        let len = bytes(count, size);
        readable(source, len, call);
        writable(dest, bytes(len, team.members.size as usize), call);
        // SAFETY: both were checked.
        unsafe { team.collect_evenly(dest, source, len, call) }
    })
}

#[inline(never)]
pub unsafe fn alltoalls(
    participants: Participants,
    CollectiveData(dest, source, count, size): CollectiveData,
    to: isize,
    from: isize,
    call: Call,
) -> i32 {
    require!(call, to >= 1 && from >= 1, "dst is {to} and sst is {from}, but both must be at least 1");
    participants.run(call, |team| {
        if count > 0 {
            let all = StridedShape(size, to, from, 1, bytes(count, team.members.size as usize)).strides();
            writable(dest, all.span(all.to, call).1, call);
            readable(source, all.span(all.from, call).1, call);
        }
        // SAFETY: both were checked.
        unsafe { team.all_to_all(dest, source, StridedShape(size, to, from, 1, count).strides(), call) }
    })
}

/// Checks the arrays of a reduction or a scan, and gives their bytes.
fn operands(dest: *mut u8, source: *const u8, count: usize, of: Named, call: Call) -> usize {
    let len = bytes(count, of.size());
    writable(dest, len, call);
    readable(source, len, call);
    let apart = dest.addr().abs_diff(source.addr());
    require!(call, apart == 0 || apart >= len, "dest {dest:p} and source {source:p} overlap in part");
    len
}

#[inline(never)]
unsafe fn combine(
    participants: Participants,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    op: Op,
    of: Named,
    call: Call,
) -> i32 {
    // SAFETY: `operands` checks both.
    participants.run(call, |team| unsafe {
        team.reduce(dest, source, operands(dest, source, count, of, call), op, of)
    })
}

#[inline(never)]
pub unsafe fn reduce(
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    op: Op,
    of: Named,
    call: Call,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { combine(Participants::Team(team), dest, source, count, op, of, call) }
}

#[inline(never)]
pub unsafe fn to_all(
    participants: Participants,
    dest: *mut u8,
    source: *const u8,
    count: i32,
    op: Op,
    of: Named,
    call: Call,
) {
    require!(call, count >= 0, "nreduce is {count}");
    // SAFETY: the caller's promise.
    unsafe { combine(participants, dest, source, count as usize, op, of, call) };
}

#[inline(never)]
pub unsafe fn scan(
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    prefix: Prefix,
    of: Named,
    call: Call,
) -> i32 {
    // SAFETY: `operands` checks both.
    let scan =
        |team: &Team| unsafe { team.scan(dest, source, operands(dest, source, count, of, call), prefix, of) };
    Participants::Team(team).run(call, scan)
}
