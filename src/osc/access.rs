//! The operations. Each checks all that it can refuse before it touches any memory.
//!
//! Contiguous data towards a mapped target in an open epoch has a fast path, which only says whether it
//! applies. All else, and every error, takes the general path.

use super::window::{Flavor, Window, or_abort};
use crate::base::error::{ensure, error};
use crate::base::{Rank, Result};
use crate::datatype::{Buffer, Datatype, Named, Op};
use crate::transport::rma::{Accumulate, ArrayShape, MappedRange, TargetArray, Transfer, WIDEST};

/// The data at the target of an operation.
#[derive(Clone, Copy)]
pub struct TargetBuffer<'a> {
    /// A rank of the window.
    pub rank: Rank,
    /// In that rank's units; in a dynamic window, an address.
    pub disp: i64,
    pub count: usize,
    pub ty: &'a Datatype,
}

impl Window {
    /// The fast path: `len` bytes at a displacement, if they are mapped and may be accessed at once.
    #[inline(always)]
    pub fn mapped_range(&self, rank: usize, disp: i64, len: usize) -> Option<MappedRange<'_>> {
        let target = self.targets.get(rank)?;
        let range = target.key.get()?.mapped_range((disp as usize).checked_mul(target.part.unit)?, len)?;
        self.admit(target).then_some(range)
    }

    /// [`Self::mapped_range`] in a window that has allocated its memory, or else why the access is refused. `None` if
    /// the bytes are on another node.
    #[inline(always)]
    pub fn require_mapped_range(&self, rank: Rank, disp: i64, len: usize) -> Result<Option<MappedRange<'_>>> {
        #[cold]
        fn prepare(window: &Window, rank: Rank, disp: i64, len: usize) -> Result<Option<MappedRange<'_>>> {
            window.locate(TargetBuffer { rank, disp, count: len, ty: Named::Byte.datatype() })?;
            window.key(rank)?;
            Ok(window.mapped_range(rank.index(), if len == 0 { 0 } else { disp }, len))
        }
        self.mapped_range(rank.index(), disp, len)
            .map_or_else(|| prepare(self, rank, disp, len), |range| Ok(Some(range)))
    }

    /// Writes a buffer to the start of the target's. It may be reused at once.
    pub fn put(&self, origin: &Buffer<'_>, target: TargetBuffer<'_>) -> Result<()> {
        let (len, room) = (origin.len(), target.ty.size_of(target.count)?);
        ensure!(len <= room, Truncate, "the origin has {len} bytes, but the target only {room}");
        self.locate(target)?.map_or(Ok(()), |array| array.transfer(Transfer::Put(origin)))
    }

    /// Fills the start of a buffer, by the next flush or the end of the epoch.
    pub fn get(&self, origin: &Buffer<'static>, target: TargetBuffer<'_>) -> Result<()> {
        let (len, room) = (target.ty.size_of(target.count)?, origin.len());
        ensure!(len <= room, Truncate, "the target has {len} bytes, but the origin only {room}");
        self.locate(target)?.map_or(Ok(()), |array| array.transfer(Transfer::Get(origin)))
    }

    /// Combines `origin` into the target, element by element. `result` gets what was there, as from a get.
    pub fn accumulate(
        &self,
        op: Op,
        origin: &Buffer<'_>,
        result: Option<&Buffer<'static>>,
        target: TargetBuffer<'_>,
    ) -> Result<()> {
        let (accumulate, len) = (Accumulate::new(op, target.ty)?, target.ty.size_of(target.count)?);
        let (given, unit) = (if op == Op::NoOp { 0 } else { origin.len() }, accumulate.unit());
        ensure!(given <= len, Truncate, "the origin has {given} bytes, but the target only {len}");
        let is_whole = given % unit == 0;
        ensure!(is_whole, Type, "the origin has {given} bytes, but the target's elements have {unit}");
        let room = result.map_or(len, Buffer::len);
        ensure!(len <= room, Truncate, "the target has {len} bytes, but the result only {room}");
        let Some(array) = self.locate(target)? else { return Ok(()) };
        if result.is_some() && given < len {
            or_abort(array.accumulate((&Accumulate::new(Op::NoOp, target.ty)?, origin, result), given..len));
        }
        or_abort(array.accumulate((&accumulate, origin, result), 0..given));
        Ok(())
    }

    /// Replaces the one element of the target if it is as expected. `result` gets what was there, as from a get.
    pub fn compare_and_swap(
        &self,
        new: &Buffer<'_>,
        expected: &Buffer<'_>,
        result: &Buffer<'static>,
        target: TargetBuffer<'_>,
    ) -> Result<()> {
        let (accumulate, len) = (Accumulate::compare_and_swap(target.ty)?, target.ty.size());
        let Some(array) = self.locate(target)? else { return Ok(()) };
        let mut operands = [0_u8; WIDEST];
        let operands = Buffer::of_mut(&mut operands[..2 * len]);
        operands.copy_from(new);
        operands.slice(len, len).copy_from(expected);
        or_abort(array.accumulate((&accumulate, &operands, Some(result)), 0..len));
        Ok(())
    }

    /// Checks the epoch and the range, and counts the operation as issued. `None` if the target has no bytes.
    #[inline]
    fn locate<'a>(&'a self, target: TargetBuffer<'a>) -> Result<Option<TargetArray<'a>>> {
        let TargetBuffer { rank, disp, count, ty } = target;
        ty.check_committed()?;
        let epoch = self.require_access(rank)?;
        let array = ArrayShape::new(count, ty)?.map(|shape| {
            let key = self.key(rank)?;
            let array = if self.flavor == Flavor::Dynamic {
                let end_of = |address| self.own.remote.as_ref()?.region_end(&self.remote_rank(rank), address);
                key.attached_array(disp as usize, &shape, end_of)?
            } else {
                ensure!(disp >= 0, Disp, "target_disp is {disp}, but must not be negative");
                let part = &self.targets[rank.index()].part;
                let offset = i128::from(disp) * part.unit as i128;
                key.array(offset, &shape).ok_or_else(|| {
                    let (span, size) = (shape.span_at(offset), part.key.len);
                    let (first, last) = (span.start, span.end - 1);
                    error!(RmaRange, "the access is to bytes {first} to {last}, but rank {rank} has {size}")
                })?
            };
            key.remote().inspect(|queue| self.extend_lock_all(queue));
            Ok(array)
        });
        array.transpose().inspect(|_| self.note_operation(epoch))
    }
}
