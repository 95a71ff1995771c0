//! One rank's read or write, with its place settled, and how the rank carries it out alone.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::hints::Hints;
use super::layout::Footprint;
use super::posix::PosixFile;
use super::representation::FileData;
use super::runs::MOST_RUNS;
use super::{Direction, View};
use crate::base::Result;
use crate::base::error::ensure;

/// What governs a file's transfers. One that is under way keeps those of its call.
#[derive(Clone)]
pub struct FileSettings {
    pub view: Arc<View>,
    pub hints: Hints,
    pub atomic: bool,
}

/// A read or write that has passed all checks.
pub struct Transfer {
    pub(super) posix: Arc<PosixFile>,
    pub(super) settings: FileSettings,
    pub(super) direction: Direction,
    pub(super) data: FileData,
    pub(super) positions: Range<usize>,
    pub(super) footprint: Footprint,
}

impl Transfer {
    /// Places the cargo at an etype of the view.
    pub(super) fn new(
        disk: Arc<PosixFile>,
        terms: FileSettings,
        direction: Direction,
        cargo: FileData,
        etype: u64,
    ) -> Result<Self> {
        let view = &terms.view;
        let at_end = direction == Direction::Read && view.layout.is_empty();
        let positions = view.positions(etype, if at_end { 0 } else { cargo.bytes().len() })?;
        let reach = view.layout.footprint(positions.clone())?;
        // Tiles may interleave, so the view alone does not show that they lie on each other.
        let (len, span) = (positions.len() as u64, reach.offsets.end - reach.offsets.start);
        ensure!(
            direction == Direction::Read || len <= span,
            Io,
            "the copies of the filetype overlap: {len} bytes would be written to {span} of the file"
        );
        Ok(Self { posix: disk, settings: terms, direction, data: cargo, positions, footprint: reach })
    }

    /// Returns the packed bytes of the program's buffer that were moved: all, unless a read met the end.
    pub fn run(self) -> Result<usize> {
        let moved = match self.settings.atomic {
            _ if self.positions.is_empty() => 0,
            true => self.posix.locked(self.direction, &self.footprint.offsets, || self.in_steps())?,
            false => self.in_steps()?,
        };
        self.data.finish(moved)
    }

    fn in_steps(&self) -> Result<usize> {
        let (data, layout, len) = (self.data.bytes(), &self.settings.view.layout, self.positions.len());
        let (way, in_place) = (self.settings.hints.for_direction(self.direction), data.as_contiguous());
        let step = match in_place {
            Some(_) if layout.is_contiguous() => len,
            _ => way.buffer.min((len / self.footprint.runs).saturating_mul(MOST_RUNS)).min(len),
        };
        let (mut runs, mut sieve) = (Vec::new(), Vec::new());
        let mut stage = vec![0; if in_place.is_some() { 0 } else { step }];
        for at in (0..len).step_by(step) {
            let (start, part) = (self.positions.start + at, step.min(len - at));
            let packed = in_place.map_or(stage.as_mut_ptr(), |base| base.wrapping_add(at));
            runs.clear();
            layout.for_each_run(start..start + part, |run| runs.push(run));
            // SAFETY: `packed` has `part` bytes: in the stage, or in the buffer, whose maker vouches for
            // this use of it. The range is within the buffer.
            unsafe {
                if self.direction == Direction::Write {
                    if in_place.is_none() {
                        data.pack(at, packed, part);
                    }
                    self.posix.write_runs(&runs, slice::from_raw_parts(packed, part), way)?;
                    continue;
                }
                let found =
                    self.posix.read_runs(&runs, slice::from_raw_parts_mut(packed, part), way, &mut sieve)?;
                if in_place.is_none() {
                    data.unpack(at, packed, found);
                }
                if found < part {
                    return Ok(at + found);
                }
            }
        }
        Ok(len)
    }
}
