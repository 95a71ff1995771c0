//! Error codes. A face has fewer than MPICH's interface, and so less room for the serial number that finds a message.
//!
//! Classes are a set of constants. What the program adds lies above the last code of both, and is left as it is.
//! Any other number that a callback returns reaches the program unchanged: if MPICH's interface would take it for a
//! code, it travels there with its sign bit set.

use std::marker::PhantomData;

use super::constants::{Class, Face, inner_of};
use super::translate::Translate;
use crate::abi::support::errcode::{self, CLASS_BITS};
use crate::abi::support::prelude::*;
use crate::abi::support::raise::{RaiseOn, raise};

/// A code with a message is the first of the face's free codes, plus `slot * CLASSES + class`.
pub const CLASSES: i32 = 128;

/// An error code or class. Without `IS_CHECKED`, any number that the program calls an error code.
pub struct ErrorCode<F, const IS_CHECKED: bool = true>(PhantomData<F>);
pub type AnyCode<F> = ErrorCode<F, false>;

/// Whether a number is one of rmpi's own codes in MPICH's interface.
fn is_inner(code: i32) -> bool {
    (1..MPI_ERR_LASTCODE).contains(&code) && errcode::class_of(code).is_some()
}

impl<F: Face> ErrorCode<F> {
    pub const SLOTS: i32 = (F::FREE_CODES.end - F::FREE_CODES.start) / CLASSES;
    /// A multiple of `SLOTS` that few runs reach, for the serial number of a code whose message is gone.
    const FORGOTTEN: i32 = 30_000 * Self::SLOTS;

    #[cold]
    #[inline(never)]
    fn failure_outward(code: i32) -> i32 {
        let (serial, class) = (code >> CLASS_BITS, Class::<F>::outward(code % (1 << CLASS_BITS)));
        match code {
            ..0 if is_inner(code & i32::MAX) => code & i32::MAX,
            _ if serial > 0 && is_inner(code) => serial
                .checked_rem(Self::SLOTS)
                .map_or(class, |slot| F::FREE_CODES.start + slot * CLASSES + class % CLASSES),
            _ => Class::<F>::outward(code),
        }
    }

    fn failure_inward(code: i32) -> i32 {
        let with_message = || {
            let offset = code.checked_sub(F::FREE_CODES.start)?;
            let slot = Some(offset.div_euclid(CLASSES)).filter(|slot| (0..Self::SLOTS).contains(slot))?;
            let class = inner_of(F::CLASS, offset % CLASSES)?;
            let fits = |&known: &i32| {
                (known >> CLASS_BITS).checked_rem(Self::SLOTS) == Some(slot)
                    && known % (1 << CLASS_BITS) == class
            };
            Some(
                errcode::recent()
                    .into_iter()
                    .rfind(fits)
                    .unwrap_or((Self::FORGOTTEN + slot) << CLASS_BITS | class),
            )
        };
        let other = || if is_inner(code) { code | i32::MIN } else { code };
        inner_of(F::CLASS, code).or_else(with_message).unwrap_or_else(other)
    }
}

impl<F: Face, const IS_CHECKED: bool> Translate for ErrorCode<F, IS_CHECKED> {
    type Outer = i32;
    type Inner = i32;

    const UNSET: i32 = i32::MIN;

    fn inward(code: i32) -> i32 {
        if code == MPI_SUCCESS { code } else { ErrorCode::<F>::failure_inward(code) }
    }

    #[inline(always)]
    fn outward(code: i32) -> i32 {
        if code == MPI_SUCCESS { code } else { ErrorCode::<F>::failure_outward(code) }
    }

    fn check(code: i32, name: &str) -> Result<()> {
        ensure!(!IS_CHECKED || Self::inward(code) >= 0, Arg, "{name} is {code}, which is no error code");
        Ok(())
    }
}

/// Ends a call whose argument cannot be translated.
#[cold]
#[inline(never)]
pub(super) fn refuse<F: Face>(number: u32, on: RaiseOn, error: Error) -> i32 {
    ErrorCode::<F>::outward(raise(number, on, error))
}
