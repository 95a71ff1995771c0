//! The guards of a window, and the operations.
//!
//! Puts and gets hold the same latches as accumulates, so that no two operations race. Another rank reaches
//! this one's elements only under their lock, or while this one is in a fence or exposed. [`Local`] rules
//! out all three.

use std::ops::{Deref, DerefMut};
use std::{fmt, ptr, thread};

use bytemuck::Pod;

use super::Window;
use crate::api::note;
use crate::api::op::{
    BitXor, Predefined,
    sealed::{Kernel, Sealed},
};
use crate::base::error::ensure;
use crate::base::{Rank, Result};
use crate::datatype::{Buffer, Named, Op, Reducer};
use crate::osc::{self, MappedRange, TargetBuffer};

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Fence,
    Lock(Rank),
    LockAll,
    Start { is_exposed: bool },
}

/// The right to access other ranks' elements, until it is dropped.
///
/// An operation is complete when it returns. It names its `target`, and an `offset` in elements. It fails,
/// and touches nothing, if the epoch is not towards that rank or the elements are not all within its part.
///
/// A put or get that overlaps another rank's put may see or leave a mixture of both.
#[must_use = "the epoch closes when this is dropped"]
pub struct Epoch<'w, T> {
    window: &'w Window<T>,
    kind: Kind,
}

impl<'w, T: Pod> Epoch<'w, T> {
    pub(super) fn new(window: &'w Window<T>, kind: Kind) -> Self {
        Self { window, kind }
    }

    /// Writes `data` to the target.
    #[doc(alias = "MPI_Put")]
    #[inline]
    pub fn put(&self, data: &[T], target: usize, offset: usize) -> Result<()> {
        let _call = note!(self.window.open.0, MPI_Put);
        // SAFETY: the data is as long as the spot, and nothing is fetched.
        unsafe {
            self.apply(
                Kernel(Op::Replace, Named::Byte),
                data.as_ptr(),
                ptr::null_mut(),
                data.len(),
                target,
                offset,
            )
        }
    }

    /// Fills `buffer` from the target.
    #[doc(alias = "MPI_Get")]
    #[inline]
    pub fn get(&self, buffer: &mut [T], target: usize, offset: usize) -> Result<()> {
        let _call = note!(self.window.open.0, MPI_Get);
        // SAFETY: the buffer is as long as the spot, any bytes are a `T`, and there are no operands.
        unsafe {
            self.apply(
                Kernel(Op::NoOp, Named::Byte),
                ptr::null(),
                buffer.as_mut_ptr(),
                buffer.len(),
                target,
                offset,
            )
        }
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
        let _call = note!(self.window.open.0, MPI_Accumulate);
        // SAFETY: the data is as long as the spot, and the kernel is one for `T`.
        unsafe { self.apply(op.kernel(), data.as_ptr(), ptr::null_mut(), data.len(), target, offset) }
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
        let _call = note!(self.window.open.0, MPI_Get_accumulate);
        let (len, room) = (data.len(), old.len());
        ensure!(len == room, Count, "data has {len} elements, but old has {room}");
        // SAFETY: both are as long as the spot, and the kernel is one for `T`.
        unsafe { self.apply(op.kernel(), data.as_ptr(), old.as_mut_ptr(), len, target, offset) }
    }

    /// Combines `value` into one element, and returns what that was.
    #[doc(alias = "MPI_Fetch_and_op")]
    #[inline]
    pub fn fetch_and_op(&self, value: T, op: impl Predefined<T>, target: usize, offset: usize) -> Result<T> {
        let (_call, mut old) = (note!(self.window.open.0, MPI_Fetch_and_op), value);
        // SAFETY: all are one element, and the kernel is one for `T`.
        unsafe { self.apply(op.kernel(), &value, &mut old, 1, target, offset) }?;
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
        let (_call, mut old) = (note!(self.window.open.0, MPI_Compare_and_swap), new);
        let Some(spot) = self.spot(1, target, offset)? else {
            let mut all = [new, expected, old];
            // SAFETY: each is one `T`, any bytes are one, and the operation is over when `across` returns.
            let one = |it: *mut T| unsafe { Buffer::bytes(it.cast(), size_of::<T>()) };
            let [new, expected, old] = all.each_mut().map(|it| one(it));
            let swap = |window: &osc::Window, aim: TargetBuffer<'_>| {
                window.compare_and_swap(&new, &expected, &old, aim)
            };
            return self.across(Sealed::<T>::kernel(&BitXor).1, 1, target, offset, swap).map(|()| all[2]);
        };
        // SAFETY: all four are one `T`, which its bound makes an integer.
        unsafe {
            spot.compare_and_swap(
                (&raw const new).cast(),
                (&raw const expected).cast(),
                (&raw mut old).cast(),
            )
        };
        Ok(old)
    }

    /// # Safety
    /// As for [`MappedRange::accumulate`], on `len` elements.
    #[inline(always)]
    unsafe fn apply(
        &self,
        Kernel(op, named): Kernel,
        operands: *const T,
        old: *mut T,
        len: usize,
        target: usize,
        offset: usize,
    ) -> Result<()> {
        let (spot, reducer) = (self.spot(len, target, offset)?, Reducer::new(op, named.datatype())?);
        let Some(spot) = spot else {
            let buffer = |start: *mut T| {
                // SAFETY: the caller's promise, and the operation is over when `across` returns.
                (!start.is_null()).then(|| unsafe { Buffer::bytes(start.cast(), len * size_of::<T>()) })
            };
            let (operands, old) = (buffer(operands.cast_mut()).unwrap_or(Buffer::empty()), buffer(old));
            return self.across(named, len, target, offset, |window, aim| {
                window.accumulate(op, &operands, old.as_ref(), aim)
            });
        };
        // SAFETY: the caller's promise.
        unsafe { spot.accumulate(op, &reducer, operands.cast(), old.cast()) };
        Ok(())
    }

    /// Issues an operation on elements of another node that [`Self::spot`] has checked, and completes it.
    #[cold]
    fn across(
        &self,
        named: Named,
        len: usize,
        target: usize,
        offset: usize,
        issue: impl FnOnce(&osc::Window, TargetBuffer<'_>) -> Result<()>,
    ) -> Result<()> {
        let (window, rank, ty) = (&self.window.open.0.window, Rank::at(target), named.datatype());
        let issued = issue(
            window,
            TargetBuffer { rank, disp: offset as i64, count: len * size_of::<T>() / ty.size(), ty },
        );
        window.complete_at_target(rank);
        issued
    }

    #[inline(always)]
    fn spot(&self, len: usize, target: usize, offset: usize) -> Result<Option<MappedRange<'w>>> {
        let core = &self.window.open.0;
        let disp = i64::try_from(offset).unwrap_or(i64::MAX);
        core.window.require_mapped_range(core.member(target, "target")?, disp, len * size_of::<T>())
    }
}

impl<T> Drop for Epoch<'_, T> {
    fn drop(&mut self) {
        let (core, window) = (&self.window.open.0, &self.window.open.0.window);
        let (_call, closed) = match self.kind {
            Kind::Lock(target) => (note!(core, MPI_Win_unlock), window.unlock(target)),
            Kind::LockAll => (note!(core, MPI_Win_unlock_all), window.unlock_all()),
            // These wait for other ranks, which must not keep a panic from ending the job.
            _ if thread::panicking() => return,
            Kind::Fence => (note!(core, MPI_Win_fence), window.fence(false)),
            Kind::Start { .. } => (note!(core, MPI_Win_complete), window.complete()),
        };
        self.window.is_entered.set(closed.is_err() || matches!(self.kind, Kind::Start { is_exposed: true }));
    }
}

/// Keeps this rank's elements open to the ranks that [`Window::post`] named. Its drop waits for them.
#[must_use = "dropping it waits for the origins"]
pub struct Exposure<'w, T>(&'w Window<T>);

impl<'w, T: Pod> Exposure<'w, T> {
    pub(super) fn new(window: &'w Window<T>) -> Self {
        Self(window)
    }

    /// [`Window::start`], while this rank is exposed itself.
    pub fn start(&mut self, targets: &[usize]) -> Result<Epoch<'_, T>> {
        let core = &self.0.open.0;
        let _call = note!(core, MPI_Win_start);
        core.window.start(&core.subgroup(targets)?)?;
        Ok(Epoch::new(self.0, Kind::Start { is_exposed: true }))
    }
}

impl<T> Drop for Exposure<'_, T> {
    fn drop(&mut self) {
        let _call = note!(self.0.open.0, MPI_Win_wait);
        // An access epoch that was forgotten is still open, and makes the window refuse any other.
        self.0.is_entered.set(thread::panicking() || self.0.open.0.window.wait().is_err());
    }
}

/// This rank's own elements, which no other rank can access until it is dropped.
///
/// The slice cannot outlive it:
///
/// ```compile_fail,E0505
/// let mut window = rmpi::init().unwrap().window::<u8>(1).unwrap();
/// let local = window.local().unwrap();
/// let slice: &[u8] = &local;
/// drop(local);
/// assert_eq!(slice, [0]);
/// ```
pub struct Local<'w, T> {
    elements: *mut [T],
    _lock: Epoch<'w, T>,
}

impl<'w, T: Pod> Local<'w, T> {
    pub(super) fn new(lock: Epoch<'w, T>) -> Self {
        let part = lock.window.open.0.window.own_part();
        Self {
            elements: ptr::slice_from_raw_parts_mut(part.base.cast(), part.size / size_of::<T>()),
            _lock: lock,
        }
    }
}

impl<T: Pod> Deref for Local<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the part is aligned for `T` and initialised, and nobody else reaches it: see the top.
        unsafe { &*self.elements }
    }
}

impl<T: Pod> DerefMut for Local<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { &mut *self.elements }
    }
}

impl<T> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("window", self.window).field("kind", &self.kind).finish()
    }
}

impl<T> fmt::Debug for Exposure<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exposure").field(self.0).finish()
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
