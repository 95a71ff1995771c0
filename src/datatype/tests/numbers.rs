use proptest::prelude::*;

use super::seeded;
use crate::datatype::float::{Bf16, F16, F128, Real};

/// Checks that each number narrows to itself, and that those between two narrow to the nearer.
fn check_rounding(infinity: u16, widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
    for bits in 0..infinity - 1 {
        let (low, high) = (widen(bits), widen(bits + 1));
        let middle = low + (high - low) / 2.0;
        let narrowed = [low, middle.next_down(), middle, middle.next_up(), -high].map(narrow);
        assert_eq!(narrowed, [bits, bits, bits + bits % 2, bits + 1, (bits + 1) | 0x8000]);
    }
    assert_eq!([f32::MAX, f32::INFINITY].map(narrow), [infinity; 2]);
    assert!(widen(narrow(f32::from_bits(0x7f80_0001))).is_nan());
}

#[test]
fn short_floats_round_to_nearest_even() {
    assert_eq!([0x3c00, 0x7bff, 1].map(|bits| F16(bits).widen()), [1.0, 65504.0, 2f32.powi(-24)]);
    check_rounding(0x7c00, |bits| F16(bits).widen(), |wide| F16::narrow(wide).0);
    check_rounding(0x7f80, |bits| Bf16(bits).widen(), |wide| Bf16::narrow(wide).0);
}

fn wide(integer: i128) -> F128 {
    let Some(exponent) = integer.unsigned_abs().checked_ilog2() else { return F128(0) };
    let fraction = (integer.unsigned_abs() << (112 - exponent)) & ((1 << 112) - 1);
    F128(u128::from(integer < 0) << 127 | u128::from(16383 + exponent) << 112 | fraction)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn binary128_numbers_are_exact_on_large_integers(a in -(1i128 << 55)..1 << 55, b in -(1i128 << 55)..1 << 55) {
        let (x, y) = (wide(a), wide(b));
        prop_assert_eq!([x.add(y), x.sub(y), x.mul(y)], [a + b, a - b, a * b].map(wide));
        prop_assert_eq!(x.partial_cmp(&y), a.partial_cmp(&b));
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn long_doubles_round_as_narrowed_binary128_numbers_do(a in -(1i128 << 55)..1 << 55, b in -(1i128 << 55)..1 << 55) {
        let extended = |integer| crate::datatype::float::F80::from_f128(wide(integer));
        let (x, y) = (extended(a), extended(b));
        prop_assert_eq!(x.to_f128().0, wide(a).0);
        prop_assert_eq!([x.add(y).0, x.sub(y).0, x.mul(y).0], [a + b, a - b, a * b].map(|exact| extended(exact).0));
    }
}
