use bytemuck::{Pod, cast_slice, pod_read_unaligned};

use super::{committed, named, noise};
use crate::base::ErrorClass;
use crate::datatype::{Block, Datatype, Named, Op, Reducer, TypeContents, Unit};

/// `left op right`, which must come out the same into separate memory and into either operand.
fn combine(reducer: &Reducer, left: &[u8], right: &[u8]) -> Vec<u8> {
    let (mut apart, mut on_left, mut on_right) = (vec![0; left.len()], left.to_vec(), right.to_vec());
    let (first, second) = (on_left.as_mut_ptr(), on_right.as_mut_ptr());
    // SAFETY: all five have the same length.
    unsafe {
        reducer.combine(apart.as_mut_ptr(), left.as_ptr(), right.as_ptr(), left.len());
        reducer.combine(first, first, right.as_ptr(), left.len());
        reducer.combine(second, left.as_ptr(), second, left.len());
    }
    assert!(apart == on_left && apart == on_right);
    apart
}

fn reduce<T: Pod>(op: Op, ty: Named, left: &[T], right: &[T]) -> Vec<T> {
    let result = combine(&Reducer::new(op, ty.datatype()).unwrap(), cast_slice(left), cast_slice(right));
    result.chunks(size_of::<T>()).map(pod_read_unaligned).collect()
}

#[test]
fn an_element_has_the_same_bits_wherever_it_stands() {
    for (&ty, &op) in Named::ALL.iter().flat_map(|ty| Op::ALL.iter().map(move |op| (ty, op))) {
        let Ok(reducer) = Reducer::new(op, ty.datatype()) else { continue };
        // Many bytes are all ones or all zeros, which makes NaNs with differing payloads, and zeros.
        let operand = |seed| -> Vec<u8> {
            let skew = |byte| match byte {
                ..60 => 0,
                60..=130 => byte,
                _ => 0xff,
            };
            noise(151 * ty.size() + 1, seed).into_iter().map(skew).collect()
        };
        let (left, right) = (operand(1), operand(2));
        let elements = left[1..].chunks(ty.size()).zip(right[1..].chunks(ty.size()));
        let singly: Vec<u8> = elements.flat_map(|(left, right)| combine(&reducer, left, right)).collect();
        assert!(combine(&reducer, &left[1..], &right[1..]) == singly, "{op:?} on {ty:?}");
    }
}

#[test]
fn a_long_result_is_the_same_however_it_lies_in_its_cache_lines() {
    for ty in [Named::Uint8, Named::Int, Named::Double, Named::CDoubleComplex] {
        let reducer = Reducer::new(Op::Sum, ty.datatype()).unwrap();
        for (len, shift) in (0..64).flat_map(|shift| [2032, 2048, 2224].map(|len| (len, shift))) {
            let (left, right, mut out) = (noise(len, 1), noise(len, 2), vec![0; len + 128]);
            let (mut expected, elements) = (out.clone(), left.chunks(ty.size()).zip(right.chunks(ty.size())));
            let singly = elements.flat_map(|(left, right)| combine(&reducer, left, right));
            expected.splice(shift..shift + len, singly);
            // SAFETY: all three have so many bytes.
            unsafe { reducer.combine(out[shift..].as_mut_ptr(), left.as_ptr(), right.as_ptr(), len) };
            assert!(out == expected, "{ty:?}, {len} bytes at {shift}");
        }
    }
}

#[test]
fn integers_wrap_and_compare_by_their_sign() {
    macro_rules! check {
        ($($ty:ident $int:ty),*) => {$(
            let values = [0, 1, 2, 6, <$int>::MAX, <$int>::MIN, !0, <$int>::MAX / 3];
            let (left, right): (Vec<_>, Vec<_>) = values.iter().flat_map(|&a| values.map(|b| (a, b))).unzip();
            let rules: [(Op, fn($int, $int) -> $int); _] = [
                (Op::Max, Ord::max),
                (Op::Min, Ord::min),
                (Op::Sum, <$int>::wrapping_add),
                (Op::Prod, <$int>::wrapping_mul),
                (Op::Land, |a, b| (a != 0 && b != 0).into()),
                (Op::Lor, |a, b| (a != 0 || b != 0).into()),
                (Op::Lxor, |a, b| ((a != 0) != (b != 0)).into()),
                (Op::Band, |a, b| a & b),
                (Op::Bor, |a, b| a | b),
                (Op::Bxor, |a, b| a ^ b),
                (Op::Replace, |a, _| a),
                (Op::NoOp, |_, b| b),
            ];
            for (op, rule) in rules {
                let expected: Vec<_> = left.iter().zip(&right).map(|(&a, &b)| rule(a, b)).collect();
                assert_eq!(reduce(op, Named::$ty, &left, &right), expected, "{op:?}");
            }
        )*};
    }
    check!(Int8 i8, Int16 i16, Int32 i32, Int64 i64, Integer16 i128, Uint8 u8, Uint16 u16, Uint32 u32, Uint64 u64);
}

#[test]
fn a_nan_wins_on_either_side() {
    for op in [Op::Max, Op::Min, Op::Sum, Op::Prod] {
        assert!(reduce(op, Named::Double, &[f64::NAN, 1.0], &[1.0, f64::NAN]).iter().all(|x| x.is_nan()));
    }
    for op in [Op::MaxLoc, Op::MinLoc] {
        let (left, right) =
            ([[f32::NAN, 3.0], [1.0, 3.0], [f32::NAN, 3.0]], [[1.0, 2.0], [f32::NAN, 4.0], [f32::NAN, 2.0]]);
        let indices: Vec<_> = reduce(op, Named::TwoReal, &left, &right).iter().map(|pair| pair[1]).collect();
        assert_eq!(indices, [3.0, 4.0, 2.0]);
    }
}

#[test]
fn the_lower_index_breaks_a_tie() {
    let (left, right) = ([[5, 1], [5, 9], [-4, 0]], [[5, 2], [5, 3], [7, 8]]);
    for (op, expected) in [(Op::MaxLoc, [[5, 1], [5, 3], [7, 8]]), (Op::MinLoc, [[5, 1], [5, 3], [-4, 0]])] {
        assert_eq!(reduce(op, Named::TwoInt, &left, &right), expected);
    }
}

#[test]
fn a_bad_pairing_is_refused() {
    let blocks = vec![Block { len: 1, displacement: 0 }, Block { len: 1, displacement: 8 }];
    let mixed =
        committed(TypeContents::Struct { blocks, types: vec![named(Named::Int), named(Named::Float)] });
    for (op, ty) in [
        (Op::Sum, mixed),
        (Op::Sum, named(Named::Byte)),
        (Op::Sum, named(Named::CBool)),
        (Op::Sum, named(Named::TwoInt)),
        (Op::Band, named(Named::Double)),
        (Op::Max, named(Named::Complex)),
        (Op::MaxLoc, named(Named::Int)),
        (Op::Bor, named(Named::Packed)),
    ] {
        let class = Reducer::new(op, &ty).err().map(|error| error.class());
        assert_eq!(class, Some(ErrorClass::Op), "{op:?} {ty:?}");
    }
}

#[test]
fn a_users_operation_sees_aligned_items_in_their_own_layout() {
    let pair = |displacements: [isize; 2]| {
        let (displacements, old) = (displacements.to_vec(), named(Named::Uint32));
        committed(TypeContents::IndexedBlock { len: 1, displacements, unit: Unit::Bytes, old })
    };
    let resized = |old: Datatype, extent| committed(TypeContents::Resized { lower_bound: 0, extent, old });
    for (fields, extent, count) in [
        ([12, 16], 8, 9000),
        ([20, -8], 32, 3000),
        ([0, 8], -12, 5),
        ([0, 400], 4, 50),
        ([1 << 40, 1 << 33], 4, 2),
    ] {
        let subtract = move |input: *const u8, inout: *mut u8, count: usize| {
            for at in (0..count as isize).flat_map(|i| fields.map(|field| i * extent + field)) {
                let (a, b) =
                    (input.wrapping_offset(at).cast::<u32>(), inout.wrapping_offset(at).cast::<u32>());
                assert!(a.is_aligned() && b.is_aligned());
                // SAFETY: these are the fields of the items that the reducer passed.
                unsafe { *b = (*a).wrapping_sub(*b) };
            }
        };
        let reducer = Reducer::user(&resized(pair(fields), extent), false, subtract).unwrap();
        let (left, right) = (noise(8 * count + 1, 1), noise(8 * count + 1, 2));
        for skew in [0, 1] {
            let (left, right) = (&left[skew..][..8 * count], &right[skew..][..8 * count]);
            let words =
                left.chunks(4).map(pod_read_unaligned::<u32>).zip(right.chunks(4).map(pod_read_unaligned));
            let expected: Vec<u8> = words.flat_map(|(a, b)| a.wrapping_sub(b).to_ne_bytes()).collect();
            assert!(combine(&reducer, left, right) == expected, "{fields:?}");
        }
    }
}
