//! The operations of an epoch. Puts and gets take the same locks as accumulates, so that no two operations race.

use std::{ptr, slice};

use bytemuck::Pod;

use super::Epoch;
use crate::api::note;
use crate::api::op::sealed::{Kernel, Sealed};
use crate::api::op::{BitXor, Predefined};
use crate::base::{Rank, Result, ensure};
use crate::datatype::{Buffer, Named, Op, Reducer};
use crate::osc::{self, MappedRange, TargetBuffer};

/// A target, and an offset in its elements.
type Location = (usize, usize);
type Issue<'a> = &'a dyn Fn(&osc::Window, TargetBuffer<'_>) -> Result<()>;

impl<'w, T: Pod> Epoch<'w, T> {
    /// Writes `data` to the target.
    #[doc(alias = "MPI_Put")]
    #[inline]
    pub fn put(&self, data: &[T], target: usize, offset: usize) -> Result<()> {
        let _call = note!(self.handle(), MPI_Put);
        self.apply(Kernel::PUT, data, None, (target, offset))
    }

    /// Fills `buffer` from the target.
    #[doc(alias = "MPI_Get")]
    #[inline]
    pub fn get(&self, buffer: &mut [T], target: usize, offset: usize) -> Result<()> {
        let _call = note!(self.handle(), MPI_Get);
        self.apply(Kernel::GET, &[], Some(buffer), (target, offset))
    }

    /// Combines `data` into the target's elements. Each is updated atomically.
    ///
    /// A closure cannot serve as the operation:
    ///
    /// ```compile_fail,E0277
    /// let mut window = rmpi::init().unwrap().window::<i32>(1).unwrap();
    /// window.lock_all().unwrap().accumulate(&[1], |a: i32, b: i32| a - b, 0, 0);
    /// ```
    #[doc(alias = "MPI_Accumulate")]
    #[inline]
    pub fn accumulate(&self, data: &[T], op: impl Predefined<T>, target: usize, offset: usize) -> Result<()> {
        let _call = note!(self.handle(), MPI_Accumulate);
        self.apply(op.kernel(), data, None, (target, offset))
    }

    /// Like [`Self::accumulate`], and writes what the elements were to `old`, which is as long as `data`.
    #[doc(alias = "MPI_Get_accumulate")]
    pub fn get_accumulate(
        &self,
        data: &[T],
        old: &mut [T],
        op: impl Predefined<T>,
        target: usize,
        offset: usize,
    ) -> Result<()> {
        let _call = note!(self.handle(), MPI_Get_accumulate);
        let (len, room) = (data.len(), old.len());
        ensure!(len == room, Count, "data has {len} elements, but old has {room}");
        self.apply(op.kernel(), data, Some(old), (target, offset))
    }

    /// Combines `value` into one element, and returns what that was.
    #[doc(alias = "MPI_Fetch_and_op")]
    #[inline]
    pub fn fetch_and_op(&self, value: T, op: impl Predefined<T>, target: usize, offset: usize) -> Result<T> {
        let (_call, mut old) = (note!(self.handle(), MPI_Fetch_and_op), value);
        self.apply(op.kernel(), &[value], Some(slice::from_mut(&mut old)), (target, offset))?;
        Ok(old)
    }

    /// Replaces an integer by `new` if it is `expected`, and returns what it was.
    ///
    /// ```compile_fail,E0277
    /// let mut window = rmpi::init().unwrap().window::<f64>(1).unwrap();
    /// window.lock_all().unwrap().compare_and_swap(0.0, 1.0, 0, 0);
    /// ```
    #[doc(alias = "MPI_Compare_and_swap")]
    #[inline]
    pub fn compare_and_swap(&self, expected: T, new: T, target: usize, offset: usize) -> Result<T>
    where
        BitXor: Predefined<T>,
    {
        let (_call, mut old) = (note!(self.handle(), MPI_Compare_and_swap), new);
        let Some(range) = self.mapped(1, (target, offset))? else {
            let (mut all, named) = ([[new], [expected], [old]], Sealed::<T>::kernel(&BitXor).1);
            let [new, expected, old] = all.each_mut().map(|value| Buffer::of_mut(value));
            self.remote(named, 1, (target, offset), &|window, at| {
                // SAFETY: `remote` completes the operation.
                window.compare_and_swap(&new, &expected, unsafe { old.detach() }, at)
            })?;
            return Ok(all[2][0]);
        };
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        // SAFETY: all four are one `T`, which its bound makes an integer.
        unsafe { range.compare_and_swap(new, expected, (&raw mut old).cast()) };
        Ok(old)
    }

    /// Combines `data` into the target's elements, and writes what they were to `old`.
    #[inline(always)]
    fn apply(&self, kernel: Kernel<T>, data: &[T], old: Option<&mut [T]>, at: Location) -> Result<()> {
        let (op, named, len) = (kernel.0, kernel.1, old.as_ref().map_or(data.len(), |old| old.len()));
        assert!(op == Op::NoOp || data.len() == len);
        let (range, reducer) = (self.mapped(len, at)?, Reducer::new(op, named.datatype())?);
        let Some(range) = range else {
            // SAFETY: an accumulate only reads its operands.
            let (data, old) = (unsafe { Buffer::of(data) }, old.map(Buffer::of_mut));
            return self.remote(named, len, at, &|window, at| {
                // SAFETY: `remote` completes the operation.
                window.accumulate(op, &data, old.as_ref().map(|old| unsafe { old.detach() }), at)
            });
        };
        let old = old.map_or(ptr::null_mut(), |old| old.as_mut_ptr().cast());
        // SAFETY: the kernel is one for `T`, and each slice that it uses is as long as the range.
        unsafe { range.accumulate(op, &reducer, data.as_ptr().cast(), old) };
        Ok(())
    }

    /// Issues an operation on elements that [`Self::mapped`] has checked, and completes it.
    #[cold]
    fn remote(&self, named: Named, len: usize, (target, offset): Location, issue: Issue<'_>) -> Result<()> {
        let (window, rank, ty) = (self.handle().window(), Rank::at(target), named.datatype());
        let count = len * size_of::<T>() / ty.size();
        let issued = issue(window, TargetBuffer { rank, disp: offset as i64, count, ty });
        window.complete_at_target(rank);
        issued
    }

    /// Checks an access. `None` if the target is on another node.
    #[inline(always)]
    fn mapped(&self, len: usize, (target, offset): Location) -> Result<Option<MappedRange<'w>>> {
        let (handle, disp) = (self.handle(), i64::try_from(offset).unwrap_or(i64::MAX));
        handle.window().require_mapped_range(handle.member(target, "target")?, disp, len * size_of::<T>())
    }
}
