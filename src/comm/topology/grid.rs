//! Cartesian grids. Ranks run through a grid in row-major order.

use crate::base::{Rank, Result, ensure, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The number of ranks along it.
    pub extent: i32,
    /// Whether its ends meet.
    pub periodic: bool,
}

impl Axis {
    /// Wraps a coordinate onto the axis, unless it falls off an end.
    fn wrap(self, coordinate: i64) -> Option<i32> {
        let wrapped = coordinate.rem_euclid(self.extent.into());
        (self.periodic || wrapped == coordinate).then_some(wrapped as i32)
    }
}

/// A grid whose extents are positive, and whose size fits a rank. With no axes it has one point.
#[derive(Clone, Debug)]
pub struct Grid(Vec<Axis>);

impl Grid {
    pub fn new(axes: Vec<Axis>) -> Result<Self> {
        let mut size = 1i32;
        for (at, &Axis { extent, .. }) in axes.iter().enumerate() {
            ensure!(extent > 0, Dims, "dimension {at} has {extent} ranks, but needs at least 1");
            ensure!(size <= i32::MAX / extent, Arg, "the grid has over {} ranks", i32::MAX);
            size *= extent;
        }
        Ok(Self(axes))
    }

    pub fn axes(&self) -> &[Axis] {
        &self.0
    }

    pub fn size(&self) -> usize {
        points(&self.0) as usize
    }

    pub fn coordinates(&self, rank: Rank) -> impl Iterator<Item = i32> {
        self.0.iter().scan(points(&self.0), move |stride, axis| {
            *stride /= axis.extent;
            Some(rank.0 as i32 / *stride % axis.extent)
        })
    }

    /// The rank at one coordinate for each axis. Periodic axes take any number.
    pub fn rank_at(&self, coordinates: &[i32]) -> Result<Rank> {
        let mut rank = 0;
        for (at, (axis, &given)) in self.0.iter().zip(coordinates).enumerate() {
            let last = axis.extent - 1;
            let outside =
                || error!(Arg, "coordinate {at} is {given}, outside 0 to {last}, and is not periodic");
            rank = rank * axis.extent + axis.wrap(given.into()).ok_or_else(outside)?;
        }
        Ok(Rank(rank as u32))
    }

    /// The ranks that lie `steps` behind and ahead of a rank along an axis.
    pub fn shift(&self, rank: Rank, axis: i32, steps: i32) -> Result<[Option<Rank>; 2]> {
        let count = self.0.len();
        ensure!((axis as usize) < count, Arg, "direction is {axis}, but the grid has {count} dimensions");
        Ok(self.around(rank, axis as usize, steps.into()))
    }

    /// For each axis in turn, the rank behind and the rank ahead.
    pub(super) fn neighbors(&self, rank: Rank) -> Vec<Option<Rank>> {
        (0..self.0.len()).flat_map(|axis| self.around(rank, axis, 1)).collect()
    }

    /// The grid of the kept axes, and which of its copies holds a rank.
    pub(super) fn slice(&self, keep: &[bool], rank: Rank) -> (Self, u32) {
        let (mut kept, mut index) = (Vec::new(), 0);
        for ((&axis, &keep), coordinate) in self.0.iter().zip(keep).zip(self.coordinates(rank)) {
            if keep {
                kept.push(axis);
            } else {
                index = index * axis.extent + coordinate;
            }
        }
        (Self(kept), index as u32)
    }

    fn around(&self, rank: Rank, at: usize, steps: i64) -> [Option<Rank>; 2] {
        let (axis, stride, rank) = (self.0[at], points(&self.0[at + 1..]), rank.0 as i32);
        let here = rank / stride % axis.extent;
        [-steps, steps].map(|steps| {
            let there = axis.wrap(i64::from(here) + steps)?;
            Some(Rank((rank + (there - here) * stride) as u32))
        })
    }
}

fn points(axes: &[Axis]) -> i32 {
    axes.iter().map(|axis| axis.extent).product()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn grids() -> impl Strategy<Value = Grid> {
        let axis = (1..5, any::<bool>()).prop_map(|(extent, periodic)| Axis { extent, periodic });
        vec(axis, 0..5).prop_map(|axes| Grid::new(axes).unwrap())
    }

    proptest! {
        #![proptest_config(crate::base::seeded(64))]

        #[test]
        fn a_shift_moves_one_coordinate(grid in grids(), steps in -9..9_i32) {
            for rank in (0..grid.size()).map(Rank::at) {
                let here: Vec<_> = grid.coordinates(rank).collect();
                prop_assert_eq!(grid.rank_at(&here).unwrap(), rank);
                for axis in 0..here.len() {
                    let moved = [-steps, steps].map(|steps| {
                        let mut there = here.clone();
                        there[axis] += steps;
                        grid.rank_at(&there).ok()
                    });
                    prop_assert_eq!(grid.shift(rank, axis as i32, steps).unwrap(), moved);
                }
            }
        }

        #[test]
        fn a_slice_keeps_the_coordinates_of_its_axes(grid in grids(), keep in vec(any::<bool>(), 5)) {
            let mut filled = vec![0; grid.size()];
            for rank in (0..grid.size()).map(Rank::at) {
                let (slice, index) = grid.slice(&keep, rank);
                let kept = grid.coordinates(rank).zip(&keep).filter_map(|(at, &keep)| keep.then_some(at));
                prop_assert_eq!(slice.rank_at(&Vec::from_iter(kept)).unwrap(), Rank(filled[index as usize]));
                filled[index as usize] += 1;
            }
        }
    }

    #[test]
    fn the_longest_shifts_do_not_overflow() {
        let ring = Grid::new(vec![Axis { extent: 3, periodic: true }]).unwrap();
        assert_eq!(ring.shift(Rank(2), 0, i32::MIN).unwrap(), [Some(Rank(1)), Some(Rank(0))]);
        assert_eq!(ring.shift(Rank(2), 0, i32::MAX).unwrap(), [Some(Rank(1)), Some(Rank(0))]);
    }
}
