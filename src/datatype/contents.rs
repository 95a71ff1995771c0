//! The datatype constructors, as data, and the type map that each stands for.

use std::slice;

use super::array::{ArrayOrder, DarrayDim, SubarrayDim, darray, subarray};
use super::fortran::{self, TypeClass};
use super::named::ElementClass;
use super::typemap::{TypeMap, overflow};
use super::{Datatype, Named};
use crate::base::{Result, ensure};

/// What a stride or displacement counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Extents,
    Bytes,
}

/// `len` consecutive items at a displacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub len: usize,
    pub displacement: isize,
}

/// A constructor with its arguments, as `MPI_Type_get_contents` reports them.
///
/// `Struct` has one type for each block, and its displacements are in bytes. `Fortran` is the kind with at least that
/// decimal precision and exponent range.
#[derive(Clone, Debug)]
pub enum TypeContents {
    Dup(Datatype),
    Contiguous { count: usize, old: Datatype },
    Vector { count: usize, len: usize, stride: isize, unit: Unit, old: Datatype },
    Indexed { blocks: Vec<Block>, unit: Unit, old: Datatype },
    IndexedBlock { len: usize, displacements: Vec<isize>, unit: Unit, old: Datatype },
    Struct { blocks: Vec<Block>, types: Vec<Datatype> },
    Subarray { dims: Vec<SubarrayDim>, order: ArrayOrder, old: Datatype },
    Darray { size: usize, rank: usize, dims: Vec<DarrayDim>, order: ArrayOrder, old: Datatype },
    Resized { lower_bound: isize, extent: isize, old: Datatype },
    Fortran { class: TypeClass, precision: Option<i32>, range: Option<i32> },
}

impl Unit {
    fn bytes(self, amount: isize, old: &Datatype) -> Result<isize> {
        match self {
            Self::Bytes => Ok(amount),
            Self::Extents => amount.checked_mul(old.extent()).ok_or_else(overflow),
        }
    }
}

impl Named {
    /// The named pair of a value and an index, if there is one.
    pub fn pair(value: Self, index: Self) -> Option<Self> {
        Self::ALL.iter().copied().find(|named| named.kind() == ElementClass::Pair(value, index))
    }
}

/// The datatypes among a constructor's arguments. `$one` makes a slice of a single one.
macro_rules! inputs {
    ($contents:expr, $one:path) => {
        match $contents {
            Self::Dup(old)
            | Self::Contiguous { old, .. }
            | Self::Vector { old, .. }
            | Self::Indexed { old, .. }
            | Self::IndexedBlock { old, .. }
            | Self::Subarray { old, .. }
            | Self::Darray { old, .. }
            | Self::Resized { old, .. } => $one(old),
            Self::Struct { types, .. } => types,
            Self::Fortran { .. } => Default::default(),
        }
    };
}

impl TypeContents {
    pub fn inputs(&self) -> &[Datatype] {
        inputs!(self, slice::from_ref)
    }

    pub(super) fn inputs_mut(&mut self) -> &mut [Datatype] {
        inputs!(self, slice::from_mut)
    }

    /// Whether the standard counts the result as predefined, though it has no name.
    pub fn is_predefined(&self) -> bool {
        matches!(self, Self::Fortran { .. })
    }

    pub(super) fn element(&self) -> Option<Named> {
        match self {
            Self::Fortran { class, precision, range } => fortran::select(*class, *precision, *range).ok(),
            Self::Struct { blocks, types } => {
                let mut filled = types.iter().zip(blocks).filter(|(ty, block)| ty.size > 0 && block.len > 0);
                let first = filled.next()?.0.element;
                first.filter(|_| filled.all(|(ty, _)| ty.element == first))
            }
            _ => self.inputs()[0].element,
        }
    }

    pub(super) fn type_map(&self) -> Result<TypeMap> {
        let place = |block: &Block, unit: Unit, old: &Datatype| {
            old.map().contiguous(block.len)?.shifted(unit.bytes(block.displacement, old)?)
        };
        match self {
            Self::Dup(old) => Ok(old.map().clone()),
            Self::Contiguous { count, old } => old.map().contiguous(*count),
            Self::Vector { count, len, stride, unit, old } => {
                let stride = if *count > 1 { unit.bytes(*stride, old)? } else { 0 };
                old.map().contiguous(*len)?.repeat(*count, stride)
            }
            Self::Indexed { blocks, unit, old } => {
                let filled = || blocks.iter().filter(|block| block.len > 0);
                let len = filled().next().map_or(0, |block| block.len);
                if filled().all(|block| block.len == len) {
                    return equal_blocks(len, filled().map(|block| block.displacement), *unit, old);
                }
                TypeMap::join(filled().map(|block| place(block, *unit, old)))
            }
            Self::IndexedBlock { len, displacements, unit, old } => {
                equal_blocks(*len, displacements.iter().copied(), *unit, old)
            }
            Self::Struct { blocks, types } => {
                ensure!(blocks.len() == types.len(), Arg, "a struct needs one datatype for each block");
                let fields = blocks.iter().zip(types).map(|(block, ty)| place(block, Unit::Bytes, ty));
                TypeMap::join(fields)?.padded()
            }
            Self::Subarray { dims, order, old } => subarray(dims, *order, old.map()),
            Self::Darray { size, rank, dims, order, old } => darray(*size, *rank, dims, *order, old.map()),
            Self::Resized { lower_bound, extent, old } => old.map().clone().resized(*lower_bound, *extent),
            Self::Fortran { class, precision, range } => {
                Ok(fortran::select(*class, *precision, *range)?.datatype().map().clone())
            }
        }
    }
}

fn equal_blocks(len: usize, at: impl Iterator<Item = isize>, unit: Unit, old: &Datatype) -> Result<TypeMap> {
    let mut offsets = Vec::from_iter(at);
    let (low, high) = offsets.iter().fold((0, 0), |(low, high), &at| (at.min(low), at.max(high)));
    // If the extremes do not overflow, none does.
    let scale = unit.bytes(low, old).and(unit.bytes(high, old)).and(unit.bytes(1, old))?;
    offsets.iter_mut().for_each(|at| *at *= scale);
    old.map().contiguous(len)?.scatter(offsets)
}
