//! What a face says of itself, and the translators of handles and of sets of constants.
//!
//! The build declares these translators from `table/faces/translators.txt`. It also declares the trait `Constants`,
//! and implements that for each face from its `constants.txt`.

use std::marker::PhantomData;
use std::ops::Range;

use super::translate::Translate;
use crate::base::{Error, ErrorClass, Result};
use crate::topo::Level;

/// The facts of a binary interface that its constants do not tell.
pub trait Face: Constants + Copy + 'static {
    /// As `MPI_Get_library_version` gives it.
    const NAME: &str;
    /// The words by which tools know the interface in that text.
    const ALIKE: Option<&str> = None;
    /// As `MPI_Abi_get_version` gives it.
    const VERSION: (i32, i32) = (-1, -1);
    /// Its own values of `split_type`, from 1 on.
    const SPLIT_LEVELS: &[Level] = &[];
    /// The numbers that no error class has and that the program takes for predefined codes. It may be empty.
    const FREE_CODES: Range<i32>;

    /// The type of a file's handle, and that of all others.
    type File: Handle;
    type Handle: Handle;

    /// What follows the three public fields of a status.
    type StatusTail: Copy + Default;

    /// The private fields of MPICH's status, from such a tail.
    fn read_tail(tail: Self::StatusTail) -> [u32; 2];

    /// # Safety
    /// `tail` can be written.
    unsafe fn write_tail(tail: *mut Self::StatusTail, private: [u32; 2]);
}

/// A face's type for handles.
pub trait Handle: Copy + PartialEq + 'static {
    /// MPICH's handle. `numbered` has the predefined ones by their numbers, for a type that needs that.
    fn inner(self, numbered: &[i32]) -> i32;

    /// The handle for one of MPICH's that the face has no constant for.
    fn made(handle: i32) -> Self;

    /// The handle with a number of `constants.txt`.
    #[inline(always)]
    fn predefined(number: i32) -> Self {
        Self::made(number)
    }
}

/// The predefined handles are small numbers, and any other is MPICH's. A small number that is no handle stays itself,
/// which is no handle of MPICH's either.
impl Handle for usize {
    #[inline(always)]
    fn inner(self, numbered: &[i32]) -> i32 {
        numbered.get(self).map_or(self as i32, |&inner| inner)
    }

    #[inline(always)]
    fn made(handle: i32) -> Self {
        handle.cast_unsigned() as Self
    }
}

/// The same in an `int`.
impl Handle for i32 {
    #[inline(always)]
    fn inner(self, numbered: &[i32]) -> i32 {
        usize::made(self).inner(numbered)
    }

    #[inline(always)]
    fn made(handle: i32) -> Self {
        handle
    }
}

/// For each constant of a set, the face's value and MPICH's.
pub type Pairs = &'static [(i32, i32)];

#[inline(always)]
pub fn inner_of(pairs: Pairs, value: i32) -> Option<i32> {
    pairs.iter().find(|pair| pair.0 == value).map(|pair| pair.1)
}

#[inline(always)]
pub fn outer_of(pairs: Pairs, value: i32) -> Option<&'static i32> {
    pairs.iter().find(|pair| pair.1 == value).map(|pair| &pair.0)
}

/// Whether all values of a set are, as with ranks and tags. Then one comparison lets an ordinary one pass.
const fn are_negative(pairs: Pairs) -> bool {
    match pairs {
        [] => true,
        [(outer, inner), rest @ ..] => *outer < 0 && *inner < 0 && are_negative(rest),
    }
}

#[cold]
fn invalid(class: ErrorClass, value: i32, name: &str, noun: &str) -> Error {
    Error::new(class, format_args!("{name} is {value}, which is no {noun}"))
}

macro_rules! handles {
    ($name:ident = $pairs:ident, $numbered:ident) => {
        pub struct $name<F>(PhantomData<F>);

        impl<F: Face> Translate for $name<F> {
            type Outer = F::Handle;
            type Inner = i32;

            const UNSET: i32 = 0;

            #[inline(always)]
            fn inward(handle: F::Handle) -> i32 {
                handle.inner(F::$numbered)
            }

            #[inline(always)]
            fn outward(handle: i32) -> F::Handle {
                outer_of(F::$pairs, handle).map_or(Handle::made(handle), |&number| Handle::predefined(number))
            }
        }
    };
}

macro_rules! numbers {
    ($name:ident = $pairs:ident, $class:ident, $noun:literal) => {
        #[allow(dead_code, reason = "of some sets only the pairs are used")]
        pub struct $name<F>(PhantomData<F>);

        impl<F: Face> Translate for $name<F> {
            type Outer = i32;
            type Inner = i32;

            const UNSET: i32 = i32::MIN;

            #[inline(always)]
            fn inward(value: i32) -> i32 {
                if const { are_negative(F::$pairs) } {
                    if value >= 0 {
                        return value;
                    }
                    std::hint::cold_path();
                }
                inner_of(F::$pairs, value).unwrap_or(value)
            }

            #[inline(always)]
            fn outward(value: i32) -> i32 {
                outer_of(F::$pairs, value).map_or(value, |&outer| outer)
            }

            #[inline(always)]
            fn check(value: i32, name: &str) -> Result<()> {
                if const { are_negative(F::$pairs) } && value >= 0 {
                    return Ok(());
                }
                if outer_of(F::$pairs, value).is_some() && inner_of(F::$pairs, value).is_none() {
                    return Err(invalid(ErrorClass::$class, value, name, $noun));
                }
                Ok(())
            }
        }
    };
}

macro_rules! bits {
    ($name:ident = $pairs:ident) => {
        pub struct $name<F>(PhantomData<F>);

        impl<F: Face> Translate for $name<F> {
            type Outer = i32;
            type Inner = i32;

            const UNSET: i32 = i32::MIN;

            #[inline(always)]
            fn inward(value: i32) -> i32 {
                permuted(value, F::$pairs.iter().copied())
            }

            fn outward(value: i32) -> i32 {
                permuted(value, F::$pairs.iter().map(|&(outer, inner)| (inner, outer)))
            }
        }
    };
}

/// Moves the bits that it knows. Any other stays, and the sign bit takes the place of one that would become valid.
#[inline(always)]
fn permuted(value: i32, moves: impl Iterator<Item = (i32, i32)>) -> i32 {
    if value == 0 {
        return 0;
    }
    let (known, valid, moved) = moves.fold((0, 0, 0), |(known, valid, moved), (from, to)| {
        (known | from, valid | to, if value & from == 0 { moved } else { moved | to })
    });
    value & !known | moved | if value & !known & valid == 0 { 0 } else { i32::MIN }
}

include!(concat!(env!("OUT_DIR"), "/translators.rs"));
