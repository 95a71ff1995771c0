//! What may live in a segment, and where.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The distance between what different ranks write: two cache lines, since processors fetch them in pairs.
pub const LINE_PAIR: usize = 128;

/// A type that may live in shared memory.
///
/// # Safety
/// It holds no pointers, all zeroes is a valid value, and every byte that changes is in an atomic
/// or an `UnsafeCell`.
pub unsafe trait Shared {}

// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl Shared for AtomicU64 {}
// SAFETY: adds only padding.
unsafe impl<T: Shared> Shared for Padded<T> {}

/// A value with cache lines of its own.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Padded<T>(pub T);

const _: () = assert!(align_of::<Padded<u8>>() == LINE_PAIR && size_of::<Padded<u8>>() == LINE_PAIR);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Raw data. Whatever protocol uses it says who may read and write it when.
#[repr(C, align(128))]
pub struct Bytes(UnsafeCell<[MaybeUninit<u8>; LINE_PAIR]>);

// SAFETY: all in an `UnsafeCell`.
unsafe impl Shared for Bytes {}

impl Bytes {
    /// The first byte of an array.
    #[inline(always)]
    pub fn start(array: &[Self]) -> *mut u8 {
        UnsafeCell::raw_get(array.as_ptr().cast::<UnsafeCell<u8>>())
    }
}

/// The place of an array of `T` in a segment.
pub struct Field<T> {
    pub(super) offset: usize,
    pub(super) len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Field<T> {
    /// Its distance from the start of the layout.
    #[cfg(test)]
    pub fn offset(self) -> usize {
        self.offset
    }

    /// The same field of a layout that starts `at` bytes into its segment.
    #[inline]
    pub fn within(self, at: usize) -> Self {
        assert!(at.is_multiple_of(align_of::<T>()) && at <= isize::MAX as usize);
        Self { offset: self.offset + at, ..self }
    }
}

impl<T> Clone for Field<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Field<T> {}

/// Hands out the places in a segment. Each starts on cache lines of its own.
#[derive(Default)]
pub struct LayoutBuilder {
    size: usize,
}

impl LayoutBuilder {
    /// Adds an array of `len` values.
    pub fn array<T: Shared>(&mut self, len: usize) -> Field<T> {
        let offset = self.size.next_multiple_of(align_of::<T>().max(LINE_PAIR));
        // `Segment::get` trusts that the end of a field does not wrap.
        let end = len.checked_mul(size_of::<T>()).and_then(|bytes| bytes.checked_add(offset));
        self.size = end.filter(|&end| end <= isize::MAX as usize).expect("a layout fits the address space");
        Field { offset, len, element: PhantomData }
    }

    /// The bytes that the layout needs so far.
    pub fn size(&self) -> usize {
        self.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "a layout fits the address space")]
    fn an_array_whose_size_wraps_is_refused() {
        LayoutBuilder::default().array::<AtomicU64>(usize::MAX / 8 + 2);
    }
}
