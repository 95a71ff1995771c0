//! Dataloops: the compact form of a type map that says only where its bytes lie, as in MPICH, and the walk over one.
//!
//! A dataloop is a tree whose nodes are shared between types. A repetition is one node, whatever its
//! count. A walk keeps no state between calls: it finds its first byte by a division or a binary
//! search at each level. No node is empty, so those divisions are safe.
//!
//! Offsets add with wrapping. Their sums are in range (see `typemap`), but partial sums need not be.

use std::sync::Arc;

/// A part with at most this many runs is small: it is copied into the list that holds it, and arrays
/// of it are packed field by field.
pub(super) const FEW_RUNS: usize = 16;

/// Where a string of packed bytes lies, relative to some base.
#[derive(Clone, Debug, Default)]
pub(super) struct Dataloop {
    offset: isize,
    size: usize,
    /// At least the number of contiguous runs.
    runs: usize,
    /// `None` if the bytes are contiguous and in order.
    shape: Option<Arc<Shape>>,
}

/// `Runs` has contiguous runs of differing lengths, and `Mixed` anything else. With each of their entries stands the
/// packed position of its end.
#[derive(Debug)]
enum Shape {
    Strided { count: usize, stride: isize, item: Dataloop },
    Indexed { offsets: Box<[isize]>, item: Dataloop },
    Runs(Box<[(isize, usize)]>),
    Mixed(Box<[(Dataloop, usize)]>),
}

/// A count and a stride.
type Repetition = (usize, isize);

/// Endless copies of a dataloop, as a count and a datatype describe them.
#[derive(Debug)]
pub(super) struct Tiling {
    pub item: Dataloop,
    pub extent: isize,
    /// The packed bytes of the first copy that are left out.
    pub skip: usize,
}

/// Receives the pieces of a walk in packed order. Only [`Self::run`] is needed; the rest are shortcuts.
pub(super) trait Visitor: Sized {
    fn run(&mut self, offset: isize, len: usize);

    /// `count` whole copies of `item`, `stride` apart.
    fn strided(&mut self, base: isize, stride: isize, count: usize, item: &Dataloop) {
        item.walk_copies((0..count).map(|i| step(base, i, stride)), self);
    }

    /// A whole copy of `item` at each offset.
    fn indexed(&mut self, base: isize, offsets: &[isize], item: &Dataloop) {
        item.walk_copies(offsets.iter().map(|offset| base.wrapping_add(*offset)), self);
    }

    /// Whole runs, each with the packed position of its end. The first starts at `start`.
    fn runs(&mut self, base: isize, mut start: usize, runs: &[(isize, usize)]) {
        for &(offset, end) in runs {
            self.run(base.wrapping_add(offset), end - start);
            start = end;
        }
    }
}

/// Makes a visitor of a closure over offset and length.
pub(super) struct EachRun<F>(pub F);

impl<F: FnMut(isize, usize)> Visitor for EachRun<F> {
    fn run(&mut self, offset: isize, len: usize) {
        self.0(offset, len);
    }
}

#[inline(always)]
pub(super) fn step(base: isize, steps: usize, stride: isize) -> isize {
    base.wrapping_add((steps as isize).wrapping_mul(stride))
}

impl Dataloop {
    pub fn dense(offset: isize, size: usize) -> Self {
        Self { offset, size, runs: 1, shape: None }
    }

    fn shaped(offset: isize, size: usize, runs: usize, shape: Shape) -> Self {
        Self { offset, size, runs, shape: Some(Arc::new(shape)) }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn runs(&self) -> usize {
        self.runs
    }

    /// The offset of the bytes, if they are contiguous and in order.
    pub fn as_dense(&self) -> Option<isize> {
        self.shape.is_none().then_some(self.offset)
    }

    /// Its first offset, the bytes of each run, and each repetition from the outermost in, if it
    /// is only such.
    pub fn as_strides(&self) -> Option<(isize, usize, Vec<Repetition>)> {
        let (mut level, mut offset, mut levels) = (self, self.offset, Vec::new());
        while let Some(shape) = level.shape.as_deref() {
            let Shape::Strided { count, stride, item } = shape else { return None };
            levels.push((*count, *stride));
            (level, offset) = (item, offset.wrapping_add(item.offset));
        }
        Some((offset, level.size, levels))
    }

    pub fn shifted(self, by: isize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    pub fn repeat(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        let shape = match self.shape.as_deref() {
            _ if size == 0 => return Self::default(),
            _ if count == 1 => return self.clone(),
            None if stride == self.size as isize => return Self::dense(self.offset, size),
            Some(Shape::Strided { count: inner, stride: pitch, item })
                if step(0, *inner, *pitch) == stride =>
            {
                Shape::Strided { count: count * inner, stride: *pitch, item: item.clone() }
            }
            _ => Shape::Strided { count, stride, item: Self { offset: 0, ..self.clone() } },
        };
        Self::shaped(self.offset, size, self.runs * count, shape)
    }

    pub fn scatter(&self, offsets: Vec<isize>) -> Self {
        let gaps = || offsets.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let (count, stride) = (offsets.len(), gaps().next().unwrap_or(0));
        if self.size == 0 || gaps().all(|gap| gap == stride) {
            return self.repeat(count, stride).shifted(offsets.first().copied().unwrap_or(0));
        }
        // A loop over blocks of one length has no branch to mispredict, so merging must save a lot.
        if self.shape.is_none() && gaps().filter(|&gap| gap != self.size as isize).count() < count / 8 {
            let mut joiner = Joiner::default();
            offsets.iter().for_each(|&offset| joiner.push(self.clone().shifted(offset)));
            return joiner.finish();
        }
        let shape = Shape::Indexed { offsets: offsets.into(), item: Self { offset: 0, ..self.clone() } };
        Self::shaped(self.offset, self.size * count, self.runs * count, shape)
    }

    /// Visits packed bytes `at..at + len`, which must be within the dataloop and not empty.
    pub fn walk(&self, base: isize, at: usize, len: usize, visitor: &mut impl Visitor) {
        let base = base.wrapping_add(self.offset);
        match self.shape.as_deref() {
            None => visitor.run(base.wrapping_add_unsigned(at), len),
            Some(Shape::Strided { stride, item, .. }) => item.walk_strided(base, *stride, at, len, visitor),
            Some(Shape::Indexed { offsets, item }) => item.walk_array(
                |i| base.wrapping_add(offsets[i]),
                |visitor, first, count| visitor.indexed(base, &offsets[first..first + count], item),
                (at, len),
                visitor,
            ),
            Some(Shape::Runs(runs)) => walk_runs(runs, base, at, at + len, visitor),
            Some(Shape::Mixed(parts)) => {
                let (mut at, stop) = (at, at + len);
                for (part, end) in &parts[parts.partition_point(|(_, end)| *end <= at)..] {
                    part.walk(base, at - (end - part.size), stop.min(*end) - at, visitor);
                    at = *end;
                    if at >= stop {
                        break;
                    }
                }
            }
        }
    }

    pub fn walk_copies(&self, bases: impl Iterator<Item = isize>, visitor: &mut impl Visitor) {
        for base in bases {
            self.walk(base, 0, self.size, visitor);
        }
    }

    fn walk_strided<V: Visitor>(&self, base: isize, stride: isize, at: usize, len: usize, visitor: &mut V) {
        let whole = |to: &mut V, first, count| to.strided(step(base, first, stride), stride, count, self);
        self.walk_array(|i| step(base, i, stride), whole, (at, len), visitor);
    }

    /// Walks an array of this dataloop: the end of one copy, then whole copies, then the start of one.
    #[inline(always)]
    fn walk_array<V: Visitor>(
        &self,
        place: impl Fn(usize) -> isize,
        whole: impl FnOnce(&mut V, usize, usize),
        (at, mut len): (usize, usize),
        visitor: &mut V,
    ) {
        let (mut next, within) = if at < self.size { (0, at) } else { (at / self.size, at % self.size) };
        if within > 0 || len <= self.size {
            let head = len.min(self.size - within);
            self.walk(place(next), within, head, visitor);
            (next, len) = (next + 1, len - head);
        }
        if len >= self.size {
            let count = len / self.size;
            whole(visitor, next, count);
            (next, len) = (next + count, len % self.size);
        }
        if len > 0 {
            self.walk(place(next), 0, len, visitor);
        }
    }
}

fn walk_runs(runs: &[(isize, usize)], base: isize, at: usize, stop: usize, visitor: &mut impl Visitor) {
    let start_of = |i: usize| if i == 0 { 0 } else { runs[i - 1].1 };
    if at == 0 && stop == start_of(runs.len()) {
        return visitor.runs(base, 0, runs);
    }
    let first = runs.partition_point(|&(_, end)| end <= at);
    let last = runs.partition_point(|&(_, end)| end < stop);
    let (offset, end) = runs[first];
    visitor.run(step(base.wrapping_add(offset), at - start_of(first), 1), stop.min(end) - at);
    if last > first {
        visitor.runs(base, end, &runs[first + 1..last]);
        visitor.run(base.wrapping_add(runs[last].0), stop - start_of(last));
    }
}

impl Tiling {
    /// Visits packed bytes `at..at + len`.
    pub fn walk(&self, at: usize, len: usize, visitor: &mut impl Visitor) {
        if len > 0 {
            self.item.walk_strided(0, self.extent, self.skip + at, len, visitor);
        }
    }
}

/// Joins dataloops end to end, and merges the runs that touch.
#[derive(Default)]
pub(super) struct Joiner {
    parts: Vec<Dataloop>,
}

impl Joiner {
    pub fn push(&mut self, part: Dataloop) {
        match part.runs {
            _ if part.size == 0 => {}
            ..=FEW_RUNS => part.walk(0, 0, part.size, &mut EachRun(|offset, len| self.push_run(offset, len))),
            _ => self.parts.push(part),
        }
    }

    fn push_run(&mut self, offset: isize, len: usize) {
        match self.parts.last_mut() {
            Some(last) if last.shape.is_none() && step(last.offset, last.size, 1) == offset => {
                last.size += len
            }
            _ => self.parts.push(Dataloop::dense(offset, len)),
        }
    }

    pub fn finish(mut self) -> Dataloop {
        if self.parts.len() <= 1 {
            return self.parts.pop().unwrap_or_default();
        }
        let all_dense = self.parts.iter().all(|part| part.shape.is_none());
        if all_dense && self.parts.iter().all(|part| part.size == self.parts[0].size) {
            return Dataloop::dense(0, self.parts[0].size)
                .scatter(self.parts.iter().map(|p| p.offset).collect());
        }
        let (runs, mut size) = (self.parts.iter().map(|part| part.runs).sum(), 0);
        let with_ends = self.parts.into_iter().map(|part| {
            size += part.size;
            (part, size)
        });
        let shape = if all_dense {
            Shape::Runs(with_ends.map(|(part, end)| (part.offset, end)).collect())
        } else {
            Shape::Mixed(with_ends.collect())
        };
        Dataloop::shaped(0, size, runs, shape)
    }
}
