//! Statuses, whose layout, ranks, tags and codes all differ. In every face, a null pointer is `MPI_STATUS_IGNORE`.

use std::marker::PhantomData;

use super::code::ErrorCode;
use super::constants::{Face, Source, Tag};
use super::translate::Translate;
use crate::abi::support::c::{MPI_STATUS_IGNORE, MPI_Status};

/// A face's `MPI_Status`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FaceStatus<F: Face> {
    source: i32,
    tag: i32,
    error: i32,
    tail: F::StatusTail,
}

/// A status that a call only counts in or copies fields of, so that they need no translation.
pub struct Verbatim<F>(PhantomData<F>);

impl<F: Face> Translate for Verbatim<F> {
    type Outer = FaceStatus<F>;
    type Inner = MPI_Status;

    const UNSET: MPI_Status = MPI_Status {
        // Not cancelled, and longer than any message.
        private: [0, !1],
        MPI_SOURCE: Source::<F>::UNSET,
        MPI_TAG: Tag::<F>::UNSET,
        MPI_ERROR: ErrorCode::<F>::UNSET,
    };
    const ABSENT: *mut MPI_Status = MPI_STATUS_IGNORE;

    #[inline(always)]
    fn inward(FaceStatus { source, tag, error, tail }: FaceStatus<F>) -> MPI_Status {
        MPI_Status { private: F::read_tail(tail), MPI_SOURCE: source, MPI_TAG: tag, MPI_ERROR: error }
    }

    fn outward(status: MPI_Status) -> FaceStatus<F> {
        let mut tail = F::StatusTail::default();
        // SAFETY: it is a local variable.
        unsafe { F::write_tail(&mut tail, status.private) };
        FaceStatus { source: status.MPI_SOURCE, tag: status.MPI_TAG, error: status.MPI_ERROR, tail }
    }

    /// Nothing is compared, since the program need not have set the fields that the call leaves alone.
    unsafe fn store(_before: MPI_Status, after: MPI_Status, to: *mut FaceStatus<F>) {
        // SAFETY: the caller's promise.
        unsafe { to.write(Self::outward(after)) };
    }
}

/// A status that a call fills in. The program keeps each field that the call leaves alone.
pub struct Filled<F>(PhantomData<F>);

impl<F: Face> Translate for Filled<F> {
    type Outer = FaceStatus<F>;
    type Inner = MPI_Status;

    const UNSET: MPI_Status = Verbatim::<F>::UNSET;
    const ABSENT: *mut MPI_Status = MPI_STATUS_IGNORE;

    fn inward(status: FaceStatus<F>) -> MPI_Status {
        MPI_Status {
            MPI_SOURCE: Source::<F>::inward(status.source),
            MPI_TAG: Tag::<F>::inward(status.tag),
            MPI_ERROR: ErrorCode::<F>::inward(status.error),
            private: F::read_tail(status.tail),
        }
    }

    fn outward(status: MPI_Status) -> FaceStatus<F> {
        let mut outer = Verbatim::outward(status);
        // SAFETY: it is a local variable.
        unsafe { Self::store(Self::UNSET, status, &mut outer) };
        outer
    }

    #[inline(always)]
    unsafe fn store(before: MPI_Status, after: MPI_Status, to: *mut FaceStatus<F>) {
        // SAFETY: the caller's promise covers each field.
        unsafe {
            Source::<F>::store(before.MPI_SOURCE, after.MPI_SOURCE, &raw mut (*to).source);
            Tag::<F>::store(before.MPI_TAG, after.MPI_TAG, &raw mut (*to).tag);
            ErrorCode::<F>::store(before.MPI_ERROR, after.MPI_ERROR, &raw mut (*to).error);
            if after.private[1] != before.private[1] {
                F::write_tail(&raw mut (*to).tail, after.private);
            }
        }
    }
}
