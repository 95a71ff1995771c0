//! Lists of contiguous pieces of a file: grouping them, describing them briefly, and uniting them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// About the most runs that are listed at a time.
pub const MOST_RUNS: usize = 1 << 16;

/// Contiguous bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub offset: u64,
    pub len: usize,
}

impl Run {
    pub fn end(self) -> u64 {
        self.offset + self.len as u64
    }
}

pub fn total(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.len).sum()
}

/// Takes the bytes of some runs from the front of `packed`.
pub fn take_bytes<'a>(packed: &mut &'a [u8], runs: &[Run]) -> &'a [u8] {
    packed.split_off(..total(runs)).expect("there are bytes for all runs")
}

/// Cuts a list into groups that one request can serve. In a group of several, the runs ascend, each ends at
/// most `pitch` bytes after the last, and together they span at most `span` bytes.
pub fn groups(mut runs: &[Run], pitch: usize, span: usize) -> impl Iterator<Item = &[Run]> {
    std::iter::from_fn(move || {
        let first = runs.first()?;
        let joins = |pair: &&[Run]| {
            let (last, next) = (pair[0], pair[1]);
            last.len <= pitch
                && next.offset >= last.end()
                && next.end() - last.end() <= pitch as u64
                && next.end() - first.offset <= span as u64
        };
        runs.split_off(..1 + runs.windows(2).take_while(joins).count())
    })
}

/// Runs of one length at one distance, within a window of the file. It is packed, to be read from any bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct StridedRuns {
    offset: u32,
    len: u32,
    stride: u32,
    count: u32,
}

impl StridedRuns {
    /// Adds a run to a list, beyond all that are in it.
    #[inline]
    pub fn push(list: &mut Vec<Self>, offset: u32, len: u32) {
        match list.last_mut().filter(|last| last.len == len) {
            Some(last) if last.count == 1 => (last.stride, last.count) = (offset - last.offset, 2),
            Some(last) if offset - last.offset == last.stride * last.count => last.count += 1,
            _ => list.push(Self { offset, len, stride: 0, count: 1 }),
        }
    }

    /// Calls `visit` with each run of a list, counted from `origin`, and its place among their packed bytes.
    #[inline]
    pub fn for_each(list: &[Self], origin: usize, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        let mut at = 0;
        for runs in list {
            let (mut start, len) = (runs.offset as usize - origin, runs.len as usize);
            for _ in 0..runs.count {
                visit(start..start + len, at..at + len);
                (start, at) = (start + runs.stride as usize, at + len);
            }
        }
    }
}

/// Which bytes of a window have been given. Pieces may come in any order, and overlap.
#[derive(Default)]
pub struct Coverage(Vec<u64>);

impl Coverage {
    /// Starts again, with a window of `len` bytes.
    pub fn reset(&mut self, len: usize) {
        self.0.clear();
        // The spare bit ends the last run.
        self.0.resize(len / 64 + 1, 0);
    }

    /// Adds a range that is not empty.
    #[inline]
    pub fn add(&mut self, range: Range<usize>) {
        let (first, last) = (range.start / 64, (range.end - 1) / 64);
        let (head, tail) = (u64::MAX << (range.start % 64), u64::MAX >> (63 - (range.end - 1) % 64));
        if first == last {
            self.0[first] |= head & tail;
        } else {
            self.0[first] |= head;
            self.0[first + 1..last].fill(u64::MAX);
            self.0[last] |= tail;
        }
    }

    /// The first byte from `from` on that is `given`, or that is not.
    fn find(&self, from: usize, given: bool) -> Option<usize> {
        let flip = if given { 0 } else { u64::MAX };
        let mut index = from / 64;
        let mut word = (self.0[index] ^ flip) & u64::MAX << (from % 64);
        while word == 0 {
            index += 1;
            word = self.0.get(index)? ^ flip;
        }
        Some(index * 64 + word.trailing_zeros() as usize)
    }

    /// The longest ranges that are covered, in order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.find(end, true)?;
            end = self.find(start, false)?;
            Some(start..end)
        })
    }
}
