//! The one-sided operations.
//!
//! Each first tries a short cut on its raw arguments: the same flat type and count on both sides, and a
//! mapped target. That makes no buffer and no error. The standard's rules for the program make every use
//! of its pointers here sound.

#![expect(clippy::too_many_arguments, reason = "the standard gives them")]

use std::ffi::c_void;
use std::ptr;

use crate::abi::support::arg;
use crate::abi::support::c::*;
use crate::abi::support::handles::datatype::{self, Buffer, DatatypeArgument};
use crate::abi::support::handles::op::{self, ReduceOp};
use crate::abi::support::handles::request;
use crate::abi::support::handles::window::Object;
use crate::abi::support::output::Output;
use crate::base::Result;
use crate::base::copy::copy_bulk;
use crate::base::error::error;
use crate::datatype::Datatype;
use crate::datatype::{Op, Reducer};
use crate::osc::{MappedRange, TargetBuffer};

/// The program's data, as it gave it.
#[derive(Clone, Copy)]
struct OriginArguments(*mut c_void, i64, MPI_Datatype);

/// The target's rank, displacement, count and datatype, as the program gave them.
#[derive(Clone, Copy)]
struct TargetArguments(i32, MPI_Aint, i64, MPI_Datatype);

impl OriginArguments {
    #[inline(always)]
    fn matches(self, TargetArguments(_, _, count, ty): TargetArguments) -> bool {
        // Rules out null and `MPI_IN_PLACE`.
        self.1 == count && self.2 == ty && self.0.addr().cast_signed() > 0
    }

    /// `names` are those of its address and its count.
    unsafe fn buffer(self, names: [&str; 2]) -> Result<Buffer> {
        // SAFETY: see the top of the file.
        unsafe { datatype::buffer(self.0, arg::count(self.1, names[1])?, self.2, names[0]) }
    }

    unsafe fn origin(self) -> Result<Buffer> {
        // SAFETY: see the top of the file.
        unsafe { self.buffer(["origin_addr", "origin_count"]) }
    }
}

impl TargetArguments {
    #[inline(always)]
    fn spot(self, object: &Object) -> Option<(MappedRange<'_>, &'static Datatype)> {
        let Self(rank, disp, count, ty) = self;
        let ty = datatype::flat(ty)?;
        let spot =
            object.window.mapped_range(rank as usize, disp, (count as usize).checked_mul(ty.size())?)?;
        Some((spot, ty))
    }

    /// Runs an operation, unless the target is `MPI_PROC_NULL`.
    #[inline(always)]
    fn with_aim(self, object: &Object, run: impl FnOnce(TargetBuffer<'_>) -> Result<()>) -> Result<()> {
        let Self(rank, disp, count, ty) = self;
        let count = arg::count(count, "target_count")?;
        let ty = ty.of(count)?;
        object.target(rank, "target_rank")?.map_or(Ok(()), |rank| run(TargetBuffer { rank, disp, count, ty }))
    }
}

#[inline(always)]
pub unsafe fn put(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    object: &Object,
) -> Result<()> {
    let (origin, target) =
        (OriginArguments(start, count, ty), TargetArguments(rank, disp, target_count, target_ty));
    // SAFETY: see the top of the file. The spot has as many bytes as the origin.
    unsafe {
        if origin.matches(target)
            && let Some((spot, _)) = target.spot(object)
        {
            copy_bulk(spot.start(), start.cast(), spot.bytes());
            return Ok(());
        }
        transfer::<true>(start, count, ty, rank, disp, target_count, target_ty, object)
    }
}

#[inline(always)]
pub unsafe fn get(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    object: &Object,
) -> Result<()> {
    let (origin, target) =
        (OriginArguments(start, count, ty), TargetArguments(rank, disp, target_count, target_ty));
    // SAFETY: see the top of the file. The spot has as many bytes as the origin.
    unsafe {
        if origin.matches(target)
            && let Some((spot, _)) = target.spot(object)
        {
            copy_bulk(start.cast(), spot.start(), spot.bytes());
            return Ok(());
        }
        transfer::<false>(start, count, ty, rank, disp, target_count, target_ty, object)
    }
}

/// Takes single values, so that the short cut does not store them for it.
#[inline(never)]
unsafe fn transfer<const PUT: bool>(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    object: &Object,
) -> Result<()> {
    // SAFETY: see the top of the file.
    let (origin, window) = (unsafe { OriginArguments(start, count, ty).origin() }?, &object.window);
    let run = |aim: TargetBuffer<'_>| if PUT { window.put(&origin, aim) } else { window.get(&origin, aim) };
    TargetArguments(rank, disp, target_count, target_ty).with_aim(object, run)
}

/// The short cut of an accumulate.
#[inline(always)]
fn bound(target: TargetArguments, op: MPI_Op, object: &Object) -> Option<(MappedRange<'_>, Op, Reducer)> {
    let ((spot, ty), op) = (target.spot(object)?, op::predefined(op)?);
    Some((spot, op, Reducer::predefined(op, ty)?))
}

#[inline(never)]
unsafe fn update(
    origin: OriginArguments,
    result: Option<OriginArguments>,
    target: TargetArguments,
    op: MPI_Op,
    object: &Object,
) -> Result<()> {
    let op = match op::lookup(op, "op")? {
        ReduceOp::Predefined(Op::NoOp) if result.is_none() => {
            Err(error!(Op, "MPI_NO_OP is only for calls that fetch"))
        }
        // With nothing to combine, any operation suits any type. mpi4py probes for these calls in that way.
        ReduceOp::Predefined(op) if op != Op::NoOp && target.2 == 0 => Ok(Op::Replace),
        ReduceOp::Predefined(op) => Ok(op),
        _ => Err(error!(Op, "op was made by the program, but only predefined operations can accumulate")),
    }?;
    let OriginArguments(_, count, ty) = origin;
    // SAFETY: see the top of the file.
    let (origin, result) = unsafe {
        let origin = if op == Op::NoOp { Buffer::empty() } else { origin.origin()? };
        (origin, result.map(|result| result.buffer(["result_addr", "result_count"])).transpose()?)
    };
    target.with_aim(object, |aim| {
        if ty != target.3 && !origin.is_empty() && aim.count > 0 {
            ty.of(count as usize)?.check_operands(op, aim.ty)?;
        }
        object.window.accumulate(op, &origin, result.as_ref(), aim)
    })
}

#[inline(always)]
pub unsafe fn accumulate(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    op: MPI_Op,
    object: &Object,
) -> Result<()> {
    let (origin, target) =
        (OriginArguments(start, count, ty), TargetArguments(rank, disp, target_count, target_ty));
    // SAFETY: see the top of the file. The spot has as many elements as the origin.
    unsafe {
        if origin.matches(target)
            && op != MPI_NO_OP
            && let Some((spot, op, reducer)) = bound(target, op, object)
        {
            spot.accumulate(op, &reducer, start.cast(), ptr::null_mut());
            return Ok(());
        }
        update(
            OriginArguments(start, count, ty),
            None,
            TargetArguments(rank, disp, target_count, target_ty),
            op,
            object,
        )
    }
}

#[inline(always)]
pub unsafe fn get_accumulate(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    old: *mut c_void,
    old_count: i64,
    old_ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    op: MPI_Op,
    object: &Object,
) -> Result<()> {
    let (origin, result) = (OriginArguments(start, count, ty), OriginArguments(old, old_count, old_ty));
    let target = TargetArguments(rank, disp, target_count, target_ty);
    // SAFETY: see the top of the file. The spot has as many elements as the result, and as an origin that is used.
    unsafe {
        if (op == MPI_NO_OP || (origin.matches(target) && start != old))
            && result.matches(target)
            && let Some((spot, op, reducer)) = bound(target, op, object)
        {
            spot.accumulate(op, &reducer, start.cast(), old.cast());
            return Ok(());
        }
        update(origin, Some(result), target, op, object)
    }
}

#[inline(always)]
pub unsafe fn fetch_and_op(
    start: *mut c_void,
    old: *mut c_void,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    op: MPI_Op,
    object: &Object,
) -> Result<()> {
    let target = TargetArguments(rank, disp, 1, ty);
    // SAFETY: see the top of the file. All three are one element.
    unsafe {
        if ((OriginArguments(start, 1, ty).matches(target) && start != old) || op == MPI_NO_OP)
            && OriginArguments(old, 1, ty).matches(target)
            && let Some((spot, op, reducer)) = bound(target, op, object)
        {
            spot.accumulate_one(op, &reducer, start.cast(), old.cast());
            return Ok(());
        }
        update(
            OriginArguments(start, 1, ty),
            Some(OriginArguments(old, 1, ty)),
            TargetArguments(rank, disp, 1, ty),
            op,
            object,
        )
    }
}

#[inline(always)]
pub unsafe fn compare_and_swap(
    new: *mut c_void,
    expected: *mut c_void,
    old: *mut c_void,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    object: &Object,
) -> Result<()> {
    #[inline(never)]
    unsafe fn in_general(starts: [*mut c_void; 3], target: TargetArguments, object: &Object) -> Result<()> {
        // SAFETY: see the top of the file.
        let one = |at: usize, name| unsafe { datatype::buffer(starts[at], 1, target.3, name) };
        let (new, expected, old) = (one(0, "origin_addr")?, one(1, "compare_addr")?, one(2, "result_addr")?);
        target.with_aim(object, |aim| object.window.compare_and_swap(&new, &expected, &old, aim))
    }
    let target = TargetArguments(rank, disp, 1, ty);
    // SAFETY: see the top of the file. All four are one integer.
    unsafe {
        if [new, expected, old].iter().all(|&start| OriginArguments(start, 1, ty).matches(target))
            && let Some((spot, ty)) = target.spot(object)
            && ty.named().is_some_and(|named| named.compares_bytewise())
        {
            spot.compare_and_swap(new.cast(), expected.cast(), old.cast());
            return Ok(());
        }
        in_general([new, expected, old], TargetArguments(rank, disp, 1, ty), object)
    }
}

/// The request of an operation that was just issued. It is completed now, which rarely costs anything, unless it
/// `fetches` from another node.
#[inline(always)]
fn finish(rank: i32, object: &Object, fetches: bool) -> Result<MPI_Request> {
    let mut handle = request::COMPLETE;
    if let Some(task) =
        object.target(rank, "target_rank")?.and_then(|rank| object.window.complete_locally(rank, fetches))
    {
        request::Operation::running(request::Execution::Task(task), None).store(&mut handle, "request")?;
    }
    Ok(handle)
}

pub unsafe fn rput(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    object: &Object,
) -> Result<MPI_Request> {
    // SAFETY: see the top of the file.
    unsafe { put(start, count, ty, rank, disp, target_count, target_ty, object) }?;
    finish(rank, object, false)
}

pub unsafe fn rget(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    object: &Object,
) -> Result<MPI_Request> {
    // SAFETY: see the top of the file.
    unsafe { get(start, count, ty, rank, disp, target_count, target_ty, object) }?;
    finish(rank, object, true)
}

pub unsafe fn raccumulate(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    op: MPI_Op,
    object: &Object,
) -> Result<MPI_Request> {
    // SAFETY: see the top of the file.
    unsafe { accumulate(start, count, ty, rank, disp, target_count, target_ty, op, object) }?;
    finish(rank, object, false)
}

pub unsafe fn rget_accumulate(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    old: *mut c_void,
    old_count: i64,
    old_ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    op: MPI_Op,
    object: &Object,
) -> Result<MPI_Request> {
    // SAFETY: see the top of the file.
    unsafe {
        get_accumulate(
            start,
            count,
            ty,
            old,
            old_count,
            old_ty,
            rank,
            disp,
            target_count,
            target_ty,
            op,
            object,
        )
    }?;
    finish(rank, object, true)
}
