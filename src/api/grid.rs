//! Cartesian grids of ranks, with the number of their axes in their type.

use std::array;
use std::ops::Deref;

use super::{Communicator, note};
use crate::base::{Rank, Result, ensure, error};
use crate::comm::topology::{self, Axis, Topology};
use crate::runtime::block_on;

impl Communicator {
    /// Arranges all the ranks in a grid, in row-major order and with their numbers here. Collective.
    ///
    /// An extent of 0 is chosen for you, so that the grid is as square as can be. Along a `periodic` axis
    /// the ends meet.
    ///
    /// # Errors
    /// No grid with these extents has exactly as many ranks as there are.
    #[doc(alias("MPI_Cart_create", "MPI_Dims_create"))]
    pub fn grid<const N: usize>(&self, extents: [usize; N], periodic: [bool; N]) -> Result<Grid<N>> {
        let _call = note!(self, MPI_Cart_create);
        let (size, mut filled) = (self.size(), extents.map(|extent| extent.try_into().unwrap_or(i32::MAX)));
        topology::fill_extents(size as i32, &mut filled)
            .map_err(|_| error!(Dims, "the extents {extents:?} make no grid of {size} ranks"))?;
        let axes = filled.into_iter().zip(periodic).map(|(extent, periodic)| Axis { extent, periodic });
        let comm = block_on(self.comm.with_topology(Topology::Grid(topology::Grid::new(axes.collect())?)))?;
        Ok(Grid(self.child(comm.expect("every rank is in the grid"))))
    }
}

/// A [`Communicator`] whose ranks form a grid with `N` axes. [`Communicator::grid`] makes one.
///
/// ```
/// let places = rmpi::launch(6, |world| {
///     let grid = world.grid([0, 0], [false, true]).unwrap();
///     (grid.extents(), grid.coordinates(), grid.shift(0, 1).unwrap())
/// })?;
/// assert_eq!(places[1], ([3, 2], [0, 1], [None, Some(3)]));
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Debug)]
pub struct Grid<const N: usize>(Communicator);

impl<const N: usize> Grid<N> {
    /// The number of ranks along each axis.
    pub fn extents(&self) -> [usize; N] {
        array::from_fn(|axis| self.shape().axes()[axis].extent as usize)
    }

    /// Where this rank lies.
    pub fn coordinates(&self) -> [usize; N] {
        self.locate(self.0.comm.rank())
    }

    /// Where a rank lies.
    ///
    /// # Errors
    /// There is no such rank.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coordinates_of(&self, rank: usize) -> Result<[usize; N]> {
        Ok(self.locate(self.member(rank, "rank")?))
    }

    /// The rank at some coordinates, which wrap round on a periodic axis. `None` beyond an edge.
    #[doc(alias = "MPI_Cart_rank")]
    pub fn rank_at(&self, coordinates: [isize; N]) -> Option<usize> {
        let near: [_; N] = array::from_fn(|axis| self.narrow(axis, coordinates[axis]));
        self.shape().rank_at(&near).ok().map(Rank::index)
    }

    /// The ranks that lie `steps` behind this one and ahead of it along an axis. `None` beyond an edge.
    ///
    /// # Errors
    /// There is no such axis.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn shift(&self, axis: usize, steps: isize) -> Result<[Option<usize>; 2]> {
        ensure!(axis < N, Arg, "axis is {axis}, but the grid has {N} axes");
        let ranks = self.shape().shift(self.0.comm.rank(), axis as i32, self.narrow(axis, steps))?;
        Ok(ranks.map(|rank| rank.map(Rank::index)))
    }

    /// The grid of the ranks that differ from this one only along `axes`. Collective.
    ///
    /// # Errors
    /// The axes do not exist, or are not in ascending order.
    ///
    /// ```
    /// let world = rmpi::init()?;
    /// let grid = world.grid([0, 0], [false; 2])?;
    /// let row = grid.subgrid([1])?;
    /// assert_eq!(row.rank(), grid.coordinates()[1]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[doc(alias = "MPI_Cart_sub")]
    pub fn subgrid<const M: usize>(&self, axes: [usize; M]) -> Result<Grid<M>> {
        let _call = note!(self, MPI_Cart_sub);
        let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < N);
        ensure!(valid, Arg, "axes is {axes:?}, but must name some of the {N} axes in ascending order");
        let keep: [_; N] = array::from_fn(|axis| axes.contains(&axis));
        Ok(Grid(self.child(block_on(self.0.comm.subgrid(&keep))?)))
    }

    fn shape(&self) -> &topology::Grid {
        self.0.comm.grid().expect("it was made with a grid")
    }

    fn locate(&self, rank: Rank) -> [usize; N] {
        let mut coordinates = self.shape().coordinates(rank);
        array::from_fn(|_| coordinates.next().expect("it has `N` axes") as usize)
    }

    /// A small number that means the same along an axis.
    fn narrow(&self, axis: usize, number: isize) -> i32 {
        let Axis { extent, periodic } = self.shape().axes()[axis];
        let extent = extent as isize;
        (if periodic { number % extent } else { number.clamp(-extent, extent) }) as i32
    }
}

impl<const N: usize> Deref for Grid<N> {
    type Target = Communicator;

    #[inline]
    fn deref(&self) -> &Communicator {
        &self.0
    }
}
