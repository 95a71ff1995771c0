//! Parts of multi-dimensional arrays: subarrays, and one process's part of a distributed array.
//!
//! Both are built from the fastest dimension outwards. After each, the extent is that of the whole array so far.

use super::typemap::{TypeMap, overflow, times};
use crate::base::{Result, ensure};

/// The most dimensions that an array may have. Each adds a level to the walk over it.
const MAX_DIMS: usize = 256;

/// Which index varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayOrder {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a subarray: `len` of its `size` indices, from `start`.
#[derive(Clone, Copy, Debug)]
pub struct SubarrayDim {
    pub size: usize,
    pub len: usize,
    pub start: usize,
}

/// How the indices of a dimension are distributed to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Block,
    Cyclic,
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct DarrayDim {
    pub size: usize,
    pub distribution: Distribution,
    /// The indices distributed at a time, unless the default. An undistributed dimension ignores it.
    pub block: Option<isize>,
    pub processes: usize,
}

/// The dimensions' numbers, from the fastest to the slowest.
fn outwards(dims: usize, order: ArrayOrder) -> Result<impl Iterator<Item = usize>> {
    ensure!((1..=MAX_DIMS).contains(&dims), Dims, "an array has 1 to {MAX_DIMS} dimensions, not {dims}");
    Ok((0..dims).map(move |i| if order == ArrayOrder::C { dims - 1 - i } else { i }))
}

pub(super) fn subarray(dims: &[SubarrayDim], order: ArrayOrder, old: &TypeMap) -> Result<TypeMap> {
    outwards(dims.len(), order)?.try_fold(old.clone(), |inner, dim| {
        let (SubarrayDim { size, len, start }, extent) = (dims[dim], inner.extent());
        let fits = len <= size && start <= size - len;
        ensure!(
            fits,
            Arg,
            "dimension {dim} has size {size}, too small for {len} elements from index {start}"
        );
        inner.contiguous(len)?.shifted(times(start, extent)?)?.resized(0, times(size, extent)?)
    })
}

pub(super) fn darray(
    size: usize,
    rank: usize,
    dims: &[DarrayDim],
    order: ArrayOrder,
    old: &TypeMap,
) -> Result<TypeMap> {
    let mut outwards = outwards(dims.len(), order)?;
    ensure!(rank < size, Rank, "rank is {rank}, but the array is spread over {size} processes");
    let grid = dims.iter().fold(1usize, |grid, dim| grid.saturating_mul(dim.processes));
    ensure!(grid == size, Arg, "the process grid has {grid} places, but size is {size}");
    outwards.try_fold(old.clone(), |inner, dim| {
        // The process grid is in C order, whatever the array's.
        let later: usize = dims[dim + 1..].iter().map(|dim| dim.processes).product();
        distribute(&inner, dims[dim], dims[dim].block_len(dim)?, rank / later % dims[dim].processes)
    })
}

impl DarrayDim {
    fn block_len(self, dim: usize) -> Result<usize> {
        let Self { size, processes, .. } = self;
        let block = match (self.distribution, self.block) {
            (Distribution::None, _) => {
                let alone = processes == 1;
                ensure!(alone, Arg, "dimension {dim} is not distributed, but has {processes} processes");
                size
            }
            (Distribution::Block, None) => size.div_ceil(processes),
            (Distribution::Cyclic, None) => 1,
            (distribution, Some(block)) => {
                ensure!(block > 0, Arg, "dimension {dim} has a block length of {block}");
                ensure!(
                    distribution == Distribution::Cyclic || block as usize >= size.div_ceil(processes),
                    Arg,
                    "{processes} blocks of {block} do not cover the {size} elements of dimension {dim}"
                );
                block as usize
            }
        };
        Ok(block.max(1))
    }
}

/// The indices that fall to the process at `coordinate` when they are distributed `block` at a time.
fn distribute(inner: &TypeMap, dim: DarrayDim, block: usize, coordinate: usize) -> Result<TypeMap> {
    let extent = inner.extent();
    let round = block.checked_mul(dim.processes).ok_or_else(overflow)?;
    let first = (coordinate * block).min(dim.size);
    let (rounds, left) = ((dim.size - first) / round, (dim.size - first) % round);
    let (whole, rest) = if left >= block { (rounds + 1, 0) } else { (rounds, left) };
    let stride = if whole > 1 { times(round, extent)? } else { 0 };
    let blocks = if whole > 0 { inner.contiguous(block)?.repeat(whole, stride)? } else { TypeMap::default() };
    let rest = inner.contiguous(rest)?.shifted(times(rounds * round, extent)?);
    TypeMap::join([Ok(blocks), rest])?.shifted(times(first, extent)?)?.resized(0, times(dim.size, extent)?)
}
