//! Translated copies of the program's variables and arrays. What a call changes goes back when they are dropped.
//!
//! They last only for the call: a body that starts an operation reads its arrays of handles before it returns.
//! The storage for a copy is a variable of its own, so that the compiler can fold the rest away.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::translate::Translate;

/// What a call does with an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    In,
    Out,
    InOut,
}

/// What a call finds in a copy.
///
/// # Safety
/// Unless the call only writes it, the original can be read.
#[inline(always)]
unsafe fn initial<T: Translate>(original: *mut T::Outer, intent: Intent) -> T::Inner {
    // SAFETY: the caller's promise.
    if intent == Intent::Out { T::UNSET } else { T::inward(unsafe { *original }) }
}

pub struct VariableCopy<'a, T: Translate> {
    original: *mut T::Outer,
    intent: Intent,
    before: T::Inner,
    /// What the call gets.
    pub copy: *mut T::Inner,
    storage: PhantomData<&'a mut T::Inner>,
}

impl<'a, T: Translate> VariableCopy<'a, T> {
    /// # Safety
    /// `original` is null, or allows such an access for as long as the result lives.
    #[inline(always)]
    pub unsafe fn new(
        original: *mut T::Outer,
        intent: Intent,
        storage: &'a mut MaybeUninit<T::Inner>,
    ) -> Self {
        let mut variable = Self { original, intent, before: T::UNSET, copy: T::ABSENT, storage: PhantomData };
        if !original.is_null() {
            // SAFETY: the caller's promise.
            variable.before = unsafe { initial::<T>(original, intent) };
            variable.copy = storage.write(variable.before);
        }
        variable
    }
}

impl<T: Translate> Drop for VariableCopy<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.intent != Intent::In && !self.original.is_null() {
            // SAFETY: `new` has written the copy, and the promise made to it covers the original.
            unsafe { T::store(self.before, *self.copy, self.original) };
        }
    }
}

/// An array of up to so many elements is copied to the stack.
const SHORT: usize = 128;

pub struct ArrayCopy<'a, T: Translate> {
    original: *mut T::Outer,
    len: usize,
    intent: Intent,
    /// What the call gets: the storage, or else `_long`.
    pub copy: *mut T::Inner,
    _long: Vec<T::Inner>,
    storage: PhantomData<&'a mut T::Inner>,
}

impl<'a, T: Translate> ArrayCopy<'a, T> {
    /// # Safety
    /// `original` is null, or has `len` elements that allow such an access for as long as the result lives.
    #[inline(always)]
    pub unsafe fn new(
        original: *mut T::Outer,
        len: usize,
        intent: Intent,
        storage: &'a mut MaybeUninit<[T::Inner; SHORT]>,
    ) -> Self {
        let (len, mut copy) =
            if original.is_null() { (0, T::ABSENT) } else { (len, storage.as_mut_ptr().cast()) };
        let mut long = Vec::new();
        if len > SHORT {
            long = Vec::with_capacity(len);
            copy = long.as_mut_ptr();
        }
        // SAFETY: there is room for `len` copies, and the caller vouches for the originals.
        (0..len).for_each(|at| unsafe { copy.add(at).write(initial::<T>(original.add(at), intent)) });
        Self { original, len, intent, copy, _long: long, storage: PhantomData }
    }
}

impl<T: Translate> Drop for ArrayCopy<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        let Self { original, len, intent, copy, .. } = *self;
        for at in 0..if intent == Intent::In { 0 } else { len } {
            // SAFETY: `new` has written the copies, and the promise made to it covers the originals.
            unsafe { T::store(initial::<T>(original.add(at), intent), *copy.add(at), original.add(at)) };
        }
    }
}
