//! A rank's view of a file. The program counts in etypes, and the layout in bytes.

use std::ops::Range;

use super::Representation;
use super::layout::{Layout, check_order};
use crate::base::{Result, ensure, error};
use crate::datatype::{Datatype, Named};

/// What the program set, and what that comes to.
pub struct View {
    pub displacement: u64,
    pub etype: Datatype,
    pub filetype: Datatype,
    pub representation: Representation,
    pub(super) layout: Layout,
    /// The bytes of an etype in the file.
    unit: usize,
}

impl View {
    pub(super) fn new(
        displacement: u64,
        (etype, filetype): (Datatype, Datatype),
        representation: Representation,
        writable: bool,
    ) -> Result<Self> {
        etype.check_committed().and(filetype.check_committed())?;
        let (element, tile) = (representation.in_file(&etype)?, representation.in_file(&filetype)?);
        check_order(&element, writable, "etype")?;
        // A rank with no data may give one empty type for both.
        let (unit, size) = (element.size().max(1), tile.size());
        ensure!(size.is_multiple_of(unit), Type, "filetype has {size} bytes, which are not etypes of {unit}");
        let layout = Layout::new(displacement, tile, writable)?;
        Ok(Self { displacement, etype, filetype, representation, layout, unit })
    }

    /// The view of a file that has just been opened.
    pub(super) fn of_bytes() -> Self {
        let bytes = (Named::Byte.datatype().clone(), Named::Byte.datatype().clone());
        Self::new(0, bytes, Representation::NATIVE, true).expect("bytes make a view")
    }

    /// The etypes in `len` bytes of the file.
    pub(super) fn etypes(&self, len: usize) -> Result<u64> {
        let unit = self.unit;
        ensure!(len.is_multiple_of(unit), Type, "the data has {len} bytes, which are not etypes of {unit}");
        Ok((len / unit) as u64)
    }

    /// The positions of `len` bytes from an etype on.
    pub(super) fn positions(&self, etype: u64, len: usize) -> Result<Range<usize>> {
        let end = i64::try_from(u128::from(etype) * self.unit as u128 + len as u128);
        let end = end.map_err(|_| error!(Arg, "offset {etype} lies outside the offsets of any file"))?;
        Ok(end as usize - len..end as usize)
    }

    pub fn byte_offset(&self, etype: u64) -> Result<u64> {
        let positions = self.positions(etype, 1)?;
        if !self.layout.is_empty() {
            self.layout.footprint(positions.clone())?;
        }
        Ok(self.layout.offset(positions.start))
    }

    /// The first etype that starts beyond a file of `size` bytes.
    pub(super) fn end_of_file(&self, size: u64) -> Result<u64> {
        Ok(self.layout.end_of_file(size)?.div_ceil(self.unit) as u64)
    }
}
