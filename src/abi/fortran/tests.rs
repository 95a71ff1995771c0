//! Sections against a list of their elements.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::section::{ArrayDescriptor, ArraySection, Dimension, SectionCopy};
use crate::datatype::{Buffer, Datatype, Named, TypeContents};

/// The length of each dimension of the array, which has three.
const SIDE: isize = 9;

/// A section of an array whose elements hold their own indices, and those indices in Fortran's order.
/// Each dimension takes `len` elements, `step` apart.
fn section(array: &mut Vec<i32>, triplets: &[(isize, isize)]) -> (ArraySection, Vec<i32>) {
    #[repr(C)]
    struct Whole(ArrayDescriptor, [Dimension; 3]);

    *array = (0..SIDE.pow(3) as i32).collect();
    let (mut dimensions, mut indices) = ([Dimension::default(); 3], vec![0]);
    for (axis, &(len, step)) in triplets.iter().enumerate() {
        let (unit, first) = (SIDE.pow(axis as u32), if step < 0 { SIDE - 1 } else { 0 });
        let len = len.min((SIDE - 1) / step.abs() + 1);
        dimensions[axis] = Dimension { stride: step * unit, lower: 1, upper: len };
        let shifts = (0..len).map(|i| ((first + i * step) * unit) as i32);
        indices = shifts.flat_map(|shift| indices.iter().map(move |index| index + shift)).collect();
    }
    let head = ArrayDescriptor {
        start: array.as_mut_ptr().wrapping_add(indices[0] as usize).cast(),
        _offset: 0,
        element_bytes: 4,
        _version: 0,
        rank: triplets.len() as u8,
        class: 1,
        _attribute: 0,
        span: 4,
        dimensions: [],
    };
    let whole = Whole(head, dimensions);
    // SAFETY: the dimensions follow the head.
    (unsafe { ArraySection::new((&raw const whole).cast()) }, indices)
}

fn triplets() -> impl Strategy<Value = Vec<(isize, isize)>> {
    prop::collection::vec((1..12_isize, prop::sample::select(&[1_isize, 1, 2, 3, -1, -2][..])), 1..=3)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0x7e57), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_datatype_finds_any_number_of_leading_items(triplets in triplets(), per_item in 1..4_usize, part: prop::sample::Index) {
        let mut array = Vec::new();
        let (section, indices) = section(&mut array, &triplets);
        prop_assert_eq!(section.bytes(), 4 * indices.len());
        prop_assert_eq!(section.is_contiguous(), indices.windows(2).all(|pair| pair[1] == pair[0] + 1));

        let item = Datatype::new(TypeContents::Contiguous { count: per_item, old: Named::Int.datatype().clone() }).unwrap();
        let count = part.index((indices.len() / per_item).max(1)) + 1;
        let ty = section.datatype(&item, count).unwrap();
        prop_assert_eq!(ty.is_some(), section.run() % (4 * per_item) == 0);
        if let Some(ty) = ty {
            let mut found = vec![0_i32; count * per_item];
            // SAFETY: the type stays within the array, and packs to the size of `found`.
            unsafe { Buffer::new(section.start().cast(), 1, &ty).unwrap().pack(0, found.as_mut_ptr().cast(), 4 * found.len()) };
            prop_assert_eq!(&found, &indices[..found.len()]);
        }
    }

    #[test]
    fn a_copy_changes_only_the_section(triplets in triplets()) {
        let mut array = Vec::new();
        let (section, indices) = section(&mut array, &triplets);
        if !section.is_contiguous() {
            // SAFETY: the array outlives the copy, which has an element for each index.
            unsafe {
                let section_copy = SectionCopy::new(&section, true).unwrap();
                let copy = std::slice::from_raw_parts_mut(section_copy.start().cast::<i32>(), indices.len());
                prop_assert_eq!(&*copy, &indices);
                copy.iter_mut().for_each(|element| *element = !*element);
                section_copy.copy_back();
            }
            for (&element, index) in array.iter().zip(0..) {
                prop_assert_eq!(element, if indices.contains(&index) { !index } else { index });
            }
        }
    }
}
