//! The naive model, a list with an entry for each element, and random types to try it on.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{committed, named};
use crate::datatype::named::ElementClass;
use crate::datatype::{
    ArrayOrder, Block, DarrayDim, Datatype, Distribution, Named, SubarrayDim, TypeContents, Unit,
};

#[derive(Clone, Default)]
pub struct Model {
    pub entries: Vec<(Named, isize)>,
    /// The bounds of every padded part.
    reach: Vec<isize>,
    /// Every explicit pair of bounds.
    marks: Vec<(isize, isize)>,
}

impl Model {
    pub fn of(ty: &Datatype) -> Self {
        let Some(contents) = ty.contents() else { return Self::named(ty.named().unwrap()) };
        let olds: Vec<_> = contents.inputs().iter().map(Self::of).collect();
        let bytes =
            |amount: isize, unit| if unit == &Unit::Bytes { amount } else { amount * olds[0].extent() };
        let mut new = Self::default();
        match contents {
            TypeContents::Dup(_) => new.add(&olds[0], 1, 0),
            TypeContents::Contiguous { count, .. } => new.add(&olds[0], *count, 0),
            TypeContents::Vector { count, len, stride, unit, .. } => {
                (0..*count as isize).for_each(|i| new.add(&olds[0], *len, bytes(i * stride, unit)));
            }
            TypeContents::Indexed { blocks, unit, .. } => {
                blocks.iter().for_each(|block| new.add(&olds[0], block.len, bytes(block.displacement, unit)));
            }
            TypeContents::IndexedBlock { len, displacements, unit, .. } => {
                displacements.iter().for_each(|&at| new.add(&olds[0], *len, bytes(at, unit)));
            }
            TypeContents::Struct { blocks, .. } => {
                blocks.iter().zip(&olds).for_each(|(block, old)| new.add(old, block.len, block.displacement));
                new.pad();
            }
            TypeContents::Subarray { dims, order, .. } => {
                let sizes: Vec<_> = dims.iter().map(|dim| dim.size).collect();
                new.select(&olds[0], &sizes, *order, |d, i| {
                    (dims[d].start..dims[d].start + dims[d].len).contains(&i)
                });
            }
            TypeContents::Darray { rank, dims, order, .. } => {
                let sizes: Vec<_> = dims.iter().map(|dim| dim.size).collect();
                let grid: Vec<_> = dims.iter().map(|dim| dim.processes).collect();
                let place = coordinates(*rank, &grid, ArrayOrder::C);
                new.select(&olds[0], &sizes, *order, |d, i| owner(dims[d], i) == place[d]);
            }
            TypeContents::Resized { lower_bound, extent, .. } => {
                new.add(&olds[0], 1, 0);
                new.marks = vec![(*lower_bound, lower_bound + extent)];
            }
            TypeContents::Fortran { .. } => unreachable!("none is generated"),
        }
        new
    }

    fn named(named: Named) -> Self {
        let ElementClass::Pair(value, index) = named.kind() else {
            return Self { entries: vec![(named, 0)], reach: vec![0, named.size() as isize], marks: vec![] };
        };
        let mut pair = Self::named(value);
        pair.add(&Self::named(index), 1, value.size().max(index.size()) as isize);
        pair.pad();
        pair
    }

    pub fn add(&mut self, old: &Self, count: usize, at: isize) {
        let extent = old.extent();
        for at in (0..count as isize).map(|i| at + i * extent) {
            self.entries.extend(old.entries.iter().map(|&(named, offset)| (named, offset + at)));
            self.reach.extend(old.reach.iter().map(|offset| offset + at));
            self.marks.extend(old.marks.iter().map(|(low, high)| (low + at, high + at)));
        }
    }

    fn pad(&mut self) {
        let align = self.entries.iter().map(|(named, _)| named.size()).max();
        if let Some(align) = align.filter(|_| self.marks.is_empty()) {
            self.reach.push(self.lower_bound() + (self.extent() as usize).next_multiple_of(align) as isize);
        }
    }

    /// Adds those elements of an array whose index `keep` accepts in every dimension.
    fn select(&mut self, old: &Self, dims: &[usize], order: ArrayOrder, keep: impl Fn(usize, usize) -> bool) {
        let total: usize = dims.iter().product();
        for flat in 0..total {
            if coordinates(flat, dims, order).iter().enumerate().all(|(dim, &index)| keep(dim, index)) {
                self.add(old, 1, flat as isize * old.extent());
            }
        }
        self.marks = vec![(0, total as isize * old.extent())];
    }

    pub fn lower_bound(&self) -> isize {
        self.marks.iter().map(|mark| mark.0).min().or(self.reach.iter().copied().min()).unwrap_or(0)
    }

    pub fn extent(&self) -> isize {
        let high = self.marks.iter().map(|mark| mark.1).max().or(self.reach.iter().copied().max());
        high.unwrap_or(0) - self.lower_bound()
    }

    /// The offset of each packed byte.
    pub fn offsets(&self) -> Vec<isize> {
        self.entries.iter().flat_map(|&(named, at)| at..at + named.size() as isize).collect()
    }
}

fn coordinates(mut flat: usize, sizes: &[usize], order: ArrayOrder) -> Vec<usize> {
    let mut index = vec![0; sizes.len()];
    for i in 0..sizes.len() {
        let dim = if order == ArrayOrder::C { sizes.len() - 1 - i } else { i };
        (index[dim], flat) = (flat % sizes[dim], flat / sizes[dim]);
    }
    index
}

fn owner(dim: DarrayDim, index: usize) -> usize {
    match (dim.distribution, dim.block) {
        (Distribution::None, _) => 0,
        (_, Some(block)) => index / block as usize % dim.processes,
        (Distribution::Block, None) => index / dim.size.div_ceil(dim.processes),
        (Distribution::Cyclic, None) => index % dim.processes,
    }
}

fn subarray_dim() -> impl Strategy<Value = SubarrayDim> {
    let dim = |(start, len, rest)| SubarrayDim { size: start + len + rest, len, start };
    (0..2usize, 0..4usize, 0..3usize).prop_map(dim)
}

fn darray_dim() -> impl Strategy<Value = DarrayDim> {
    let distributions = select(&[Distribution::Block, Distribution::Cyclic, Distribution::None][..]);
    let parts = (1..9usize, distributions, proptest::option::of(1..4isize), 1..4usize);
    parts.prop_map(|(size, distribution, mut block, mut processes)| {
        match distribution {
            Distribution::None => processes = 1,
            Distribution::Cyclic => {}
            Distribution::Block => block = block.map(|extra| size.div_ceil(processes) as isize + extra - 1),
        }
        DarrayDim { size, distribution, block, processes }
    })
}

fn contents(inner: BoxedStrategy<Datatype>) -> impl Strategy<Value = TypeContents> {
    use TypeContents::*;
    let count = || prop_oneof![3 => 0..4usize, 1 => 0..24usize];
    let unit = || select(&[Unit::Extents, Unit::Bytes][..]);
    let order = || select(&[ArrayOrder::C, ArrayOrder::Fortran][..]);
    let block = || (0..4usize, -40..90isize).prop_map(|(len, displacement)| Block { len, displacement });
    // Mostly consecutive, so that runs merge.
    let crowded = vec(prop_oneof![15 => Just(1isize), 1 => -9..9isize], 0..30).prop_map(|gaps| {
        gaps.iter().scan(0, |at, gap| Some(std::mem::replace(at, *at + gap))).collect::<Vec<_>>()
    });
    let old = || inner.clone();
    prop_oneof![
        old().prop_map(Dup),
        (count(), old()).prop_map(|(count, old)| Contiguous { count, old }),
        (count(), count(), -6..12isize, unit(), old())
            .prop_map(|(count, len, stride, unit, old)| { Vector { count, len, stride, unit, old } }),
        (vec(block(), 0..24), unit(), old()).prop_map(|(blocks, unit, old)| Indexed { blocks, unit, old }),
        (0..3usize, prop_oneof![vec(-40..90isize, 0..24), crowded], unit(), old())
            .prop_map(|(len, displacements, unit, old)| IndexedBlock { len, displacements, unit, old }),
        vec((block(), old()), 0..5).prop_map(|fields| {
            let (blocks, types) = fields.into_iter().unzip();
            Struct { blocks, types }
        }),
        (vec(subarray_dim(), 1..4), order(), old())
            .prop_map(|(dims, order, old)| { Subarray { dims, order, old } }),
        (vec(darray_dim(), 1..3), 0..9usize, order(), old()).prop_map(|(dims, rank, order, old)| {
            let size = dims.iter().map(|dim| dim.processes).product();
            Darray { size, rank: rank % size, dims, order, old }
        }),
        (-9..9isize, -20..70isize, old())
            .prop_map(|(lower_bound, extent, old)| { Resized { lower_bound, extent, old } }),
    ]
}

/// Committed types, nested up to three deep, and small enough to list.
pub fn datatypes() -> BoxedStrategy<Datatype> {
    use Named::*;
    let leaf =
        select(&[Byte, Short, Int, Double, Long, Integer16, ShortInt, DoubleInt, TwoInt][..]).prop_map(named);
    (0..3).fold(leaf.clone().boxed(), |inner, _| {
        let small = |ty: &Datatype| ty.size() < 2000 && ty.true_extent().max(ty.extent().abs()) < 50_000;
        prop_oneof![1 => leaf.clone(), 5 => contents(inner).prop_map(committed).prop_filter("too large", small)]
            .boxed()
    })
}
