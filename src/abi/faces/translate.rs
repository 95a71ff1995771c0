//! The trait of all translators.

use std::marker::PhantomData;
use std::ptr;

use crate::base::Result;

/// Translates one kind of value between a face and MPICH's interface.
pub trait Translate {
    /// Its type in the face.
    type Outer: Copy;
    /// Its type in MPICH's interface.
    type Inner: Copy + PartialEq;

    /// A value that no call gives, by which an output shows that it was left alone.
    const UNSET: Self::Inner;
    /// What a null pointer to such a value becomes.
    const ABSENT: *mut Self::Inner = ptr::null_mut();

    fn inward(value: Self::Outer) -> Self::Inner;

    fn outward(value: Self::Inner) -> Self::Outer;

    /// Refuses an invalid value that would be valid in MPICH's interface.
    #[inline(always)]
    fn check(_value: Self::Outer, _name: &str) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// The array is null, or has `len` elements.
    unsafe fn check_all(array: *const Self::Outer, len: usize, name: &str) -> Result<()> {
        // SAFETY: the caller vouches for the elements.
        (0..if array.is_null() { 0 } else { len })
            .try_for_each(|at| Self::check(unsafe { *array.add(at) }, name))
    }

    /// Gives the program what a call has made of a value that was `before`.
    ///
    /// # Safety
    /// `to` can be written.
    #[inline(always)]
    unsafe fn store(before: Self::Inner, after: Self::Inner, to: *mut Self::Outer) {
        if after != before {
            // SAFETY: the caller's promise.
            unsafe { to.write(Self::outward(after)) };
        }
    }
}

/// One copy of a translator's code, for the entry points that are not in `table/fast.txt`.
pub struct Outlined<T>(PhantomData<T>);

impl<T: Translate> Translate for Outlined<T> {
    type Outer = T::Outer;
    type Inner = T::Inner;

    const UNSET: T::Inner = T::UNSET;
    const ABSENT: *mut T::Inner = T::ABSENT;

    #[inline(never)]
    fn inward(value: T::Outer) -> T::Inner {
        T::inward(value)
    }

    fn outward(value: T::Inner) -> T::Outer {
        T::outward(value)
    }

    #[inline(never)]
    fn check(value: T::Outer, name: &str) -> Result<()> {
        T::check(value, name)
    }

    #[inline(never)]
    unsafe fn store(before: T::Inner, after: T::Inner, to: *mut T::Outer) {
        // SAFETY: the caller's promise.
        unsafe { T::store(before, after, to) }
    }
}
