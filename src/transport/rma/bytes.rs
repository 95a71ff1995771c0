//! The origin's side of a transfer to or from symmetric memory: contiguous bytes, and blocks at even distances.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::base::Result;
use crate::base::error::error;
use crate::datatype::Buffer;

/// A contiguous [`Buffer`] that fits in two registers.
#[derive(Clone, Copy)]
pub struct RawBytes<'a> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> RawBytes<'a> {
    /// # Safety
    /// As for [`Buffer::new`]. The other side of a transfer is the same bytes, or none of them.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, memory: PhantomData }
    }

    #[inline(always)]
    pub fn of_mut<T: Pod>(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr().cast(), len: size_of_val(values), memory: PhantomData }
    }

    #[inline(always)]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        self.len
    }

    pub fn slice(self, at: usize, len: usize) -> Self {
        assert!(at <= self.len && len <= self.len - at);
        Self { start: self.start.wrapping_add(at), len, ..self }
    }

    #[inline(always)]
    pub fn buffer(self) -> Buffer<'a> {
        // SAFETY: the contract is the same.
        unsafe { Buffer::bytes(self.start, self.len) }
    }

    pub fn zero(self) {
        // SAFETY: its maker vouches for these bytes.
        unsafe { self.start.write_bytes(0, self.len) }
    }
}

/// [`RawBytes`] for the result of an atomic, which fit in one register.
#[derive(Clone, Copy)]
pub struct RawWord<W>(*mut W);

impl<W: Pod> RawWord<W> {
    #[inline(always)]
    pub fn new(bytes: RawBytes<'static>) -> Self {
        assert!(size_of::<W>() <= bytes.len);
        Self(bytes.start.cast())
    }

    #[inline(always)]
    pub fn write(self, value: W) {
        // SAFETY: it has room.
        unsafe { self.0.write_unaligned(value) }
    }

    #[inline(always)]
    pub fn bytes(self) -> RawBytes<'static> {
        RawBytes { start: self.0.cast(), len: size_of::<W>(), memory: PhantomData }
    }
}

/// Blocks at even distances, all in bytes.
#[derive(Clone, Copy)]
pub struct Strides {
    /// From one block to the next, where they are written and where they are read.
    pub to: isize,
    pub from: isize,
    pub size: usize,
    pub count: usize,
}

impl Strides {
    pub fn is_dense(self) -> bool {
        self.to == self.size as isize && self.from == self.to
    }

    /// For the side with a stride: the bytes from its lowest to its first block, and to its end.
    pub fn span(self, stride: isize) -> Result<(usize, usize)> {
        let Some(steps) = self.count.checked_sub(1).filter(|_| self.size > 0) else { return Ok((0, 0)) };
        let last = isize::try_from(steps).ok().and_then(|steps| steps.checked_mul(stride));
        last.and_then(|last| Some((last.min(0).unsigned_abs(), last.unsigned_abs().checked_add(self.size)?)))
            .ok_or_else(|| error!(Arg, "{} blocks {stride} bytes apart exceed the address space", self.count))
    }

    /// Each block's offsets in the spans where it is written and read, and its bytes. Dense ones are joined.
    #[inline(always)]
    pub fn blocks(self) -> impl Iterator<Item = (usize, usize, usize)> {
        let Self { to, from, size, count } = self;
        let (size, count) = if self.is_dense() { (size * count, 1) } else { (size, count as isize) };
        let at = move |n: isize, stride: isize| (n * stride - (count - 1) * stride.min(0)) as usize;
        (0..count).map(move |n| (at(n, to), at(n, from), size))
    }

    /// Copies the blocks from one span to the other.
    pub fn copy<'a>(self, to: RawBytes<'a>, from: RawBytes<'a>) {
        let fits = |stride, bytes: RawBytes<'_>| self.span(stride).is_ok_and(|(_, len)| len <= bytes.len);
        assert!(fits(self.to, to) && fits(self.from, from));
        let (blocks, part) = (self.blocks(), |bytes, at, len| RawBytes::slice(bytes, at, len).buffer());
        // SAFETY: each block lies within both spans.
        let short =
            |(here, there, _), len| unsafe { to.start.add(here).copy_from(from.start.add(there), len) };
        match if self.is_dense() { 0 } else { self.size } {
            1 => blocks.for_each(|block| short(block, 1)),
            2 => blocks.for_each(|block| short(block, 2)),
            4 => blocks.for_each(|block| short(block, 4)),
            8 => blocks.for_each(|block| short(block, 8)),
            _ => blocks.for_each(|(here, there, len)| part(to, here, len).copy_from(&part(from, there, len))),
        }
    }
}
