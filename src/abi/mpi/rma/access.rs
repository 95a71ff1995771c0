//! The one-sided operations.
//!
//! Each first tries a fast path on its raw arguments: the same flat type and count on both sides, and a
//! mapped target. That makes no buffer and no error. The standard's rules for the program make every use
//! of its pointers here sound.

use std::ptr;

use crate::abi::mpi::prelude::*;
use crate::abi::support::handles::datatype::DatatypeArgument;
use crate::abi::support::handles::op::ReduceOp;
use crate::base::copy::copy_bulk;
use crate::datatype::{Op, Reducer};
use crate::osc::{MappedRange, TargetBuffer};

/// The program's data, as it gave it. A fast path passes on a new one, which it need not store before it has failed.
#[derive(Clone, Copy)]
pub struct RawOrigin(*mut c_void, i64, MPI_Datatype);

/// The target's rank, displacement, count and datatype, as the program gave them.
#[derive(Clone, Copy)]
pub struct RawTarget(i32, MPI_Aint, i64, MPI_Datatype);

#[inline(always)]
pub fn origin(start: *mut c_void, count: i64, ty: MPI_Datatype, _name: &str) -> Result<RawOrigin> {
    Ok(RawOrigin(start, count, ty))
}

#[inline(always)]
pub fn target(rank: i32, disp: MPI_Aint, count: i64, ty: MPI_Datatype, _name: &str) -> Result<RawTarget> {
    Ok(RawTarget(rank, disp, count, ty))
}

impl RawOrigin {
    #[inline(always)]
    fn matches(self, RawTarget(_, _, count, ty): RawTarget) -> bool {
        // Rules out null and `MPI_IN_PLACE`.
        self.1 == count && self.2 == ty && self.0.addr().cast_signed() > 0
    }

    /// `names` are those of its address and its count.
    unsafe fn buffer(self, names: [&str; 2]) -> Result<Buffer<'static>> {
        // SAFETY: see the top of the file.
        unsafe { datatype::buffer(self.0, arg::count(self.1, names[1])?, self.2, names[0]) }
    }

    unsafe fn origin(self) -> Result<Buffer<'static>> {
        // SAFETY: see the top of the file.
        unsafe { self.buffer(["origin_addr", "origin_count"]) }
    }
}

impl RawTarget {
    #[inline(always)]
    fn mapped(self, object: &WindowObject) -> Option<(MappedRange<'_>, &'static Datatype)> {
        let Self(rank, disp, count, ty) = self;
        let ty = datatype::flat(ty)?;
        let range =
            object.window.mapped_range(rank as usize, disp, (count as usize).checked_mul(ty.size())?)?;
        Some((range, ty))
    }

    /// Runs an operation, unless the target is `MPI_PROC_NULL`.
    #[inline(always)]
    fn with_buffer(
        self,
        object: &WindowObject,
        run: impl FnOnce(TargetBuffer<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self(rank, disp, count, ty) = self;
        let count = arg::count(count, "target_count")?;
        let ty = ty.of(count)?;
        object.target(rank, "target_rank")?.map_or(Ok(()), |rank| run(TargetBuffer { rank, disp, count, ty }))
    }
}

#[inline(always)]
pub unsafe fn put(origin: RawOrigin, target: RawTarget, object: &WindowObject) -> Result<()> {
    let (RawOrigin(start, count, ty), RawTarget(rank, disp, target_count, target_ty)) = (origin, target);
    // SAFETY: see the top of the file. The range has as many bytes as the origin.
    unsafe {
        if origin.matches(target)
            && let Some((range, _)) = target.mapped(object)
        {
            copy_bulk(range.start(), start.cast(), range.bytes());
            return Ok(());
        }
        transfer::<true>(start, count, ty, rank, disp, target_count, target_ty, object)
    }
}

#[inline(always)]
pub unsafe fn get(origin: RawOrigin, target: RawTarget, object: &WindowObject) -> Result<()> {
    let (RawOrigin(start, count, ty), RawTarget(rank, disp, target_count, target_ty)) = (origin, target);
    // SAFETY: see the top of the file. The range has as many bytes as the origin.
    unsafe {
        if origin.matches(target)
            && let Some((range, _)) = target.mapped(object)
        {
            copy_bulk(start.cast(), range.start(), range.bytes());
            return Ok(());
        }
        transfer::<false>(start, count, ty, rank, disp, target_count, target_ty, object)
    }
}

/// Takes single values, so that the fast path does not store them for it.
#[inline(never)]
#[expect(clippy::too_many_arguments, reason = "a struct would be passed in memory")]
unsafe fn transfer<const PUT: bool>(
    start: *mut c_void,
    count: i64,
    ty: MPI_Datatype,
    rank: i32,
    disp: MPI_Aint,
    target_count: i64,
    target_ty: MPI_Datatype,
    object: &WindowObject,
) -> Result<()> {
    // SAFETY: see the top of the file.
    let (origin, window) = (unsafe { RawOrigin(start, count, ty).origin() }?, &object.window);
    let run = |buffer: TargetBuffer<'_>| {
        if PUT { window.put(&origin, buffer) } else { window.get(&origin, buffer) }
    };
    RawTarget(rank, disp, target_count, target_ty).with_buffer(object, run)
}

/// The fast path of an accumulate.
#[inline(always)]
fn mapped_reduction(
    target: RawTarget,
    op: MPI_Op,
    object: &WindowObject,
) -> Option<(MappedRange<'_>, Op, Reducer)> {
    let ((range, ty), op) = (target.mapped(object)?, op::predefined(op)?);
    Some((range, op, Reducer::predefined(op, ty)?))
}

#[inline(never)]
unsafe fn update(
    origin: RawOrigin,
    result: Option<RawOrigin>,
    target: RawTarget,
    op: MPI_Op,
    object: &WindowObject,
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
    let RawOrigin(_, count, ty) = origin;
    // SAFETY: see the top of the file.
    let (origin, result) = unsafe {
        let origin = if op == Op::NoOp { Buffer::empty() } else { origin.origin()? };
        (origin, result.map(|result| result.buffer(["result_addr", "result_count"])).transpose()?)
    };
    target.with_buffer(object, |buffer| {
        if ty != target.3 && !origin.is_empty() && buffer.count > 0 {
            ty.of(count as usize)?.check_operands(op, buffer.ty)?;
        }
        object.window.accumulate(op, &origin, result.as_ref(), buffer)
    })
}

#[inline(always)]
pub unsafe fn accumulate(
    origin: RawOrigin,
    target: RawTarget,
    op: MPI_Op,
    object: &WindowObject,
) -> Result<()> {
    let (RawOrigin(start, count, ty), RawTarget(rank, disp, target_count, target_ty)) = (origin, target);
    // SAFETY: see the top of the file. The range has as many elements as the origin.
    unsafe {
        if origin.matches(target)
            && op != MPI_NO_OP
            && let Some((range, op, reducer)) = mapped_reduction(target, op, object)
        {
            range.accumulate(op, &reducer, start.cast(), ptr::null_mut());
            return Ok(());
        }
        update(RawOrigin(start, count, ty), None, RawTarget(rank, disp, target_count, target_ty), op, object)
    }
}

#[inline(always)]
pub unsafe fn get_accumulate(
    origin: RawOrigin,
    result: RawOrigin,
    target: RawTarget,
    op: MPI_Op,
    object: &WindowObject,
) -> Result<()> {
    let (start, old) = (origin.0, result.0);
    // SAFETY: see the top of the file. The range has as many elements as the result, and as an origin that is used.
    unsafe {
        if (op == MPI_NO_OP || (origin.matches(target) && start != old))
            && result.matches(target)
            && let Some((range, op, reducer)) = mapped_reduction(target, op, object)
        {
            range.accumulate(op, &reducer, start.cast(), old.cast());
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
    object: &WindowObject,
) -> Result<()> {
    let target = RawTarget(rank, disp, 1, ty);
    // SAFETY: see the top of the file. All three are one element.
    unsafe {
        if ((RawOrigin(start, 1, ty).matches(target) && start != old) || op == MPI_NO_OP)
            && RawOrigin(old, 1, ty).matches(target)
            && let Some((range, op, reducer)) = mapped_reduction(target, op, object)
        {
            range.accumulate_one(op, &reducer, start.cast(), old.cast());
            return Ok(());
        }
        update(RawOrigin(start, 1, ty), Some(RawOrigin(old, 1, ty)), RawTarget(rank, disp, 1, ty), op, object)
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
    object: &WindowObject,
) -> Result<()> {
    #[inline(never)]
    unsafe fn slow_path(starts: [*mut c_void; 3], target: RawTarget, object: &WindowObject) -> Result<()> {
        // SAFETY: see the top of the file.
        let one = |at: usize, name| unsafe { datatype::buffer(starts[at], 1, target.3, name) };
        let (new, expected, old) = (one(0, "origin_addr")?, one(1, "compare_addr")?, one(2, "result_addr")?);
        target.with_buffer(object, |buffer| object.window.compare_and_swap(&new, &expected, &old, buffer))
    }
    let target = RawTarget(rank, disp, 1, ty);
    // SAFETY: see the top of the file. All four are one integer.
    unsafe {
        if [new, expected, old].iter().all(|&start| RawOrigin(start, 1, ty).matches(target))
            && let Some((range, ty)) = target.mapped(object)
            && ty.named().is_some_and(|named| named.compares_bytewise())
        {
            range.compare_and_swap(new.cast(), expected.cast(), old.cast());
            return Ok(());
        }
        slow_path([new, expected, old], RawTarget(rank, disp, 1, ty), object)
    }
}

/// The request of an operation that was just issued. It is completed now, which rarely costs anything, unless it
/// `fetches` from another node.
#[inline(always)]
pub fn request_for(
    _issued: (),
    RawTarget(rank, ..): RawTarget,
    object: &WindowObject,
    fetches: bool,
) -> Result<MPI_Request> {
    let mut handle = request::COMPLETE;
    if let Some(task) =
        object.target(rank, "target_rank")?.and_then(|rank| object.window.complete_locally(rank, fetches))
    {
        Operation::running(Execution::Task(task), None).store(&mut handle, "request")?;
    }
    Ok(handle)
}
