//! One rank's read or write, with its place settled, and how the rank carries it out alone.

use std::ops::Range;
use std::sync::Arc;

use super::hints::FileHints;
use super::layout::Footprint;
use super::posix::PosixFile;
use super::representation::FileData;
use super::runs::MOST_RUNS;
use super::{Access, Direction, View};
use crate::base::{Result, ensure};
use crate::datatype::Buffer;
use crate::runtime::Task;

/// Starting a thread takes about as long as copying so many bytes to or from the page cache, or as so many system calls.
const BYTES_FOR_A_THREAD: usize = 256 << 10;
const RUNS_FOR_A_THREAD: usize = 64;

/// What governs a file's transfers. One that is under way keeps those of its call.
#[derive(Clone)]
pub struct FileSettings {
    pub view: Arc<View>,
    pub hints: FileHints,
    pub atomic: bool,
}

/// A read or write that has passed all checks.
pub struct FileTransfer {
    pub(super) posix: Arc<PosixFile>,
    pub(super) settings: FileSettings,
    pub(super) direction: Direction,
    pub(super) data: FileData,
    pub(super) etypes: u64,
    pub(super) positions: Range<usize>,
    pub(super) footprint: Footprint,
}

impl FileTransfer {
    /// Converts the data of an access. It moves nothing until it has been placed with [`Self::at`].
    pub(super) fn new(posix: Arc<PosixFile>, settings: FileSettings, access: Access<'_>) -> Result<Self> {
        let (direction, data) = (access.direction, FileData::new(&settings.view.representation, access)?);
        let etypes = settings.view.etypes(data.bytes.buffer().len())?;
        Ok(Self { posix, settings, direction, data, etypes, positions: 0..0, footprint: Footprint::EMPTY })
    }

    pub(super) fn at(self, etype: u64) -> Result<Self> {
        let (view, reads) = (&self.settings.view, self.direction == Direction::Read);
        let len = if reads && view.layout.is_empty() { 0 } else { self.data.bytes.buffer().len() };
        let positions = view.positions(etype, len)?;
        let footprint = view.layout.footprint(positions.clone())?;
        // Tiles may interleave, so the view alone does not show that they lie on each other.
        let (span, what) =
            (footprint.offsets.end - footprint.offsets.start, "the copies of the filetype overlap");
        ensure!(
            reads || len as u64 <= span,
            Io,
            "{what}: {len} bytes would be written to {span} of the file"
        );
        Ok(Self { positions, footprint, ..self })
    }

    /// Returns the packed bytes of the program's buffer that were moved: all, unless a read met the end.
    pub fn run(mut self) -> Result<usize> {
        let moved = self.move_bytes()?;
        self.data.finish(moved)
    }

    /// The same in the background, unless it is over sooner than a thread could start.
    pub fn start(mut self) -> Task<Result<usize>> {
        if self.is_quick() && self.posix.backlog.is_empty() {
            let moved = self.run();
            return Task::spawn(async { moved });
        }
        let moved = Arc::clone(&self.posix).backlog.add(move || (self.move_bytes(), self));
        // Converting what was read may call the program, so it is left to one of its threads.
        Task::spawn(async {
            let (moved, transfer) = moved.await;
            transfer.data.finish(moved?)
        })
    }

    fn is_quick(&self) -> bool {
        // Any access to a network's file system may wait for its server.
        self.positions.is_empty()
            || self.positions.len() < BYTES_FOR_A_THREAD
                && self.footprint.runs < RUNS_FOR_A_THREAD
                && !self.posix.may_be_stale()
    }

    fn move_bytes(&mut self) -> Result<usize> {
        let (direction, offsets) = (self.direction, self.footprint.offsets.clone());
        match self.settings.atomic {
            _ if self.positions.is_empty() => Ok(0),
            true => Arc::clone(&self.posix).locked(direction, &offsets, || self.in_steps()),
            false => self.in_steps(),
        }
    }

    fn in_steps(&mut self) -> Result<usize> {
        let (data, layout, len) = (&mut self.data.bytes, &self.settings.view.layout, self.positions.len());
        let hints = self.settings.hints.for_direction(self.direction);
        let in_place = data.buffer().as_contiguous().is_some();
        let step = match in_place && layout.is_contiguous() {
            true => len,
            false => hints.buffer.min((len / self.footprint.runs).saturating_mul(MOST_RUNS)).min(len),
        };
        let (mut runs, mut sieve, mut stage) =
            (Vec::new(), Vec::new(), vec![0; if in_place { 0 } else { step }]);
        for at in (0..len).step_by(step) {
            let (start, part) = (self.positions.start + at, step.min(len - at));
            runs.clear();
            layout.for_each_run(start..start + part, |run| runs.push(run));
            if self.direction == Direction::Write {
                if !in_place {
                    Buffer::of_mut(&mut stage).copy_from(&data.buffer().slice(at, part));
                }
                let packed = if in_place { &data.as_slice()[at..] } else { &stage };
                self.posix.write_runs(&runs, &packed[..part], hints)?;
                continue;
            }
            let packed = if in_place { &mut data.as_mut_slice()[at..] } else { &mut stage };
            let found = self.posix.read_runs(&runs, &mut packed[..part], hints, &mut sieve)?;
            if !in_place {
                data.buffer().slice(at, found).copy_from(&Buffer::of_mut(&mut stage));
            }
            if found < part {
                return Ok(at + found);
            }
        }
        Ok(len)
    }
}
