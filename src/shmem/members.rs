//! Sets of PEs, for teams and contexts.

use std::fmt;

/// Evenly spaced PEs of the world, or of one node. Every split of such a set is another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Members {
    pub(super) start: u32,
    /// Not zero.
    pub(super) stride: i32,
    pub size: u32,
    /// The PEs of this node in rising order, if `start` and `stride` count among those.
    pub(super) among: Option<&'static [u32]>,
}

impl Members {
    pub(super) fn first(size: usize) -> Self {
        Self { start: 0, stride: 1, size: size as u32, among: None }
    }

    /// All PEs of this node, in a job on several.
    pub(super) fn listed(pes: &'static [u32]) -> Self {
        Self { among: Some(pes), ..Self::first(pes.len()) }
    }

    #[inline(always)]
    fn index(self, pe: i32) -> Option<u32> {
        ((pe as u32) < self.size).then(|| self.start.wrapping_add_signed(pe * self.stride))
    }

    /// The world's number for a member.
    #[inline(always)]
    pub fn get(self, pe: i32) -> Option<u32> {
        self.index(pe).map(|index| self.among.map_or(index, |pes| pes[index as usize]))
    }

    /// The number among these of a PE of the world.
    pub fn number_of(self, world_pe: u32) -> Option<i32> {
        let index = self.among.map_or(Some(world_pe as usize), |pes| pes.binary_search(&world_pe).ok())?;
        let pe = (index as i32 - self.start as i32) / self.stride;
        (self.get(pe) == Some(world_pe)).then_some(pe)
    }

    pub(super) fn iter(self) -> impl Iterator<Item = u32> {
        (0..self.size as i32).filter_map(move |pe| self.get(pe))
    }

    /// The members `start`, `start + stride` and so on, if those are `size` different ones.
    pub fn subset(self, start: i32, stride: i32, size: i32) -> Option<Self> {
        let stride = if size == 1 { 1 } else { stride };
        let last = size.checked_sub(1)?.checked_mul(stride)?.checked_add(start)?;
        let start = self.index(last).and(self.index(start)).filter(|_| size > 0 && stride != 0)?;
        Some(Self { start, stride: stride * self.stride, size: size as u32, ..self })
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, last] = [0, self.size as i32 - 1].map(|pe| self.get(pe).unwrap_or_default());
        match (self.size, self.stride.unsigned_abs()) {
            (1, _) => write!(f, "PE {first}"),
            (size, _) if self.among.is_some() => write!(f, "{size} PEs of one node, from {first} to {last}"),
            (_, 1) => write!(f, "PEs {first} to {last}"),
            (_, step) => write!(f, "PEs {first} to {last} in steps of {step}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Members;

    #[test]
    fn every_subset_of_a_subset_is_what_listing_it_gives() {
        check_subsets(Members::first(20).subset(17, -3, 6).unwrap(), &[17, 14, 11, 8, 5, 2]);
        let node = Members::listed(&[1, 2, 3, 7, 8, 15, 19]);
        check_subsets(node.subset(6, -1, 6).unwrap(), &[19, 15, 8, 7, 3, 2]);
    }

    fn check_subsets(parent: Members, listed: &[u32]) {
        assert_eq!(parent.iter().collect::<Vec<_>>(), listed);
        let numbers = || (-7..8).chain([i32::MIN, i32::MAX]);
        for (start, stride, size) in
            numbers().flat_map(|a| numbers().flat_map(move |b| numbers().map(move |c| (a, b, c))))
        {
            let at = |n| usize::try_from(i64::from(start) + i64::from(n) * i64::from(stride)).ok();
            let is_set = size == 1 || (size > 1 && stride != 0);
            let expected: Option<Vec<_>> =
                is_set.then(|| (0..size).map(|n| listed.get(at(n)?).copied()).collect()).flatten();
            let subset = parent.subset(start, stride, size);
            assert_eq!(subset.map(|subset| subset.iter().collect()), expected);
            for (subset, expected) in subset.iter().zip(&expected) {
                let position = |pe| expected.iter().position(|&member| member == pe).map(|at| at as i32);
                assert!((0..20).all(|pe| subset.number_of(pe) == position(pe)));
            }
        }
    }
}
