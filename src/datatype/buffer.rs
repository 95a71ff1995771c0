//! A user's buffer, seen as a string of packed bytes.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;

use super::Datatype;
use super::dataloop::{EachRun, Tiling, step};
use crate::base::copy::{Stores, copy};
use crate::base::{Result, ensure, error};

/// No data lives below this address, so a null base with smaller displacements is not `MPI_BOTTOM`.
const LOWEST_ADDRESS: isize = 4096;

/// The size of a piece on the stack, where data must pass through packed form.
pub(super) const STAGE_BYTES: usize = 4096;

/// From runs of this length on, it is faster to find each in the other layout than to pack them all.
const LONG_RUN: usize = 256;

/// An address, a count and a datatype. It borrows the memory for `'a`, and outlives a freed datatype.
///
/// Like a `&'a [Cell<u8>]`, it may be cloned and sliced, and each copy may write. Whatever keeps a buffer
/// beyond a call, as a request does, asks for a `Buffer<'static>`, which [`Self::detach`] gives.
///
/// ```
/// let mut values = vec![0_u8; 8];
/// assert_eq!(rmpi::internal::Buffer::of_mut(&mut values).clone().slice(0, 4).len(), 4);
/// ```
///
/// Neither a clone nor a slice outlives the memory, or passes for detached:
///
/// ```compile_fail,E0505
/// let mut values = vec![0_u8; 8];
/// let half = rmpi::internal::Buffer::of_mut(&mut values).clone().slice(0, 4);
/// drop(values);
/// half.len();
/// ```
///
/// ```compile_fail,E0597
/// let mut values = vec![0_u8; 8];
/// let _: rmpi::internal::Buffer<'static> = rmpi::internal::Buffer::of_mut(&mut values).clone();
/// ```
///
/// ```compile_fail,E0133
/// rmpi::internal::Buffer::of_mut(&mut [0_u8; 8]).detach();
/// ```
#[derive(Clone, Debug)]
pub struct Buffer<'a> {
    base: *mut u8,
    len: usize,
    /// `None` if the packed bytes are the `len` bytes at `base`.
    tiling: Option<Arc<Tiling>>,
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: a buffer is only an address. The types do not keep two threads from writing through clones at once: a buffer
// goes to another thread only with the request or schedule that has taken it over, and no public method writes.
unsafe impl Send for Buffer<'_> {}
// SAFETY: as above.
unsafe impl Sync for Buffer<'_> {}

impl<'a> Buffer<'a> {
    /// Describes `count` items of `ty` at `base`, which is null for `MPI_BOTTOM`.
    ///
    /// # Safety
    /// For `'a`, or as long as the buffer or a clone is in use, that memory must be valid for what is done with it, and
    /// nothing else may touch it in conflict with that.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, count: usize, ty: &Datatype) -> Result<Self> {
        // No flat type is over 32 bytes, so this bound on the count rules out overflow.
        if ty.flat && count <= isize::MAX as usize / 32 && (!base.is_null() || count == 0) {
            return Ok(Self { base, len: count * ty.size, tiling: None, memory: PhantomData });
        }
        // SAFETY: the contract is the same.
        unsafe { Self::laid_out(base, count, ty) }
    }

    #[inline(never)]
    unsafe fn laid_out(base: *mut u8, count: usize, ty: &Datatype) -> Result<Self> {
        ty.check_committed()?;
        let len = ty.size_of(count)?;
        if len == 0 {
            return Ok(Self { base, len, tiling: None, memory: PhantomData });
        }
        let span = ty.span(count)?;
        ensure!(!base.is_null() || span.start >= LOWEST_ADDRESS, Buffer, "the buffer is a null pointer");
        // Displacements may lead from `base` into other allocations.
        let base = ptr::with_exposed_provenance_mut::<u8>(base.expose_provenance());
        let tiling = &ty.compiled().tiling;
        Ok(match tiling.item.as_dense() {
            Some(offset) if count == 1 || tiling.extent == ty.size as isize => {
                Self { base: base.wrapping_offset(offset), len, tiling: None, memory: PhantomData }
            }
            _ => Self { base, len, tiling: Some(tiling.clone()), memory: PhantomData },
        })
    }

    /// Describes `len` contiguous bytes.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub const unsafe fn bytes(base: *mut u8, len: usize) -> Self {
        Self { base, len, tiling: None, memory: PhantomData }
    }

    /// # Safety
    /// As for [`Self::new`].
    pub(super) unsafe fn tiled(base: *mut u8, len: usize, tiling: Option<Arc<Tiling>>) -> Self {
        Self { base, len, tiling, memory: PhantomData }
    }

    #[inline(always)]
    pub(super) fn parts(&self) -> (*mut u8, Option<&Tiling>) {
        (self.base, self.tiling.as_deref())
    }

    /// This and the next as one, if both are contiguous and that starts where this ends.
    pub fn joined(&self, next: &Self) -> Option<Self> {
        let start = ptr::with_exposed_provenance_mut(self.as_contiguous()?.expose_provenance());
        let touches = next.as_contiguous()?.expose_provenance() == self.base.addr() + self.len;
        touches.then(|| Self { base: start, len: self.len + next.len, tiling: None, memory: PhantomData })
    }

    /// Borrows values, to be read or written.
    #[inline(always)]
    pub fn of_mut<T: Pod>(values: &'a mut [T]) -> Self {
        // SAFETY: the borrow is exclusive for `'a`, and any bytes are a `T`.
        unsafe { Self::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
    }

    /// Borrows values, to be read.
    ///
    /// # Safety
    /// Nothing writes through the buffer, its clones or its slices.
    #[inline(always)]
    pub unsafe fn of<T: Pod>(values: &'a [T]) -> Self {
        // SAFETY: the values are only read, and a `Pod` has no padding.
        unsafe { Self::bytes(values.as_ptr().cast_mut().cast(), size_of_val(values)) }
    }

    /// The same buffer without its borrow, for a request or a schedule to take over.
    ///
    /// # Safety
    /// The memory stays valid, and otherwise untouched, until whatever took the buffer over is done with it.
    /// Dropping or forgetting a request does not end its transfer.
    #[inline(always)]
    pub unsafe fn detach(&self) -> &Buffer<'static> {
        // SAFETY: the types differ only in the lifetime, for which the caller answers.
        unsafe { &*ptr::from_ref(self).cast() }
    }

    /// A buffer of no bytes.
    #[inline(always)]
    pub const fn empty() -> Self {
        Self { base: ptr::dangling_mut(), len: 0, tiling: None, memory: PhantomData }
    }

    /// The number of packed bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no packed bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the packed bytes, if the data needs no packing. It may be null if there are none.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.tiling.is_none().then_some(self.base)
    }

    /// Numbers that are the same for buffers made of the same arguments, and differ for other bytes.
    pub fn identity(&self) -> [usize; 3] {
        [self.base.addr(), self.len, self.tiling.as_ref().map_or(0, |tiling| Arc::as_ptr(tiling).addr())]
    }

    /// The address that [`Self::new`] was given with `ty`, for a buffer that has bytes and is no slice.
    pub fn origin(&self, ty: &Datatype) -> *mut u8 {
        self.as_contiguous().map_or(self.base, |start| start.wrapping_offset(-ty.true_lower_bound()))
    }

    /// Copies packed bytes `at..at + len` to `to`.
    ///
    /// # Safety
    /// The range is within the buffer. `to` is valid for `len` bytes, none of them the buffer's.
    #[inline(always)]
    pub unsafe fn pack(&self, at: usize, to: *mut u8, len: usize) {
        debug_assert!(at + len <= self.len);
        // SAFETY: the caller vouches for `to` and the range, and the buffer's maker for its memory.
        unsafe {
            match &self.tiling {
                None => copy(to, self.base.add(at), len),
                Some(tiling) => tiling.copy::<true>(self.base, at, to, len),
            }
        }
    }

    /// Fills packed bytes `at..at + len` from `from`.
    ///
    /// # Safety
    /// The range is within the buffer, which is writable. `from` is valid for `len` bytes, none of
    /// them the buffer's.
    #[inline(always)]
    pub unsafe fn unpack(&self, at: usize, from: *const u8, len: usize) {
        debug_assert!(at + len <= self.len);
        // SAFETY: the caller vouches for `from` and the range, and the buffer's maker for its memory.
        unsafe {
            match &self.tiling {
                None => copy(self.base.add(at), from, len),
                Some(tiling) => tiling.copy::<false>(self.base, at, from.cast_mut(), len),
            }
        }
    }

    /// Packed bytes `at..at + len` as a buffer. Only a cut inside a non-contiguous item allocates.
    ///
    /// # Panics
    /// If the range is not within the buffer.
    #[inline(always)]
    pub fn slice(&self, at: usize, len: usize) -> Self {
        assert!(at <= self.len && len <= self.len - at, "a slice reaches beyond its buffer");
        match &self.tiling {
            None => Self { base: self.base.wrapping_add(at), len, tiling: None, memory: PhantomData },
            Some(tiling) => self.slice_of_tiles(tiling, at, len),
        }
    }

    #[inline(never)]
    fn slice_of_tiles(&self, tiling: &Arc<Tiling>, at: usize, len: usize) -> Self {
        let Tiling { item, extent, skip } = &**tiling;
        let (items, within) = ((skip + at) / item.size(), (skip + at) % item.size());
        let tiling = match within == *skip {
            true => tiling.clone(),
            false => Arc::new(Tiling { item: item.clone(), extent: *extent, skip: within }),
        };
        let base = self.base.wrapping_offset(step(0, items, *extent));
        Self { base, len, tiling: Some(tiling), memory: PhantomData }
    }

    /// Copies as many packed bytes from `other` as both buffers have.
    #[inline]
    pub(crate) fn copy_from(&self, other: &Buffer<'_>) {
        let len = self.len.min(other.len);
        // SAFETY: the range is within both buffers, whose makers vouch for this use of them.
        unsafe {
            match (self.as_contiguous(), other.as_contiguous()) {
                (Some(to), Some(from)) if to.addr().abs_diff(from.addr()) < len => ptr::copy(from, to, len),
                (Some(to), _) => other.pack(0, to, len),
                (None, Some(from)) => self.unpack(0, from, len),
                (None, None) if self.base == other.base => self.copy_in_stages(other, 0..len),
                (None, None) => self.copy_range_from(other, 0..len),
            }
        }
    }

    /// Copies a long range of packed bytes from a buffer that has none of this one's, straight from layout to layout.
    pub(crate) fn copy_range_from(&self, other: &Buffer<'_>, range: Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.len.min(other.len));
        let (mut at, len, runs) = (range.start, range.len(), [self, other].map(Buffer::mean_run));
        // SAFETY: the range is within both buffers, whose makers vouch for this use of them.
        unsafe {
            match (self.as_contiguous(), other.as_contiguous()) {
                (Some(to), Some(from)) => {
                    Stores::String.copy(to.wrapping_add(at), from.wrapping_add(at), len)
                }
                (Some(to), None) => other.pack(at, to.wrapping_add(at), len),
                (None, Some(from)) => self.unpack(at, from.wrapping_add(at), len),
                _ if runs[0].max(runs[1]) < LONG_RUN => self.copy_in_stages(other, range),
                _ if runs[0] >= runs[1] => self.for_each_run(range, |to, len| {
                    other.pack(at, to, len);
                    at += len;
                }),
                _ => other.for_each_run(range, |from, len| {
                    self.unpack(at, from, len);
                    at += len;
                }),
            }
        }
    }

    fn copy_in_stages(&self, other: &Buffer<'_>, range: Range<usize>) {
        assert!(range.end <= self.len.min(other.len));
        let mut stage = MaybeUninit::<[u8; STAGE_BYTES]>::uninit();
        for at in range.clone().step_by(STAGE_BYTES) {
            let piece = STAGE_BYTES.min(range.end - at);
            // SAFETY: the piece is within both buffers and fits the stage.
            unsafe {
                other.pack(at, stage.as_mut_ptr().cast(), piece);
                self.unpack(at, stage.as_ptr().cast(), piece);
            }
        }
    }
}

impl Datatype {
    /// The offsets within which the data of `count` items lies.
    pub fn span(&self, count: usize) -> Result<Range<isize>> {
        if count == 0 || self.size == 0 {
            return Ok(0..0);
        }
        let (one, extent) = (self.map().true_bounds(), self.extent());
        let last = (count - 1) as i128 * extent as i128;
        let (low, high) = (one.start as i128 + last.min(0), one.end as i128 + last.max(0));
        match (isize::try_from(low), isize::try_from(high), isize::try_from(high - low)) {
            (Ok(low), Ok(high), Ok(_)) => Ok(low..high),
            _ => Err(error!(Count, "{count} items with an extent of {extent} bytes overflow an address")),
        }
    }

    /// Calls `visit` with the offset and length of each longest contiguous run that holds packed bytes
    /// `at..at + len` of an array of this type, in packed order. A type of no bytes has no runs.
    pub fn for_each_run(&self, at: usize, len: usize, mut visit: impl FnMut(isize, usize)) {
        if self.size == 0 || len == 0 {
            return;
        }
        let tiling = &self.compiled().tiling;
        if let Some(offset) = tiling.item.as_dense().filter(|_| tiling.extent == self.size as isize) {
            return visit(step(offset, at, 1), len);
        }
        let (mut start, mut held) = (0, 0);
        let mut merge = EachRun(|offset, len| {
            if held > 0 && offset != step(start, held, 1) {
                visit(start, std::mem::take(&mut held));
            }
            if held == 0 {
                start = offset;
            }
            held += len;
        });
        tiling.walk(at, len, &mut merge);
        visit(start, held);
    }
}
