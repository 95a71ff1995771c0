//! The machine tree, cut down to the CPUs that the job may use.
//!
//! CPUs are kept in depth-first order, so each object is one [`CpuRange`] of positions in that order.
//! Each layer divides all CPUs among its objects, and each of its objects lies inside one object of
//! the next layer. The first layer is `pu`, the second `core`, the last `node`.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{CpuSet, Level};

/// Consecutive positions in a machine's depth-first order of CPUs.
pub type CpuRange = Range<usize>;

/// Names, for each CPU in ascending order, its object of one level. Any numbers serve as names.
pub(super) type Labels = Vec<usize>;

/// The packages, NUMA nodes, caches, cores and hardware threads of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// CPU numbers, depth first.
    pub(super) order: Vec<usize>,
    /// Deepest first.
    pub(super) layers: Vec<Layer>,
    /// How many processes can really run at once, by affinity and quota. Pretending does not change it.
    pub(super) capacity: usize,
    pub(super) synthetic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Layer {
    level: Level,
    /// The position at which each object ends.
    ends: Vec<usize>,
}

impl Machine {
    /// Builds the tree over `cpus`, which is not empty.
    ///
    /// Firmware and hypervisors do describe impossible machines. A level whose objects cut across
    /// those of an earlier entry of `described`, or divide a core, is left out.
    pub(super) fn assemble(cpus: &CpuSet, described: Vec<(Level, Labels)>) -> Self {
        let cpus: Vec<_> = cpus.iter().collect();
        let threads: Labels = (0..cpus.len()).collect();
        let cores = described.iter().find(|(level, _)| *level == Level::Core);
        let cores = cores.map_or_else(|| threads.clone(), |(_, labels)| by_first_cpu(labels));
        let mut kept = vec![(Level::Pu, threads.clone()), (Level::Core, cores)];
        for (level, labels) in described.iter().filter(|(level, _)| *level > Level::Core) {
            let labels = by_first_cpu(labels);
            let nests = |other: &Labels| lies_inside(&labels, other) || lies_inside(other, &labels);
            if lies_inside(&kept[1].1, &labels) && kept.iter().all(|(_, other)| nests(other)) {
                kept.push((*level, labels));
            }
        }
        kept.push((Level::Node, vec![0; cpus.len()]));
        kept.sort_by_cached_key(|(level, labels)| {
            let objects = labels.iter().enumerate().filter(|&(index, &first)| index == first).count();
            (std::cmp::Reverse(objects), *level)
        });

        let mut order = threads;
        for (_, labels) in &kept {
            order.sort_by_key(|&index| labels[index]);
        }
        let layers = kept.iter().map(|(level, labels)| {
            let last_of_object =
                |&end: &usize| order.get(end).is_none_or(|&next| labels[next] != labels[order[end - 1]]);
            Layer { level: *level, ends: (1..=order.len()).filter(last_of_object).collect() }
        });
        let (layers, order) = (layers.collect(), order.iter().map(|&index| cpus[index]).collect());
        Self { layers, order, capacity: cpus.len(), synthetic: false }
    }

    /// Whether it is pretended, so that no process may be bound to its CPUs.
    pub fn is_synthetic(&self) -> bool {
        self.synthetic
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The levels that it has, deepest first.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = Level> + '_ {
        self.layers.iter().map(|layer| layer.level)
    }

    /// How many objects of a level it has; none if it lacks the level.
    pub fn count(&self, level: Level) -> usize {
        self.ends(level).len()
    }

    pub fn cpus(&self) -> CpuSet {
        self.cpus_in(self.whole())
    }

    /// The CPUs of each object of a level, depth first.
    pub fn cpus_of(&self, level: Level) -> Vec<CpuSet> {
        self.objects(level).into_iter().map(|span| self.cpus_in(span)).collect()
    }

    pub(super) fn whole(&self) -> CpuRange {
        0..self.order.len()
    }

    pub(super) fn cpus_in(&self, span: CpuRange) -> CpuSet {
        self.order[span].iter().copied().collect()
    }

    pub(super) fn objects(&self, level: Level) -> Vec<CpuRange> {
        let ends = self.ends(level);
        std::iter::once(&0).chain(ends).zip(ends).map(|(&start, &end)| start..end).collect()
    }

    /// The index of the object of a level that includes all of `span`.
    pub(super) fn object_around(&self, span: &CpuRange, level: Level) -> Option<usize> {
        let ends = self.ends(level);
        let index = ends.partition_point(|&end| end <= span.start);
        (span.end <= *ends.get(index)?).then_some(index)
    }

    /// For each set of its CPUs, the shortest span that holds it.
    pub(super) fn spans_of(&self, sets: &[CpuSet]) -> Vec<CpuRange> {
        let mut positions = vec![0; self.order.iter().max().map_or(0, |last| last + 1)];
        for (position, &cpu) in self.order.iter().enumerate() {
            positions[cpu] = position;
        }
        let span = |set: &CpuSet| {
            let held = || set.iter().map(|cpu| positions[cpu]);
            held().min().unwrap_or(usize::MAX)..held().max().map_or(0, |last| last + 1)
        };
        sets.iter().map(span).collect()
    }

    fn ends(&self, level: Level) -> &[usize] {
        self.layers.iter().find(|layer| layer.level == level).map_or(&[], |layer| &layer.ends)
    }
}

/// Renames each object after the index of its first CPU.
fn by_first_cpu(labels: &Labels) -> Labels {
    let mut firsts = vec![None; labels.iter().max().map_or(0, |last| last + 1)];
    labels.iter().enumerate().map(|(index, &label)| *firsts[label].get_or_insert(index)).collect()
}

/// Whether each object of `inner`, named after its first CPU, lies within one object of `outer`.
fn lies_inside(inner: &Labels, outer: &Labels) -> bool {
    inner.iter().zip(outer).all(|(&first, &label)| outer[first] == label)
}
