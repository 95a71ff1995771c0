//! Reductions: an operation bound to a datatype, working on packed bytes.

mod compatible;
mod kernels;
mod op;
mod user;

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::buffer::STAGE_BYTES;
use super::{Buffer, Datatype, Named};
use crate::base::{Result, ensure, error};
use kernels::Kernel;
pub use op::Op;
pub(crate) use op::operation_constants;

/// The kernel of each predefined operation on each named type.
static PREDEFINED: [[Option<Kernel>; Op::ALL.len()]; Named::ALL.len()] = {
    let mut table = [[None; Op::ALL.len()]; Named::ALL.len()];
    let mut i = 0;
    while i < Named::ALL.len() * Op::ALL.len() {
        let (named, op) = (Named::ALL[i / Op::ALL.len()], Op::ALL[i % Op::ALL.len()]);
        table[named as usize][op as usize] = kernels::select(op, named);
        i += 1;
    }
    table
};

/// An operation bound to a datatype.
#[derive(Clone)]
pub struct Reducer {
    method: Method,
    unit: usize,
    commutative: bool,
}

#[derive(Clone)]
enum Method {
    Kernel(Kernel),
    Other(Arc<dyn Combine>),
}

/// A reduction that needs more than a function pointer.
trait Combine: Send + Sync {
    /// As [`Reducer::combine`].
    unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, bytes: usize);
}

impl Reducer {
    /// Binds a predefined operation to a type that consists of one predefined type.
    #[inline(always)]
    pub fn new(op: Op, ty: &Datatype) -> Result<Self> {
        match Self::predefined(op, ty) {
            Some(reducer) => Ok(reducer),
            None => Self::without_kernel(op, ty),
        }
    }

    /// [`Self::new`], if the type's elements are of a named type that the operation is defined for.
    #[inline(always)]
    pub fn predefined(op: Op, ty: &Datatype) -> Option<Self> {
        let named = ty.element?;
        let method = Method::Kernel(PREDEFINED[named as usize][op as usize]?);
        Some(Self { method, unit: named.datatype().size, commutative: op.commutative() })
    }

    #[cold]
    fn without_kernel(op: Op, ty: &Datatype) -> Result<Self> {
        let name = op.name();
        if let Some(named) = ty.element {
            return Err(error!(Op, "{name} is not defined for {}", named.name()));
        }
        ensure!(ty.size == 0, Op, "{name} is not defined for a datatype that mixes basic types");
        Ok(Self { method: Method::Kernel(kernels::take_right), unit: 1, commutative: op.commutative() })
    }

    /// The packed bytes of one indivisible element. Never 0.
    #[inline(always)]
    pub fn unit(&self) -> usize {
        self.unit
    }

    #[inline(always)]
    pub fn commutative(&self) -> bool {
        self.commutative
    }

    /// Sets `out` to `left op right`.
    ///
    /// # Safety
    /// Each pointer is valid for `bytes`, a multiple of the unit, and need not be aligned. `out` is
    /// `left`, or `right`, or overlaps neither.
    #[inline(always)]
    pub unsafe fn combine(&self, out: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        debug_assert!(bytes.is_multiple_of(self.unit));
        // SAFETY: the contract is the same.
        unsafe {
            match &self.method {
                Method::Kernel(kernel) => kernel(out, left, right, bytes),
                Method::Other(other) => other.combine(out, left, right, bytes),
            }
        }
    }

    /// Sets `right` to `left op right`, over as many whole elements as both have.
    pub fn accumulate(&self, left: &Buffer<'_>, right: &Buffer<'_>) {
        let len = left.len().min(right.len()) / self.unit * self.unit;
        if let (Some(left), Some(right)) = (left.as_contiguous(), right.as_contiguous()) {
            // SAFETY: the makers of the buffers vouch for them.
            return unsafe { self.combine(right, left, right, len) };
        }
        let piece = (STAGE_BYTES / self.unit).max(1) * self.unit;
        let mut stage = vec![MaybeUninit::<u8>::uninit(); 2 * piece.min(len)];
        for at in (0..len).step_by(piece) {
            let bytes = piece.min(len - at);
            // SAFETY: the piece is within both buffers, and the stage holds two of it.
            unsafe {
                let first = stage.as_mut_ptr().cast::<u8>();
                let second = first.add(bytes);
                left.pack(at, first, bytes);
                right.pack(at, second, bytes);
                self.combine(second, first, second, bytes);
                right.unpack(at, second, bytes);
            }
        }
    }
}
