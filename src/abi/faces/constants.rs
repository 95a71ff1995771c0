//! What a face says of itself, and the translators of handles and of sets of constants.
//!
//! The build declares these translators from `table/faces/translators.txt`. It also declares the trait `Constants`,
//! and implements that for each face from its `constants.txt`.

use std::marker::PhantomData;
use std::ops::Range;

use super::c::Handle;
use super::translate::Translate;
use crate::base::{Error, ErrorClass, Result};

/// The facts of a binary interface that its constants do not tell.
pub trait Face: Constants + Copy + 'static {
    /// As `MPI_Get_library_version` gives it.
    const NAME: &str;
    /// As `MPI_Abi_get_version` gives it.
    const VERSION: (i32, i32);
    /// The numbers that no error class has and that the program takes for predefined codes. It may be empty.
    const FREE_CODES: Range<i32>;

    /// What follows the three public fields of a status.
    type StatusTail: Copy + Default;

    /// The private fields of MPICH's status, from such a tail.
    fn read_tail(tail: Self::StatusTail) -> [u32; 2];

    /// # Safety
    /// `tail` can be written.
    unsafe fn write_tail(tail: *mut Self::StatusTail, private: [u32; 2]);

    /// The number that `constants.txt` gives a predefined handle. Any other handle is its own number.
    fn number_of(handle: Handle) -> usize;

    /// The reverse.
    fn handle_of(number: i32) -> Handle;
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

/// One table serves all kinds, so that a handle of the wrong kind is refused as what it is. A small number that is
/// no handle stays itself, which is no handle of MPICH's either.
#[inline(always)]
pub fn handle_inward<F: Face>(handle: Handle) -> i32 {
    let number = F::number_of(handle);
    F::handles().get(number).map_or(number as i32, |&inner| inner)
}

#[cold]
fn invalid(class: ErrorClass, value: i32, name: &str, noun: &str) -> Error {
    Error::new(class, format_args!("{name} is {value}, which is no {noun}"))
}

macro_rules! handles {
    ($name:ident = $pairs:ident) => {
        pub struct $name<F>(PhantomData<F>);

        impl<F: Face> Translate for $name<F> {
            type Outer = Handle;
            type Inner = i32;

            const UNSET: i32 = 0;

            #[inline(always)]
            fn inward(handle: Handle) -> i32 {
                handle_inward::<F>(handle)
            }

            #[inline(always)]
            fn outward(handle: i32) -> Handle {
                F::handle_of(outer_of(F::$pairs, handle).map_or(handle, |&outer| outer))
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
                inner_of(F::$pairs, value).unwrap_or(value)
            }

            #[inline(always)]
            fn outward(value: i32) -> i32 {
                outer_of(F::$pairs, value).map_or(value, |&outer| outer)
            }

            #[inline(always)]
            fn check(value: i32, name: &str) -> Result<()> {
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
