//! The operations that reductions combine numbers with.
//!
//! Integers wrap round. A floating-point result has the same bits in every run with the same ranks
//! and bindings.
//!
//! ```
//! let world = rmpi::init()?;
//! let mut largest = [0.0];
//! world.all_reduce(&[world.rank() as f64], &mut largest, rmpi::op::Max)?;
//! assert_eq!(largest, [(world.size() - 1) as f64]);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! A closure serves for any other operation, and for any plain type:
//!
//! ```
//! #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
//! #[repr(C)]
//! struct Bid {
//!     price: f64,
//!     rank: u64,
//! }
//!
//! let world = rmpi::init()?;
//! let mut best = [Bid { price: 10.0 + world.rank() as f64, rank: world.rank() as u64 }];
//! world.all_reduce_in_place(&mut best, |a: Bid, b: Bid| if b.price < a.price { b } else { a })?;
//! assert_eq!(best[0].rank, 0);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! An operation that makes no sense for a type does not compile:
//!
//! ```compile_fail,E0277
//! rmpi::init().unwrap().all_reduce(&[1.0_f64], &mut [0.0], rmpi::op::BitOr);
//! ```

use bytemuck::Pod;

use crate::base::Result;
use crate::datatype::{Named, Op, Reducer};

/// An operation on elements of `T`: one of this module's, or a closure `Fn(T, T) -> T`.
///
/// A closure must be associative, and need not be commutative: its left operand always stands for
/// lower ranks than its right one. If it panics, the job ends.
///
/// It runs inside rmpi, so it cannot hold a communicator:
///
/// ```compile_fail,E0277
/// let world = rmpi::init().unwrap();
/// world.all_reduce(&[1], &mut [0], |a: usize, b: usize| a + b + world.rank());
/// ```
#[diagnostic::on_unimplemented(
    note = "use an operation of `rmpi::op` that suits `{T}`, or a closure `|a: {T}, b: {T}| -> {T}`"
)]
pub trait Reduction<T>: sealed::Bind<T> {}

/// One of this module's operations, on a type of number that it suits.
pub trait Predefined<T>: Reduction<T> + sealed::Sealed<T> {}

pub(super) mod sealed {
    use std::marker::PhantomData;

    use super::{Named, Op};

    /// An operation, and a flat type of which each `T` is a whole number of items.
    pub struct Kernel<T>(pub(crate) Op, pub(crate) Named, pub(super) PhantomData<T>);

    impl<T> Kernel<T> {
        pub(crate) const PUT: Self = Self(Op::Replace, Named::Byte, PhantomData);
        pub(crate) const GET: Self = Self(Op::NoOp, Named::Byte, PhantomData);
    }

    pub trait Sealed<T> {
        fn kernel(&self) -> Kernel<T>;
    }

    pub trait Bind<T> {
        /// # Safety
        /// The reducer and its clones are dropped while all that `self` borrows is still there.
        unsafe fn reducer(self) -> super::Result<super::Reducer>;
    }
}

// `Copy`, so that it has no destructor to run inside the engine. A reference to any closure is.
impl<T: Pod, F: Fn(T, T) -> T + Copy + Send + Sync> Reduction<T> for F {}

impl<T: Pod, F: Fn(T, T) -> T + Copy + Send + Sync> sealed::Bind<T> for F {
    #[inline]
    unsafe fn reducer(self) -> Result<Reducer> {
        let combine = move |left, right| {
            let guard = EndsJobOnPanic;
            let result = self(left, right);
            std::mem::forget(guard);
            result
        };
        // SAFETY: the contract is the same.
        Ok(unsafe { Reducer::from_closure(combine) })
    }
}

/// To unwind out of a collective would free memory that messages are under way to.
struct EndsJobOnPanic;

impl Drop for EndsJobOnPanic {
    fn drop(&mut self) {
        crate::job::abort(super::PANICKED.into(), "it panicked in a reduction")
    }
}

macro_rules! operations {
    ($types:tt: $($(#[$about:meta])* $name:ident = $op:ident,)*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name;

        operations!(@implement $name $op [
            i8 Int8, i16 Int16, i32 Int32, i64 Int64, isize Long,
            u8 Uint8, u16 Uint16, u32 Uint32, u64 Uint64, usize UnsignedLong
        ]);
        operations!(@implement $name $op $types);
    )*};
    (@implement $name:ident $op:ident [$($type:ident $named:ident),*]) => {$(
        impl Reduction<$type> for $name {}

        impl Predefined<$type> for $name {}

        impl sealed::Bind<$type> for $name {
            #[inline(always)]
            unsafe fn reducer(self) -> Result<Reducer> {
                Reducer::new(Op::$op, Named::$named.datatype())
            }
        }

        impl sealed::Sealed<$type> for $name {
            #[inline(always)]
            fn kernel(&self) -> sealed::Kernel<$type> {
                sealed::Kernel(Op::$op, Named::$named, std::marker::PhantomData)
            }
        }
    )*};
}

operations! {
    [f32 Float, f64 Double]:
    /// The sum.
    Sum = Sum,
    /// The product.
    Product = Prod,
    /// The least.
    Min = Min,
    /// The greatest.
    Max = Max,
}

operations! {
    []:
    /// The bits that are set in all. For integers only.
    BitAnd = Band,
    /// The bits that are set in any. For integers only.
    BitOr = Bor,
    /// The bits that are set in an odd number. For integers only.
    BitXor = Bxor,
}
