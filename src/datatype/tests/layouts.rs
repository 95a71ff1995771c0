use std::collections::HashSet;

use proptest::prelude::*;

use super::model::{Model, datatypes};
use super::{committed, named, noise, seeded};
use crate::base::ErrorClass;
use crate::datatype::{Block, Buffer, Datatype, MAX_DEPTH, Named, TypeContents, Unit};

/// Memory that holds an array of a type, with a margin at each end.
struct Memory {
    bytes: Vec<u8>,
    /// The index of each packed byte.
    places: Vec<usize>,
    origin: isize,
}

fn array_model(ty: &Datatype, count: usize) -> Model {
    let mut array = Model::default();
    array.add(&Model::of(ty), count, 0);
    array
}

impl Memory {
    fn new(ty: &Datatype, count: usize, seed: u64) -> Self {
        let offsets = array_model(ty, count).offsets();
        let origin = 64 - offsets.iter().min().unwrap_or(&0);
        let places: Vec<_> = offsets.iter().map(|offset| (offset + origin) as usize).collect();
        Self { bytes: noise(places.iter().max().unwrap_or(&0) + 64, seed), places, origin }
    }

    fn buffer(&mut self, ty: &Datatype, count: usize) -> Buffer<'_> {
        // SAFETY: the model says that every byte is within `bytes`, and the test keeps that alive.
        unsafe { Buffer::new(self.bytes.as_mut_ptr().wrapping_offset(self.origin), count, ty).unwrap() }
    }

    fn packed(&self) -> Vec<u8> {
        self.places.iter().map(|&place| self.bytes[place]).collect()
    }

    fn overlaps(&self) -> bool {
        self.places.iter().collect::<HashSet<_>>().len() < self.places.len()
    }
}

fn pack(buffer: &Buffer<'_>, fragment: usize) -> Vec<u8> {
    let mut packed = vec![0; buffer.len()];
    for (i, piece) in packed.chunks_mut(fragment).enumerate().rev() {
        // SAFETY: the piece is within the buffer.
        unsafe { buffer.pack(i * fragment, piece.as_mut_ptr(), piece.len()) };
    }
    packed
}

fn counts() -> impl Strategy<Value = usize> {
    prop_oneof![0..4usize, 4..9usize]
}

fn fragments() -> impl Strategy<Value = usize> {
    prop_oneof![1..40usize, 40..5000usize]
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn sizes_and_bounds_match_the_model(ty in datatypes()) {
        let model = Model::of(&ty);
        let offsets = model.offsets();
        let (low, high) = (offsets.iter().min().map_or(0, |low| *low), offsets.iter().max().map_or(0, |high| high + 1));
        prop_assert_eq!(ty.size(), offsets.len());
        prop_assert_eq!((ty.lower_bound(), ty.extent()), (model.lower_bound(), model.extent()));
        prop_assert_eq!((ty.true_lower_bound(), ty.true_extent()), (low, high - low));
    }

    #[test]
    fn fragments_pack_in_any_order(ty in datatypes(), count in counts(), fragment in fragments()) {
        let mut memory = Memory::new(&ty, count, 1);
        prop_assert_eq!(pack(&memory.buffer(&ty, count), fragment), memory.packed());
    }

    #[test]
    fn unpacking_leaves_the_gaps_alone(ty in datatypes(), count in counts(), fragment in fragments()) {
        // Taken from other memory, bytes that share a place agree.
        let (mut memory, source) = (Memory::new(&ty, count, 1), Memory::new(&ty, count, 2));
        let mut expected = memory.bytes.clone();
        source.places.iter().for_each(|&place| expected[place] = source.bytes[place]);
        let buffer = memory.buffer(&ty, count);
        for (i, piece) in source.packed().chunks(fragment).enumerate() {
            // SAFETY: the piece is within the buffer.
            unsafe { buffer.unpack(i * fragment, piece.as_ptr(), piece.len()) };
        }
        prop_assert!(memory.bytes == expected);
    }

    #[test]
    fn slices_of_slices_cut_at_any_byte(ty in datatypes(), count in counts(), cuts: [usize; 3]) {
        let (mut from, mut to) = (Memory::new(&ty, count, 1), Memory::new(&ty, count, 2));
        let mut cuts = cuts.map(|cut| cut % (from.places.len() + 1));
        cuts.sort();
        let [first, start, end] = cuts;
        let cut = |buffer| Buffer::slice(&buffer, first, end - first).slice(start - first, end - start);
        let expected = from.packed();
        let source = cut(from.buffer(&ty, count));
        prop_assert_eq!(&pack(&source, 77), &expected[start..end]);
        cut(to.buffer(&ty, count)).copy_from(&source);
        prop_assert_eq!(&to.packed()[start..end], &expected[start..end]);
    }

    #[test]
    fn runs_are_whole_and_in_order(ty in datatypes(), count in counts(), ends: [usize; 2]) {
        let offsets = array_model(&ty, count).offsets();
        let [a, b] = ends.map(|end| end % (offsets.len() + 1));
        let wanted = offsets[a.min(b)..a.max(b)].chunk_by(|x, y| x + 1 == *y).map(|run| (run[0], run.len()));
        let mut runs = Vec::new();
        ty.for_each_run(a.min(b), a.abs_diff(b), |offset, len| runs.push((offset, len)));
        prop_assert_eq!(runs, wanted.collect::<Vec<_>>());
    }

    #[test]
    fn elements_are_counted_at_every_boundary(ty in datatypes()) {
        let mut bytes = 0;
        for (elements, (named, _)) in array_model(&ty, 2).entries.into_iter().enumerate() {
            prop_assert_eq!((ty.elements_in(bytes), ty.bytes_of_elements(elements)), (Some(elements), Some(bytes)));
            prop_assert_eq!(ty.elements_in(bytes + 1).is_none(), named.size() > 1);
            bytes += named.size();
        }
    }

    #[test]
    fn external32_is_big_endian_and_comes_back(ty in datatypes(), count in counts()) {
        let mut memory = Memory::new(&ty, count, 1);
        let expected: Vec<u8> = array_model(&ty, count).entries.iter().flat_map(|&(named, at)| {
            let width = if named == Named::Long { 4 } else { named.size() };
            memory.bytes[(memory.origin + at) as usize..][..width].iter().rev().copied()
        }).collect();
        let mut external = vec![0; count * ty.external_size()];
        let all_fit = array_model(&ty, count).entries.iter().filter(|entry| entry.0 == Named::Long).all(|&(_, at)| {
            let long: i64 = bytemuck::pod_read_unaligned(&memory.bytes[(memory.origin + at) as usize..][..8]);
            i32::try_from(long).is_ok()
        });
        prop_assert_eq!(ty.pack_external(&memory.buffer(&ty, count), &mut external).is_ok(), all_fit);
        prop_assert_eq!(&external, &expected);
        let mut other = Memory::new(&ty, count, 2);
        if !other.overlaps() {
            ty.unpack_external(&other.buffer(&ty, count), &expected);
            ty.pack_external(&other.buffer(&ty, count), &mut external).unwrap();
            prop_assert_eq!(external, expected);
        }
    }
}

fn vector(count: usize, len: usize, stride: isize, old: Datatype) -> TypeContents {
    TypeContents::Vector { count, len, stride, unit: Unit::Extents, old }
}

#[test]
fn blocks_of_every_length_survive_the_tuned_loops() {
    for len in 1..=140 {
        let displacements = vec![0, 900, 300, 450, 150];
        let indexed =
            TypeContents::IndexedBlock { len, displacements, unit: Unit::Bytes, old: named(Named::Byte) };
        for ty in [vector(5, len, 150, named(Named::Byte)), indexed].map(committed) {
            let (mut from, mut to) = (Memory::new(&ty, 70, 1), Memory::new(&ty, 70, 2));
            let mut expected = to.bytes.clone();
            from.places.iter().for_each(|&place| expected[place] = from.bytes[place]);
            to.buffer(&ty, 70).copy_from(&from.buffer(&ty, 70));
            assert!(to.bytes == expected, "{ty:?}");
        }
    }
}

#[test]
fn a_type_of_a_trillion_runs_is_built_and_entered_anywhere() {
    let ty = committed(vector(1 << 20, 1, 3, committed(vector(1 << 20, 1, 2, named(Named::Int)))));
    let mut runs = Vec::new();
    ty.for_each_run(ty.size() - 6, 6, |offset, len| runs.push((offset, len)));
    assert_eq!(runs, [(ty.extent() - 10, 2), (ty.extent() - 4, 4)]);
    assert_eq!(ty.elements_in(ty.size() - 4), Some((1 << 40) - 1));
}

#[test]
fn overflow_is_an_error() {
    let int = || named(Named::Int);
    let far = |displacement| Block { len: 1, displacement };
    for contents in [
        TypeContents::Contiguous { count: 1 << 61, old: int() },
        vector(1 << 31, 1 << 31, 0, int()),
        vector(2, 1, isize::MAX / 2, int()),
        vector(1 << 40, 1, -(1 << 40), int()),
        TypeContents::Resized { lower_bound: 1, extent: isize::MAX, old: int() },
        TypeContents::Struct { blocks: vec![far(isize::MIN), far(0)], types: vec![int(), int()] },
        TypeContents::Indexed { blocks: vec![far(isize::MAX - 3)], unit: Unit::Bytes, old: int() },
    ] {
        assert_eq!(Datatype::new(contents).unwrap_err().class(), ErrorClass::Arg);
    }
    let wide = committed(TypeContents::Resized { lower_bound: 0, extent: 1 << 60, old: int() });
    for (count, ty) in [(9, wide), (1 << 61, int())] {
        // SAFETY: no buffer is made.
        let refused = unsafe { Buffer::new(std::ptr::dangling_mut(), count, &ty) };
        assert_eq!(refused.unwrap_err().class(), ErrorClass::Count);
    }
}

#[test]
fn nesting_works_up_to_its_limit() {
    let grow = |old: &Datatype| {
        let blocks = vec![Block { len: 1, displacement: 2 }, Block { len: 1, displacement: 0 }];
        Datatype::new(TypeContents::Struct { blocks, types: vec![old.clone(), named(Named::Byte)] })
    };
    let ty = (0..MAX_DEPTH).fold(named(Named::Char), |old, _| grow(&old).unwrap());
    assert_eq!(grow(&ty).unwrap_err().class(), ErrorClass::Type);
    ty.commit();
    let mut bytes = noise(2 * MAX_DEPTH + 1, 1);
    let expected: Vec<u8> = bytes.iter().rev().step_by(2).copied().collect();
    // SAFETY: the type covers every other byte of `bytes`.
    let buffer = unsafe { Buffer::new(bytes.as_mut_ptr(), 1, &ty) }.unwrap();
    assert_eq!(pack(&buffer, 1000), expected);
    let mut external = vec![0; ty.external_size()];
    ty.pack_external(&buffer, &mut external).unwrap();
    assert_eq!(external, expected);
}
