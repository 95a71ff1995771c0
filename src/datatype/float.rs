//! Floating-point arithmetic with one defined result, and the formats that Rust has no type for.

use std::arch::asm;
use std::cmp::Ordering;

/// IEEE arithmetic, rounded to nearest.
///
/// Given two NaNs, a CPU returns its first operand, and a compiler may order operands differently in
/// a vector loop and in its tail. So the types that it can vectorise choose the left NaN themselves.
pub(super) trait Real: Copy + PartialOrd {
    const ZERO: Self;
    const ONE: Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
}

/// Implements [`Real`]. `$method!` gets the name and the operator of each operation.
macro_rules! real {
    ($type:ty, $zero:expr, $one:expr, $method:ident) => {
        impl Real for $type {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            $method!(add, +);
            $method!(sub, -);
            $method!(mul, *);
        }
    };
}

macro_rules! natively {
    ($method:ident, $operator:tt) => {
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            if self.is_nan() { self } else { self $operator other }
        }
    };
}
real!(f32, 0.0, 1.0, natively);
real!(f64, 0.0, 1.0, natively);

/// Compares a format by way of a key that orders as its numbers do.
macro_rules! ordered_by {
    ($format:ident, $key:expr) => {
        impl PartialEq for $format {
            #[inline(always)]
            fn eq(&self, other: &Self) -> bool {
                self.partial_cmp(other) == Some(Ordering::Equal)
            }
        }

        impl PartialOrd for $format {
            #[inline(always)]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                let key = $key;
                key(*self)?.partial_cmp(&key(*other)?)
            }
        }
    };
}

/// IEEE binary16.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct F16(pub u16);

/// bfloat16: the upper half of an `f32`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct Bf16(pub u16);

/// Drops the low `bits` of `value`, rounding to nearest and ties to even.
#[inline(always)]
fn round_off(value: u32, bits: u32) -> u32 {
    (value + (1 << (bits - 1)) - 1 + ((value >> bits) & 1)) >> bits
}

impl F16 {
    /// The difference between the exponent biases of the two formats, in an `f32`'s exponent field.
    const REBIAS: u32 = (127 - 15) << 23;
    /// The spacing of the subnormal numbers.
    const TINY: f32 = 1.0 / (1 << 24) as f32;

    #[inline(always)]
    pub fn widen(self) -> f32 {
        let magnitude = u32::from(self.0 & 0x7fff);
        let wide = match magnitude {
            ..0x400 => (magnitude as f32 * Self::TINY).to_bits(),
            0x400..0x7c00 => (magnitude << 13) + Self::REBIAS,
            _ => (magnitude << 13) | 0x7f80_0000,
        };
        f32::from_bits(u32::from(self.0 & 0x8000) << 16 | wide)
    }

    #[inline(always)]
    pub fn narrow(wide: f32) -> Self {
        let magnitude = wide.abs().to_bits();
        let narrow = match magnitude {
            // Numbers just above a half are `TINY` apart, so the addition does the rounding.
            ..0x3880_0000 => (wide.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
            0x3880_0000..=0x7f80_0000 => round_off(magnitude - Self::REBIAS, 13).min(0x7c00),
            _ => 0x7e00 | (magnitude >> 13) & 0x3ff,
        };
        Self(((wide.to_bits() >> 16) & 0x8000 | narrow) as u16)
    }
}

impl Bf16 {
    #[inline(always)]
    pub fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    pub fn narrow(wide: f32) -> Self {
        Self(if wide.is_nan() { wide.to_bits() >> 16 | 0x40 } else { round_off(wide.to_bits(), 16) } as u16)
    }
}

// An `f32` has over twice the digits of these, so rounding twice gives what rounding once would.
macro_rules! by_widening {
    ($method:ident, $operator:tt) => {
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            Self::narrow(self.widen().$method(other.widen()))
        }
    };
}
real!(F16, Self(0), Self(0x3c00), by_widening);
real!(Bf16, Self(0), Self(0x3f80), by_widening);
ordered_by!(F16, |number: F16| Some(number.widen()));
ordered_by!(Bf16, |number: Bf16| Some(number.widen()));

/// IEEE binary128.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct F128(pub u128);

impl F128 {
    const SIGN: u128 = 1 << 127;
    const INFINITY: u128 = 0x7fff << 112;

    fn key(self) -> Option<i128> {
        let magnitude = (self.0 & !Self::SIGN) as i128;
        let key = if self.0 >= Self::SIGN { -magnitude } else { magnitude };
        (magnitude <= Self::INFINITY as i128).then_some(key)
    }
}
ordered_by!(F128, F128::key);

/// Defines a method by the compiler runtime's routine. That takes its operands in vector registers,
/// which no signature in stable Rust can say.
macro_rules! by_runtime {
    ($method:ident, $routine:ident) => {
        fn $method(self, other: Self) -> Self {
            unsafe extern "C" {
                fn $routine();
            }
            #[cfg(target_arch = "aarch64")]
            type Vector = std::arch::aarch64::uint8x16_t;
            #[cfg(target_arch = "x86_64")]
            type Vector = std::arch::x86_64::__m128i;
            // SAFETY: any 16 bytes are a vector. The routine is a pure C function of two binary128
            // numbers, called as the platform's ABI lays down.
            unsafe {
                let [mut left, right] = std::mem::transmute::<[u128; 2], [Vector; 2]>([self.0, other.0]);
                let routine = $routine as unsafe extern "C" fn();
                #[cfg(target_arch = "aarch64")]
                asm!("blr {}", in(reg) routine, inout("v0") left, in("v1") right, clobber_abi("C"));
                #[cfg(target_arch = "x86_64")]
                asm!("call {}", in(reg) routine, inout("xmm0") left, in("xmm1") right, clobber_abi("C"));
                Self(std::mem::transmute::<Vector, u128>(left))
            }
        }
    };
}

impl Real for F128 {
    const ZERO: Self = Self(0);
    const ONE: Self = Self(0x3fff << 112);
    by_runtime!(add, __addtf3);
    by_runtime!(sub, __subtf3);
    by_runtime!(mul, __multf3);
}

#[cfg(target_arch = "x86_64")]
pub(super) use x87::F80;

#[cfg(target_arch = "x86_64")]
mod x87 {
    use super::*;

    /// C's `long double`: a sign and exponent as in binary128, over 64 digits with an explicit leading
    /// one. The top six bytes are padding.
    #[derive(Clone, Copy, Debug)]
    #[repr(transparent)]
    pub(in crate::datatype) struct F80(pub u128);

    impl F80 {
        const LEADING_ONE: u128 = 1 << 63;
        /// How many more digits a binary128 has.
        const SHORTER_BY: u32 = 49;

        pub fn to_f128(self) -> F128 {
            let sign_and_exponent = u128::from((self.0 >> 64) as u16);
            F128(sign_and_exponent << 112 | (self.0 & (Self::LEADING_ONE - 1)) << Self::SHORTER_BY)
        }

        pub fn from_f128(wide: F128) -> Self {
            let magnitude = wide.0 & !F128::SIGN;
            let kept = magnitude >> Self::SHORTER_BY;
            let rounded = match wide.key() {
                Some(_) => (magnitude + (1 << (Self::SHORTER_BY - 1)) - 1 + (kept & 1)) >> Self::SHORTER_BY,
                None => kept | Self::LEADING_ONE >> 1,
            };
            let exponent = rounded >> 63;
            let leading = if exponent == 0 { 0 } else { Self::LEADING_ONE };
            Self((wide.0 >> 127) << 79 | exponent << 64 | leading | rounded & (Self::LEADING_ONE - 1))
        }
    }
    ordered_by!(F80, |number: F80| number.to_f128().key());

    macro_rules! by_instruction {
        ($method:ident, $instruction:literal) => {
            #[inline]
            fn $method(self, other: Self) -> Self {
                let mut result = Self(0);
                // SAFETY: it reads and writes ten bytes of three locals, and leaves the x87 stack empty.
                unsafe {
                    asm!(
                        "fld tbyte ptr [{left}]",
                        "fld tbyte ptr [{right}]",
                        concat!($instruction, " st(1), st"),
                        "fstp tbyte ptr [{result}]",
                        left = in(reg) &self,
                        right = in(reg) &other,
                        result = in(reg) &mut result,
                        out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                        out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                        options(nostack),
                    );
                }
                result
            }
        };
    }

    impl Real for F80 {
        const ZERO: Self = Self(0);
        const ONE: Self = Self(0x3fff << 64 | Self::LEADING_ONE);
        by_instruction!(add, "faddp");
        by_instruction!(sub, "fsubp");
        by_instruction!(mul, "fmulp");
    }
}
