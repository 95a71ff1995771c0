//! The algebra of type maps: repeat, scatter, join and resize, from which every constructor is made.
//!
//! All arithmetic here is checked. So in any `TypeMap` the size, both extents and the offset of every
//! byte fit an `isize`, and code that walks its dataloop need not check again.

use std::ops::Range;

use super::dataloop::{Dataloop, Joiner};
use crate::base::{Error, Result, error};

/// A type map, summarized.
#[derive(Clone, Debug, Default)]
pub(super) struct TypeMap {
    pub dataloop: Dataloop,
    /// The basic elements in it.
    pub elements: usize,
    /// Its size in the external32 representation, which is never above the native size.
    pub external_size: usize,
    /// The strictest alignment among its elements, or 0 if it has none.
    pub align: usize,
    limits: Limits,
}

/// The lowest and highest offsets of a type map, by three measures.
#[derive(Clone, Copy, Debug, Default)]
struct Limits {
    data: Ends,
    /// The data with its padding.
    padded: Ends,
    /// Explicit bounds. They override the others, also in every type built from this one.
    marked: Ends,
}

#[derive(Clone, Copy, Debug, Default)]
struct Ends {
    low: Option<isize>,
    high: Option<isize>,
}

pub(super) fn overflow() -> Error {
    error!(Arg, "the datatype's size or extent overflows an address")
}

/// `count` times `stride`, as a displacement.
pub(super) fn times(count: usize, stride: isize) -> Result<isize> {
    isize::try_from(count as i128 * stride as i128).map_err(|_| overflow())
}

impl Ends {
    fn moved(self, low_by: isize, high_by: isize) -> Result<Self> {
        let add =
            |end: Option<isize>, by| end.map(|end| end.checked_add(by).ok_or_else(overflow)).transpose();
        Ok(Self { low: add(self.low, low_by)?, high: add(self.high, high_by)? })
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.into_iter().chain(other.low).min(), high: self.high.max(other.high) }
    }
}

impl Limits {
    /// The limits of copies whose displacements range from `low` to `high`.
    fn displaced(self, low: isize, high: isize) -> Result<Self> {
        let (data, padded) = (self.data.moved(low, high)?, self.padded.moved(low, high)?);
        Ok(Self { data, padded, marked: self.marked.moved(low, high)? })
    }

    fn union(self, other: Self) -> Self {
        let (data, padded) = (self.data.union(other.data), self.padded.union(other.padded));
        Self { data, padded, marked: self.marked.union(other.marked) }
    }
}

impl TypeMap {
    pub fn basic(size: usize, align: usize, external_size: usize) -> Self {
        let data = Ends { low: Some(0), high: Some(size as isize) };
        let limits = Limits { data, padded: data, marked: Ends::default() };
        Self { dataloop: Dataloop::dense(0, size), elements: 1, external_size, align, limits }
    }

    pub fn marker(low: Option<isize>, high: Option<isize>) -> Self {
        Self { limits: Limits { marked: Ends { low, high }, ..Limits::default() }, ..Self::default() }
    }

    /// A C struct of two basic types.
    pub fn pair(value: &Self, index: &Self) -> Self {
        let offset = value.size().next_multiple_of(index.align) as isize;
        let pair = Self::join([Ok(value.clone()), index.clone().shifted(offset)]).and_then(Self::padded);
        pair.expect("two basic types are far too small to overflow")
    }

    pub fn size(&self) -> usize {
        self.dataloop.size()
    }

    pub fn bounds(&self) -> Range<isize> {
        let Limits { padded, marked, .. } = self.limits;
        marked.low.or(padded.low).unwrap_or(0)..marked.high.or(padded.high).unwrap_or(0)
    }

    pub fn extent(&self) -> isize {
        let bounds = self.bounds();
        bounds.end - bounds.start
    }

    pub fn true_bounds(&self) -> Range<isize> {
        self.limits.data.low.unwrap_or(0)..self.limits.data.high.unwrap_or(0)
    }

    /// `count` copies, each one extent after the last.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    /// `count` copies, `stride` bytes apart.
    pub fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        let Some(steps) = count.checked_sub(1) else { return Ok(Self::default()) };
        let last = times(steps, stride)?;
        self.copies(count, [last.min(0), last.max(0)], || self.dataloop.repeat(count, stride))
    }

    /// A copy at each offset.
    pub fn scatter(&self, offsets: Vec<isize>) -> Result<Self> {
        let Some(&first) = offsets.first() else { return Ok(Self::default()) };
        let (low, high) = offsets.iter().fold((first, first), |(low, high), &at| (at.min(low), at.max(high)));
        self.copies(offsets.len(), [low, high], || self.dataloop.scatter(offsets))
    }

    fn copies(&self, count: usize, [low, high]: [isize; 2], make: impl FnOnce() -> Dataloop) -> Result<Self> {
        times(count, self.size() as isize)?;
        let limits = self.limits.displaced(low, high)?;
        let (elements, external_size) = (count * self.elements, count * self.external_size);
        Self { dataloop: make(), elements, external_size, align: self.align, limits }.checked()
    }

    pub fn shifted(self, by: isize) -> Result<Self> {
        Ok(Self { limits: self.limits.displaced(by, by)?, dataloop: self.dataloop.shifted(by), ..self })
    }

    /// The parts, one after another in packed order.
    pub fn join(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut whole, mut joiner, mut size) = (Self::default(), Joiner::default(), 0isize);
        for part in parts {
            let part = part?;
            size = size.checked_add_unsigned(part.size()).ok_or_else(overflow)?;
            whole.elements += part.elements;
            whole.external_size += part.external_size;
            whole.align = whole.align.max(part.align);
            whole.limits = whole.limits.union(part.limits);
            joiner.push(part.dataloop);
        }
        Self { dataloop: joiner.finish(), ..whole }.checked()
    }

    /// Rounds the extent up as a C compiler does for a struct, unless the upper bound is explicit.
    pub fn padded(mut self) -> Result<Self> {
        if self.align > 1 && self.limits.marked.high.is_none() {
            let padding = self.extent().wrapping_neg().rem_euclid(self.align as isize);
            self.limits.padded.high = Some(self.bounds().end.checked_add(padding).ok_or_else(overflow)?);
        }
        self.checked()
    }

    pub fn resized(mut self, lower_bound: isize, extent: isize) -> Result<Self> {
        let high = lower_bound.checked_add(extent).ok_or_else(overflow)?;
        self.limits.marked = Ends { low: Some(lower_bound), high: Some(high) };
        Ok(self)
    }

    fn checked(self) -> Result<Self> {
        let fits = |bounds: Range<isize>| bounds.end.checked_sub(bounds.start).is_some();
        if fits(self.bounds()) && fits(self.true_bounds()) { Ok(self) } else { Err(overflow()) }
    }
}
