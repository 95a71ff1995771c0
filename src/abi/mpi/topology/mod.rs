//! Virtual topologies.

pub mod neighbor;

use crate::abi::mpi::prelude::*;
use crate::abi::support::symbols::{MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY};
use crate::comm::topology::{Adjacency, Axis, Edge, Graph, Grid, Link, Topology};

/// Fills an array as far as it and the values go.
fn fill(array: &mut [i32], values: impl IntoIterator<Item = i32>) {
    array.iter_mut().zip(values).for_each(|(element, value)| *element = value);
}

fn number(rank: Rank) -> i32 {
    rank.0 as i32
}

pub fn topo_test(comm: &Comm) -> Result<i32> {
    Ok(match comm.topology() {
        None => MPI_UNDEFINED,
        Some(Topology::Grid(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed(_)) => MPI_DIST_GRAPH,
    })
}

fn grid(extents: &[i32], periods: &[i32]) -> Result<Grid> {
    let axis = |(&extent, &period): (&i32, &i32)| Axis { extent, periodic: period != 0 };
    Grid::new(extents.iter().zip(periods).map(axis).collect())
}

pub fn cart_create(comm: &Comm, extents: &[i32], periods: &[i32], _reorder: bool) -> Result<OrNull> {
    block_on(comm.with_topology(Topology::Grid(grid(extents, periods)?))).map(OrNull)
}

pub fn cart_map(comm: &Comm, extents: &[i32], periods: &[i32]) -> Result<OrUndefined> {
    Ok(OrUndefined(comm.rank_in_topology(grid(extents, periods)?.size())?.map(Rank::index)))
}

pub fn cart_coords(comm: &Comm, rank: i32, coordinates: &mut [i32]) -> Result<()> {
    let grid = comm.grid()?;
    let (room, axes) = (coordinates.len(), grid.axes().len());
    ensure!(room >= axes, Arg, "maxdims is {room}, but the grid has {axes} dimensions");
    fill(coordinates, grid.coordinates(comm.target(rank, "rank")?));
    Ok(())
}

pub fn cart_get(
    comm: &Comm,
    extents: &mut [i32],
    periods: &mut [i32],
    coordinates: &mut [i32],
) -> Result<()> {
    cart_coords(comm, number(comm.rank()), coordinates)?;
    let axes = comm.grid()?.axes();
    fill(extents, axes.iter().map(|axis| axis.extent));
    fill(periods, axes.iter().map(|axis| axis.periodic.into()));
    Ok(())
}

pub unsafe fn cart_rank(comm: &Comm, coordinates: Array<i32>) -> Result<Rank> {
    let grid = comm.grid()?;
    // SAFETY: the standard asks for an element for each dimension.
    grid.rank_at(unsafe { coordinates.read(grid.axes().len()) }?)
}

pub fn cart_shift(comm: &Comm, axis: i32, steps: i32) -> Result<(i32, i32)> {
    Ok(comm.grid()?.shift(comm.rank(), axis, steps)?.map(|rank| rank.map_or(MPI_PROC_NULL, number)).into())
}

pub unsafe fn cart_sub(comm: &Comm, keep: Array<i32>) -> Result<Comm> {
    // SAFETY: the standard asks for an element for each dimension.
    let keep = unsafe { keep.read(comm.grid()?.axes().len()) }?;
    block_on(comm.subgrid(&Vec::from_iter(keep.iter().map(|&keep| keep != 0))))
}

/// # Safety
/// `edges` is null, or as long as the last of `ends` says.
unsafe fn graph(ends: &[i32], edges: Array<i32>) -> Result<Graph> {
    // SAFETY: the caller vouches for the length.
    Graph::new(ends, unsafe { edges.read(Graph::count_edges(ends)?) }?)
}

pub unsafe fn graph_create(comm: &Comm, ends: &[i32], edges: Array<i32>, _reorder: bool) -> Result<OrNull> {
    // SAFETY: the standard asks that of the program.
    block_on(comm.with_topology(Topology::Graph(unsafe { graph(ends, edges) }?))).map(OrNull)
}

pub unsafe fn graph_map(comm: &Comm, ends: &[i32], edges: Array<i32>) -> Result<OrUndefined> {
    // SAFETY: the standard asks that of the program.
    Ok(OrUndefined(comm.rank_in_topology(unsafe { graph(ends, edges) }?.size())?.map(Rank::index)))
}

pub fn graphdims_get(comm: &Comm) -> Result<(usize, usize)> {
    comm.graph().map(|graph| (graph.size(), graph.edges().len()))
}

pub fn graph_get(comm: &Comm, ends: &mut [i32], edges: &mut [i32]) -> Result<()> {
    let graph = comm.graph()?;
    fill(ends, graph.ends().iter().map(|&end| end as i32));
    fill(edges, graph.edges().iter().copied().map(number));
    Ok(())
}

pub fn graph_neighbors(comm: &Comm, rank: i32, neighbors: &mut [i32]) -> Result<()> {
    fill(neighbors, comm.graph()?.neighbors(comm.target(rank, "rank")?).iter().copied().map(number));
    Ok(())
}

/// An array of weights, or `None` for `MPI_UNWEIGHTED`. `MPI_WEIGHTS_EMPTY` counts as a null array.
pub type Weights = Option<Array<i32>>;

pub fn weights(start: *mut i32, name: &'static str) -> Result<Weights> {
    let elements = if MPI_WEIGHTS_EMPTY.is(start) { std::ptr::null_mut() } else { start };
    Ok((!MPI_UNWEIGHTED.is(start)).then(|| Array::new(elements, name)))
}

/// # Safety
/// There is a weight for each rank, or none at all.
unsafe fn links(comm: &Comm, ranks: &[i32], weights: Weights, name: &str) -> Result<Vec<Link>> {
    // SAFETY: the caller vouches for the length.
    let weights = weights.map(|weights| unsafe { weights.read(ranks.len()) }).transpose()?;
    let link = |(at, &rank): (usize, &i32)| {
        let weight = weights.map_or(1, |weights| weights[at]);
        ensure!(weight >= 0, Arg, "weight {at} is {weight}, but must not be negative");
        Ok(Link { rank: comm.target(rank, name)?, weight })
    };
    ranks.iter().enumerate().map(link).collect()
}

pub unsafe fn dist_graph_create_adjacent(
    comm: &Comm,
    sources: &[i32],
    source_weights: Weights,
    destinations: &[i32],
    destination_weights: Weights,
    hints: Arc<Info>,
    _reorder: bool,
) -> Result<OrNull> {
    // An empty list says nothing on whether there are weights, unless both are empty.
    let weighted = match (source_weights.is_some(), destination_weights.is_some()) {
        (incoming, outgoing) if incoming == outgoing || sources.is_empty() => outgoing,
        (incoming, _) if destinations.is_empty() => incoming,
        _ => return Err(error!(Arg, "only one of sourceweights and destweights is MPI_UNWEIGHTED")),
    };
    // SAFETY: the standard asks for a weight for each rank.
    let own = unsafe {
        Adjacency {
            sources: links(comm, sources, source_weights, "a source")?,
            destinations: links(comm, destinations, destination_weights, "a destination")?,
            weighted,
        }
    };
    let graph = block_on(comm.with_topology(Topology::Distributed(own)))?;
    Ok(OrNull(graph.inspect(|graph| graph.set_hints(&hints))))
}

pub unsafe fn dist_graph_create(
    comm: &Comm,
    sources: &[i32],
    degrees: &[i32],
    destinations: Array<i32>,
    weights: Weights,
    hints: Arc<Info>,
    _reorder: bool,
) -> Result<Comm> {
    let mut count = 0;
    for (at, &degree) in degrees.iter().enumerate() {
        ensure!(degree >= 0, Arg, "degrees[{at}] is {degree}, but must not be negative");
        count += degree as usize;
    }
    // SAFETY: the standard asks for as many of both as the degrees add up to.
    let mut links = unsafe { links(comm, destinations.read(count)?, weights, "a destination") }?.into_iter();
    let mut edges = Vec::with_capacity(count);
    for (&source, &degree) in sources.iter().zip(degrees) {
        let source = comm.target(source, "a source")?;
        edges.extend(links.by_ref().take(degree as usize).map(|destination| Edge { source, destination }));
    }
    block_on(comm.with_edges(&edges, weights.is_some())).inspect(|graph| graph.set_hints(&hints))
}

pub fn dist_graph_neighbors_count(comm: &Comm) -> Result<(usize, usize, bool)> {
    comm.adjacency().map(|own| (own.sources.len(), own.destinations.len(), own.weighted))
}

pub unsafe fn dist_graph_neighbors(
    comm: &Comm,
    sources: &mut [i32],
    source_weights: Weights,
    destinations: &mut [i32],
    destination_weights: Weights,
) -> Result<()> {
    let own = comm.adjacency()?;
    for (links, ranks, weights) in
        [(&own.sources, sources, source_weights), (&own.destinations, destinations, destination_weights)]
    {
        fill(ranks, links.iter().map(|link| number(link.rank)));
        if let Some(weights) = weights.filter(|_| own.weighted) {
            // SAFETY: the standard asks for as much room as the ranks have.
            fill(
                unsafe { weights.write(ranks.len().min(links.len())) }?,
                links.iter().map(|link| link.weight),
            );
        }
    }
    Ok(())
}
