//! In what order a type's bytes lie, found from its dataloop without visiting every repetition.

use super::Datatype;
use super::dataloop::{Dataloop, EachRun, Visitor, step};

/// How the runs of one item follow each other, from the most orderly to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Monotonicity {
    /// Each starts at or after the end of the last.
    Ascending,
    /// Each starts at or after the start of the last.
    Overlapping,
    Backward,
}

/// Finds the order of the runs that it visits.
struct Classifier {
    order: Monotonicity,
    /// The bounds of the last run.
    start: isize,
    end: isize,
}

impl Classifier {
    fn next_run(&mut self, offset: isize) {
        if offset < self.end {
            let order = if offset < self.start { Monotonicity::Backward } else { Monotonicity::Overlapping };
            self.order = self.order.max(order);
        }
    }

    /// Goes from the copy of an item that was seen last to one `distance` further, which starts at `first`.
    fn skip(&mut self, first: isize, distance: isize) {
        self.next_run(first);
        (self.start, self.end) = (self.start.wrapping_add(distance), self.end.wrapping_add(distance));
    }

    /// Classifies one copy of `item`, and returns the offset of its first byte.
    fn first_copy(&mut self, base: isize, item: &Dataloop) -> isize {
        let mut first = base;
        item.walk(base, 0, 1, &mut EachRun(|offset, _| first = offset));
        item.walk(base, 0, item.size(), self);
        first
    }
}

impl Visitor for Classifier {
    fn run(&mut self, offset: isize, len: usize) {
        self.next_run(offset);
        (self.start, self.end) = (offset, step(offset, len, 1));
    }

    fn strided(&mut self, base: isize, stride: isize, count: usize, item: &Dataloop) {
        let first = self.first_copy(base, item);
        if count > 1 {
            self.skip(first.wrapping_add(stride), step(0, count - 1, stride));
        }
    }

    fn indexed(&mut self, base: isize, offsets: &[isize], item: &Dataloop) {
        let mut first = self.first_copy(base.wrapping_add(offsets[0]), item);
        for distance in offsets.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])) {
            first = first.wrapping_add(distance);
            self.skip(first, distance);
        }
    }
}

impl Datatype {
    pub fn monotonicity(&self) -> Monotonicity {
        let mut classifier =
            Classifier { order: Monotonicity::Ascending, start: isize::MIN, end: isize::MIN };
        if self.size > 0 {
            self.map().dataloop.walk(0, 0, self.size, &mut classifier);
        }
        classifier.order
    }

    /// At least the number of contiguous runs in one item.
    pub fn runs(&self) -> usize {
        self.map().dataloop.runs()
    }
}
