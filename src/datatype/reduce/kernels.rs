//! The loops of the predefined operations, and which of them each named type has.
//!
//! An operation is a rule for two elements; one generic loop applies it. So an element's result is the
//! same wherever it stands and whichever vector width runs. Signed and unsigned integers share every
//! loop that does not compare.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops;

use super::op::Op;
#[cfg(target_arch = "x86_64")]
use crate::datatype::float::F80;
use crate::datatype::float::{Bf16, F16, F128, Real};
use crate::datatype::named::{ElementClass, Format, Named};

/// Sets `out` to `left op right` over whole elements; the arguments are `out`, `left`, `right` and
/// their length in bytes. `out` may be either input, and nothing need be aligned.
pub(super) type Kernel = unsafe fn(*mut u8, *const u8, *const u8, usize);

/// From this length on it pays to go element by element up to the result's first cache line.
const LEAST_ALIGNED: usize = 2048;

trait BinOp {
    type Item: Copy;
    fn apply(left: Self::Item, right: Self::Item) -> Self::Item;
}

/// One element at a time.
unsafe fn scalar<R: BinOp>(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
    let (out, left, right) = (out.cast::<R::Item>(), left.cast::<R::Item>(), right.cast::<R::Item>());
    for i in 0..len / size_of::<R::Item>() {
        // SAFETY: the element is within `len`, and any bits are an item.
        unsafe {
            out.add(i).write_unaligned(R::apply(left.add(i).read_unaligned(), right.add(i).read_unaligned()))
        };
    }
}

/// `WIDTH` elements at a time. All are read before any is written, so the compiler can use vectors
/// without knowing whether `out` is an input.
#[inline(always)]
unsafe fn grouped<R: BinOp, const WIDTH: usize>(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
    let (group, mut at) = (size_of::<[R::Item; WIDTH]>(), 0);
    // SAFETY: every group and the tail are within `len`, and any bits are an item.
    unsafe {
        macro_rules! one_group {
            ($at:expr) => {
                let mut result = left.add($at).cast::<[R::Item; WIDTH]>().read_unaligned();
                let other = right.add($at).cast::<[R::Item; WIDTH]>().read_unaligned();
                let mut i = 0;
                while i < WIDTH {
                    result[i] = R::apply(result[i], other[i]);
                    i += 1;
                }
                out.add($at).cast::<[R::Item; WIDTH]>().write_unaligned(result);
            };
        }
        macro_rules! singly {
            ($end:expr) => {
                while at < $end {
                    let a = left.add(at).cast::<R::Item>().read_unaligned();
                    let b = right.add(at).cast::<R::Item>().read_unaligned();
                    out.add(at).cast::<R::Item>().write_unaligned(R::apply(a, b));
                    at += size_of::<R::Item>();
                    std::arch::asm!("/* {} */", inout(reg) at, options(pure, nomem, nostack, preserves_flags));
                }
            };
        }
        // A store that straddles two cache lines takes twice as long, and buffers from `malloc` seldom start on one.
        if len >= LEAST_ALIGNED && out.addr().is_multiple_of(size_of::<R::Item>()) {
            singly!(out.addr().wrapping_neg() % group);
        }
        // Two groups in each iteration, since on cached data the loop's own instructions count.
        let paired = len - (len - at) % (2 * group);
        while at < paired {
            one_group!(at);
            one_group!(at + group);
            // Hiding the step keeps the compiler from vectorising this loop a second time, across groups.
            at += 2 * group;
            std::arch::asm!("/* {} */", inout(reg) at, options(pure, nomem, nostack, preserves_flags));
        }
        if len - at >= group {
            one_group!(at);
            at += group;
        }
        singly!(len);
    }
}

macro_rules! compiled_for {
    ($($name:ident $features:literal;)*) => {$(
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $features)]
        unsafe fn $name<R: BinOp, const WIDTH: usize>(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
            // SAFETY: the contract is the same.
            unsafe { grouped::<R, WIDTH>(out, left, right, len) }
        }
    )*};
}

compiled_for! {
    grouped_avx2 "avx2";
    // The first processors with 512 bits slow their clocks for them. Those that have this extension hardly do.
    grouped_avx512 "avx512vbmi2";
}

/// With the widest vectors that this CPU has.
unsafe fn vector<R: BinOp, const WIDTH: usize>(out: *mut u8, left: *const u8, right: *const u8, len: usize) {
    if len == size_of::<R::Item>() {
        // SAFETY: the contract is the same.
        return unsafe { scalar::<R>(out, left, right, size_of::<R::Item>()) };
    }
    #[cfg(target_arch = "x86_64")]
    if len >= size_of::<[R::Item; WIDTH]>() {
        // SAFETY: the contract is the same, and the CPU has the feature.
        unsafe {
            if is_x86_feature_detected!("avx512vbmi2") {
                return grouped_avx512::<R, WIDTH>(out, left, right, len);
            } else if is_x86_feature_detected!("avx2") {
                return grouped_avx2::<R, WIDTH>(out, left, right, len);
            }
        }
    }
    // SAFETY: the contract is the same.
    unsafe { grouped::<R, WIDTH>(out, left, right, len) }
}

/// Zero is false, and any other number true.
trait Truth: Copy + PartialEq + From<bool> {
    #[inline(always)]
    fn holds(self) -> bool {
        self != Self::from(false)
    }
}

impl<T: Copy + PartialEq + From<bool>> Truth for T {}

macro_rules! rules {
    ($($name:ident<T: $bound:path>($left:pat, $right:pat) -> $item:ty = $result:expr;)*) => {$(
        struct $name<T>(PhantomData<T>);

        impl<T: Copy + $bound> BinOp for $name<T> {
            type Item = $item;
            #[inline(always)]
            fn apply($left: $item, $right: $item) -> $item {
                $result
            }
        }
    )*};
}

#[inline(always)]
fn is_nan<T: PartialOrd>(number: T) -> bool {
    number.partial_cmp(&number).is_none()
}

rules! {
    // A NaN wins, on whichever side it stands.
    Max<T: PartialOrd>(a, b) -> T = if (a >= b) | is_nan(a) { a } else { b };
    Min<T: PartialOrd>(a, b) -> T = if (a <= b) | is_nan(a) { a } else { b };
    IntSum<T: ops::Add<Output = T>>(a, b) -> T = a + b;
    IntProd<T: ops::Mul<Output = T>>(a, b) -> T = a * b;
    Land<T: Truth>(a, b) -> T = T::from(a.holds() & b.holds());
    Lor<T: Truth>(a, b) -> T = T::from(a.holds() | b.holds());
    Lxor<T: Truth>(a, b) -> T = T::from(a.holds() ^ b.holds());
    Band<T: ops::BitAnd<Output = T>>(a, b) -> T = a & b;
    Bor<T: ops::BitOr<Output = T>>(a, b) -> T = a | b;
    Bxor<T: ops::BitXor<Output = T>>(a, b) -> T = a ^ b;
    RealSum<T: Real>(a, b) -> T = a.add(b);
    RealProd<T: Real>(a, b) -> T = a.mul(b);
    RealLxor<T: Real>(a, b) -> T = if (a != T::ZERO) ^ (b != T::ZERO) { T::ONE } else { T::ZERO };
    ComplexProd<T: Real>([a, b], [c, d]) -> [T; 2] = [a.mul(c).sub(b.mul(d)), a.mul(d).add(b.mul(c))];
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct ValueIndex<V, I>(V, I);

/// `MPI_MAXLOC` or `MPI_MINLOC`. The lower index breaks a tie. A NaN wins, as it does without an index.
struct Locate<V, I, const MAX: bool>(PhantomData<(V, I)>);

impl<V: Copy + PartialOrd, I: Copy + PartialOrd, const MAX: bool> BinOp for Locate<V, I, MAX> {
    type Item = ValueIndex<V, I>;
    #[inline(always)]
    fn apply(left: ValueIndex<V, I>, right: ValueIndex<V, I>) -> ValueIndex<V, I> {
        let (ValueIndex(a, i), ValueIndex(b, j)) = (left, right);
        let wanted = if MAX { Ordering::Greater } else { Ordering::Less };
        let order = a.partial_cmp(&b).unwrap_or_else(|| match (is_nan(a), is_nan(b)) {
            (true, true) => Ordering::Equal,
            (true, false) => wanted,
            _ => wanted.reverse(),
        });
        let left_wins = order == wanted || order.is_eq() && i.partial_cmp(&j) != Some(Ordering::Greater);
        if left_wins { left } else { right }
    }
}

/// The loop for a rule over numbers of type `$number`: 64 bytes at a time if vectors can hold them.
macro_rules! kernel {
    (vector, $rule:ident<$number:ty>) => {
        Some(vector::<$rule<$number>, { 64 / size_of::<<$rule<$number> as BinOp>::Item>() }> as Kernel)
    };
    (scalar, $rule:ident<$number:ty>) => {
        Some(scalar::<$rule<$number>> as Kernel)
    };
}

const fn integer(op: Op, format: Format) -> Option<Kernel> {
    macro_rules! by_op {
        ($how:ident, $int:ty, $bits:ty) => {{
            type Modular = Wrapping<$bits>;
            match op {
                Op::Max => kernel!($how, Max<$int>),
                Op::Min => kernel!($how, Min<$int>),
                Op::Sum => kernel!($how, IntSum<Modular>),
                Op::Prod => kernel!($how, IntProd<Modular>),
                Op::Land => kernel!($how, Land<$bits>),
                Op::Lor => kernel!($how, Lor<$bits>),
                Op::Lxor => kernel!($how, Lxor<$bits>),
                Op::Band => kernel!($how, Band<$bits>),
                Op::Bor => kernel!($how, Bor<$bits>),
                Op::Bxor => kernel!($how, Bxor<$bits>),
                _ => None,
            }
        }};
    }
    match format {
        Format::I8 => by_op!(vector, i8, u8),
        Format::I16 => by_op!(vector, i16, u16),
        Format::I32 => by_op!(vector, i32, u32),
        Format::I64 => by_op!(vector, i64, u64),
        Format::I128 => by_op!(scalar, i128, u128),
        Format::U8 => by_op!(vector, u8, u8),
        Format::U16 => by_op!(vector, u16, u16),
        Format::U32 => by_op!(vector, u32, u32),
        Format::U64 => by_op!(vector, u64, u64),
        _ => None,
    }
}

const fn real(op: Op, format: Format, is_complex: bool) -> Option<Kernel> {
    macro_rules! by_op {
        ($how:ident, $real:ty) => {
            match op {
                Op::Max => kernel!($how, Max<$real>),
                Op::Min => kernel!($how, Min<$real>),
                Op::Sum => kernel!($how, RealSum<$real>),
                Op::Prod if is_complex => kernel!($how, ComplexProd<$real>),
                Op::Prod => kernel!($how, RealProd<$real>),
                // Not in the standard, but MPICH allows it.
                Op::Lxor => kernel!(scalar, RealLxor<$real>),
                _ => None,
            }
        };
    }
    match format {
        Format::F16 => by_op!(scalar, F16),
        Format::Bf16 => by_op!(scalar, Bf16),
        Format::F32 => by_op!(vector, f32),
        Format::F64 => by_op!(vector, f64),
        #[cfg(target_arch = "x86_64")]
        Format::F80 => by_op!(scalar, F80),
        Format::F128 => by_op!(scalar, F128),
        _ => None,
    }
}

const fn locate<const MAX: bool>(value: ElementClass, index: ElementClass) -> Option<Kernel> {
    Some(match (value, index) {
        (ElementClass::Integer(Format::I16), ElementClass::Integer(Format::I32)) => {
            scalar::<Locate<i16, i32, MAX>>
        }
        (ElementClass::Integer(Format::I32), ElementClass::Integer(Format::I32)) => {
            scalar::<Locate<i32, i32, MAX>>
        }
        (ElementClass::Integer(Format::I64), ElementClass::Integer(Format::I32)) => {
            scalar::<Locate<i64, i32, MAX>>
        }
        (ElementClass::Real(Format::F32), ElementClass::Integer(Format::I32)) => {
            scalar::<Locate<f32, i32, MAX>>
        }
        (ElementClass::Real(Format::F64), ElementClass::Integer(Format::I32)) => {
            scalar::<Locate<f64, i32, MAX>>
        }
        #[cfg(target_arch = "x86_64")]
        (ElementClass::Real(Format::F80), ElementClass::Integer(Format::I32)) => {
            scalar::<Locate<F80, i32, MAX>>
        }
        #[cfg(not(target_arch = "x86_64"))]
        (ElementClass::Real(Format::F128), ElementClass::Integer(Format::I32)) => {
            scalar::<Locate<F128, i32, MAX>>
        }
        (ElementClass::Real(Format::F32), ElementClass::Real(Format::F32)) => scalar::<Locate<f32, f32, MAX>>,
        (ElementClass::Real(Format::F64), ElementClass::Real(Format::F64)) => scalar::<Locate<f64, f64, MAX>>,
        _ => return None,
    })
}

pub(super) unsafe fn take_left(out: *mut u8, left: *const u8, _: *const u8, len: usize) {
    // SAFETY: both are valid for `len`.
    unsafe { std::ptr::copy(left, out, len) }
}

pub(super) unsafe fn take_right(out: *mut u8, _: *const u8, right: *const u8, len: usize) {
    // SAFETY: both are valid for `len`.
    unsafe { std::ptr::copy(right, out, len) }
}

/// The loop for `op` on `named`, if the two go together.
pub(super) const fn select(op: Op, named: Named) -> Option<Kernel> {
    match (named.kind(), op) {
        (ElementClass::Marker, _) => None,
        (_, Op::Replace) => Some(take_left),
        (_, Op::NoOp) => Some(take_right),
        (ElementClass::Integer(format), _)
        | (ElementClass::Logical(format), Op::Land | Op::Lor | Op::Lxor) => integer(op, format),
        (ElementClass::Bits, Op::Band | Op::Bor | Op::Bxor) => integer(op, Format::U8),
        (ElementClass::Real(format), _) => real(op, format, false),
        (ElementClass::Complex(format), Op::Sum | Op::Prod) => real(op, format, true),
        (ElementClass::Pair(value, index), Op::MaxLoc) => locate::<true>(value.kind(), index.kind()),
        (ElementClass::Pair(value, index), Op::MinLoc) => locate::<false>(value.kind(), index.kind()),
        _ => None,
    }
}
