//! Arrays of arguments, which become slices once their length is known.

use std::borrow::Cow;
use std::slice;

use super::arg;
use crate::base::Result;

/// An array of the program's. It may be null, or garbage, until a body asks for its elements.
#[derive(Clone, Copy)]
pub struct Array<T> {
    start: *mut T,
    name: &'static str,
}

impl<T> Array<T> {
    #[inline(always)]
    pub fn new(start: *mut T, name: &'static str) -> Self {
        Self { start, name }
    }

    /// # Safety
    /// The array is null or has `len` elements, which nothing changes while the slice is used.
    #[inline(always)]
    pub unsafe fn read<'a>(self, len: usize) -> Result<&'a [T]> {
        if len == 0 {
            return Ok(&[]);
        }
        arg::not_null(self.start, self.name)?;
        // SAFETY: the caller vouches for the elements.
        Ok(unsafe { slice::from_raw_parts(self.start, len) })
    }

    /// # Safety
    /// The array is null or has `len` elements, which nothing else touches while the slice is used.
    #[inline(always)]
    pub unsafe fn write<'a>(self, len: usize) -> Result<&'a mut [T]> {
        if len == 0 {
            return Ok(&mut []);
        }
        arg::not_null(self.start, self.name)?;
        // SAFETY: the caller vouches for the elements.
        Ok(unsafe { slice::from_raw_parts_mut(self.start, len) })
    }
}

/// An array whose elements are wider in the large-count twin.
#[derive(Clone, Copy)]
pub enum CountArray {
    Int(Array<i32>),
    Long(Array<i64>),
}

impl From<Array<i32>> for CountArray {
    fn from(array: Array<i32>) -> Self {
        Self::Int(array)
    }
}

impl From<Array<i64>> for CountArray {
    fn from(array: Array<i64>) -> Self {
        Self::Long(array)
    }
}

impl CountArray {
    /// # Safety
    /// As for [`Array::read`], with more than `index` elements.
    #[inline(always)]
    pub unsafe fn get(self, index: usize) -> Result<i64> {
        // SAFETY: the caller vouches for the elements.
        unsafe {
            Ok(match self {
                Self::Int(array) => array.read(index + 1)?[index].into(),
                Self::Long(array) => array.read(index + 1)?[index],
            })
        }
    }

    /// # Safety
    /// As for [`Array::read`].
    pub unsafe fn read<'a>(self, len: usize) -> Result<Cow<'a, [i64]>> {
        // SAFETY: the caller vouches for the elements.
        unsafe {
            Ok(match self {
                Self::Int(array) => array.read(len)?.iter().map(|&element| i64::from(element)).collect(),
                Self::Long(array) => array.read(len)?.into(),
            })
        }
    }
}
