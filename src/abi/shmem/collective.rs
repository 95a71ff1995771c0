//! Collectives, on teams and on active sets.

use super::bytes;
use super::rma::StridedShape;
use super::team::{self, TeamHandle};
use crate::base::Result;
use crate::base::error::ensure;
use crate::coll::Prefix;
use crate::datatype::{Named, Op};
use crate::shmem::{Call, Context, RawBytes, SymmetricAddress, Team, address, require, runtime, world};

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

/// Ends the job unless the bytes are symmetric. The program leaves them alone during the call.
unsafe fn writable(dest: *const u8, len: usize, call: Call) -> RawBytes<'static> {
    if len > 0 {
        address::own_offset(dest, len, 1, call);
    }
    // SAFETY: symmetric memory is valid, and the caller's promise.
    unsafe { RawBytes::new(dest, len) }
}

/// The same for bytes that are only read, where constants will do.
unsafe fn readable(source: *const u8, len: usize, call: Call) -> RawBytes<'static> {
    let me = world().me();
    if len > 0 && address::find(source, len, me).is_none() && !address::is_constant(source, len, me) {
        address::own_offset(source, len, 1, call);
    }
    // SAFETY: as above.
    unsafe { RawBytes::new(source, len) }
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
        let is_root = root == team.me();
        // SAFETY: the caller's promise.
        let data = unsafe { if is_root { readable(source, len, call) } else { writable(dest, len, call) } };
        // An active set leaves the root's `dest` alone.
        let is_copied = is_root && matches!(participants, Participants::Team(_)) && source != dest;
        // SAFETY: the caller's promise.
        let (own, from) =
            unsafe { (is_copied.then(|| writable(dest, len, call)), SymmetricAddress::new(source)) };
        team.broadcast(data, from, root, call)?;
        own.inspect(|own| own.buffer().copy_from(&data.buffer()));
        Ok(())
    })
}

#[inline(never)]
pub unsafe fn collect(
    participants: Participants,
    CollectiveData(dest, source, count, size): CollectiveData,
    call: Call,
) -> i32 {
    // SAFETY: the caller's promise.
    participants.run(call, |team| unsafe {
        let source = readable(source, bytes(count, size), call);
        team.collect(|len| writable(dest, len, call), SymmetricAddress::new(dest), source, call)
    })
}

#[inline(never)]
pub unsafe fn fcollect(
    participants: Participants,
    CollectiveData(dest, source, count, size): CollectiveData,
    call: Call,
) -> i32 {
    // SAFETY: the caller's promise.
    participants.run(call, |team| unsafe {
        let source = readable(source, bytes(count, size), call);
        let dest = writable(dest, bytes(source.size(), team.members.size as usize), call);
        team.collect_evenly(dest, source, SymmetricAddress::new(source.start()), call)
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
        let all = StridedShape(size, to, from, 1, bytes(count, team.members.size as usize)).strides();
        let (written, read) = (all.span(all.to)?.1, all.span(all.from)?.1);
        // SAFETY: the caller's promise.
        unsafe {
            let at = SymmetricAddress::new(source);
            team.all_to_all(writable(dest, written, call), readable(source, read, call), at, all, call)
        }
    })
}

/// Checks the arrays of a reduction or a scan, and gives their bytes.
unsafe fn operands(
    dest: *mut u8,
    source: *const u8,
    count: usize,
    of: Named,
    call: Call,
) -> [RawBytes<'static>; 2] {
    let len = bytes(count, of.size());
    // SAFETY: the caller's promise.
    let both = unsafe { [writable(dest, len, call), readable(source, len, call)] };
    let apart = dest.addr().abs_diff(source.addr());
    require!(call, apart == 0 || apart >= len, "dest {dest:p} and source {source:p} overlap in part");
    both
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
    // SAFETY: the caller's promise.
    participants.run(call, |team| unsafe { team.reduce(operands(dest, source, count, of, call), op, of) })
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
    // SAFETY: the caller's promise.
    let scan = |team: &Team| unsafe { team.scan(operands(dest, source, count, of, call), prefix, of) };
    Participants::Team(team).run(call, scan)
}
