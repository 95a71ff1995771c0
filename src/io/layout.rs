//! Where the bytes that a view shows lie in the file. A *position* counts those bytes, and an *offset*
//! counts the file's.
//!
//! Nothing is flattened: every answer comes from the filetype's dataloop, whatever its repeat counts.

use std::ops::Range;

use super::runs::Run;
use crate::base::{Result, ensure};
use crate::datatype::{Datatype, Monotonicity};

/// Endless copies of a tile, which is the filetype as it lies in the file, from a displacement on.
pub struct Layout {
    displacement: u64,
    tile: Datatype,
    monotonicity: Monotonicity,
}

/// What some positions come to in the file.
#[derive(Clone, Debug)]
pub struct Footprint {
    /// Holds all their offsets, and tightly if they ascend.
    pub offsets: Range<u64>,
    pub ascending: bool,
    /// An estimate of the contiguous runs.
    pub runs: usize,
}

impl Footprint {
    pub const EMPTY: Self = Self { offsets: 0..0, ascending: true, runs: 0 };
}

/// Checks the standard's rules for an etype or a filetype. The class is the one that ROMIO gives.
pub fn check_order(ty: &Datatype, writable: bool, name: &str) -> Result<Monotonicity> {
    let (low, order) = (ty.true_lower_bound(), ty.monotonicity());
    ensure!(low >= 0, Io, "{name} has the negative displacement {low}");
    ensure!(order != Monotonicity::Backward, Io, "the displacements of {name} decrease");
    let ascends = order == Monotonicity::Ascending;
    ensure!(ascends || !writable, Io, "{name} overlaps itself, and the file is writable");
    Ok(order)
}

impl Layout {
    pub fn new(displacement: u64, tile: Datatype, writable: bool) -> Result<Self> {
        Ok(Self { displacement, monotonicity: check_order(&tile, writable, "filetype")?, tile })
    }

    pub fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    /// Whether it shows every byte from its first on.
    pub fn is_contiguous(&self) -> bool {
        let (tile, size) = (&self.tile, self.tile.size() as isize);
        self.monotonicity == Monotonicity::Ascending && [tile.true_extent(), tile.extent()] == [size; 2]
    }

    /// The offsets within which the data of a tile lies.
    fn bounds(&self, tile: usize) -> Range<i128> {
        let origin = i128::from(self.displacement) + tile as i128 * self.tile.extent() as i128;
        let start = origin + self.tile.true_lower_bound() as i128;
        start..start + self.tile.true_extent() as i128
    }

    /// Fails unless the positions have offsets. The methods below take only positions that have passed.
    pub fn footprint(&self, positions: Range<usize>) -> Result<Footprint> {
        if positions.is_empty() {
            return Ok(Footprint::EMPTY);
        }
        ensure!(!self.is_empty(), Io, "the view shows none of the file, because its filetype is empty");
        let size = self.tile.size();
        let (first, last) = (positions.start / size, (positions.end - 1) / size);
        let (head, tail) = (self.bounds(first), self.bounds(last));
        let (low, high) = (head.start.min(tail.start), head.end.max(tail.end));
        ensure!(low >= 0 && high <= i64::MAX.into(), Arg, "the access lies outside the offsets of any file");
        let tiles_ascend = first == last || self.tile.extent() >= self.tile.true_extent();
        let ascending = self.monotonicity == Monotonicity::Ascending && tiles_ascend;
        let offsets = match ascending {
            true => self.offset(positions.start)..self.offset(positions.end - 1) + 1,
            false => low as u64..high as u64,
        };
        let whole = ascending && offsets.end - offsets.start == positions.len() as u64;
        let runs = if whole { 1 } else { positions.len().div_ceil(size / self.tile.runs()) };
        Ok(Footprint { offsets, ascending, runs })
    }

    /// Calls `visit` with each longest contiguous run, in the order of the positions.
    #[inline]
    pub fn for_each_run(&self, positions: Range<usize>, mut visit: impl FnMut(Run)) {
        self.tile.for_each_run(positions.start, positions.len(), |offset, len| {
            visit(Run { offset: self.displacement.wrapping_add_signed(offset as i64), len });
        });
    }

    pub fn offset(&self, position: usize) -> u64 {
        let mut offset = self.displacement;
        self.for_each_run(position..position + 1, |run| offset = run.offset);
        offset
    }

    /// The first of some ascending positions that lies at or after an offset, or else their end.
    pub fn first_from(&self, offset: u64, positions: Range<usize>) -> usize {
        let Range { mut start, mut end } = positions;
        while start < end {
            let middle = start.midpoint(end);
            if self.offset(middle) < offset { start = middle + 1 } else { end = middle }
        }
        start
    }

    /// The first position that lies beyond a file of `size` bytes.
    pub fn end_of_file(&self, size: u64) -> Result<usize> {
        let (beyond, extent) = (i128::from(size) - self.bounds(0).end, self.tile.extent() as i128);
        // Tiles that do not advance show nothing new after the first.
        let tile = if beyond < 0 || extent <= 0 { 0 } else { (beyond / extent + 1) as usize };
        let end = (tile + 1).checked_mul(self.tile.size());
        ensure!(end.is_some(), Arg, "the end of the file lies outside the positions of this view");
        let positions = tile * self.tile.size()..end.unwrap_or(0);
        self.footprint(positions.clone())?;
        Ok(self.first_from(size, positions))
    }
}
