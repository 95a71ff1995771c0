//! Reductions in which each rank reduces a slice from all ranks' inputs into their outputs.
//!
//! It combines them by the team's whole reduction tree, or for a scan in the order of `recursive_doubling_scan`. So every
//! bit is as the other algorithms give it. No other rank touches that slice of any buffer, so all may be in place.

use bytemuck::Zeroable;

use super::applies;
use super::keys::{self, Keys, UNMAPPED, UNNEEDED};
use crate::coll::algorithm::direct_scan::Prefix;
use crate::coll::algorithm::prelude::*;
use crate::coll::exchange::reduction_tree::Operands;
use crate::runtime::engine;
use crate::transport::direct::{PeerBuffer, copy_between};

/// A result is made in pieces of this size, each of which is still in the cache when it is pushed.
const PIECE: usize = 32 << 10;
/// The same for all ranks' prefixes together.
const PREFIX_PIECES: usize = 256 << 10;
/// Thinner slices cost more to find than to reduce.
const THINNEST: usize = 4096;

/// Who gets which result.
#[derive(Clone, Copy)]
pub enum Reduction<'a> {
    /// Each rank that has an output gets all.
    Whole,
    /// Rank `r` gets the bytes `bounds[r]..bounds[r + 1]`.
    Scattered(&'a [usize]),
    Prefix(Prefix),
}

/// Runs a reduction with one copy if it can, and says whether it has.
#[inline(always)]
pub async fn try_reducing(
    op: &mut Traversal<'_>,
    reduction: Reduction<'_>,
    (mine, out): (&Buffer<'_>, Option<&Buffer<'_>>),
    reducer: &Reducer,
) -> Result<bool> {
    if applies(op, mine.len()) { Box::pin(run(op, reduction, mine, out, reducer)).await } else { Ok(false) }
}

/// One slice of a rank's buffer.
enum Slice<'a> {
    Own(Buffer<'a>),
    Peers(PeerBuffer),
}

impl Slice<'_> {
    fn get(&self) -> &Buffer<'_> {
        match self {
            Self::Own(buffer) => buffer,
            Self::Peers(buffer) => buffer.get(),
        }
    }
}

async fn run(
    op: &mut Traversal<'_>,
    reduction: Reduction<'_>,
    mine: &Buffer<'_>,
    out: Option<&Buffer<'_>>,
    reducer: &Reducer,
) -> Result<bool> {
    let is_scattered = matches!(reduction, Reduction::Scattered(_));
    let written = out.filter(|_| !is_scattered);
    let is_in_place = written.is_some_and(|out| is_same(out, mine));
    // SAFETY: they are dropped here.
    let (source, other) = unsafe {
        (keys::offer(op, mine), written.filter(|_| !is_in_place).and_then(|it| keys::offer(op, it)))
    };
    let sink = if is_in_place { source.as_ref() } else { other.as_ref() };
    let mut own = Keys { source: keys::offset(source.as_ref()), sink: keys::offset(sink), ..Keys::zeroed() };
    own.is_new = sink.map_or(0, |sink| sink.key().is_new);
    if written.is_none() && out.is_none_or(|out| out.as_contiguous().is_some()) {
        own.sink = UNNEEDED;
    }
    source.iter().for_each(|source| source.publish(mine));
    let keys = keys::exchange(op, own).await?;
    if keys.iter().any(|it| it.source == UNMAPPED || it.sink == UNMAPPED) {
        return Ok(false);
    }
    let (me, hierarchy, len) = (op.me(), &op.tree.hierarchy, mine.len());
    let slice = match reduction {
        Reduction::Scattered(bounds) => bounds[me.index()]..bounds[me.index() + 1],
        _ => slice_of(&keys, hierarchy.position(me), len, reducer.unit()),
    };
    if !slice.is_empty() {
        let open = |rank, place, own: Option<&Buffer<'_>>| match own.filter(|_| rank == me) {
            // SAFETY: the slices are dropped here.
            Some(own) => Slice::Own(part(unsafe { own.detach() }, slice.clone())),
            // SAFETY: all ranks have as many bytes, and this slice is this rank's alone.
            None => Slice::Peers(unsafe { keys::open(op, rank, place, slice.len()) }),
        };
        let ranks = || hierarchy.leaf_order().iter().copied().zip(&keys);
        let inputs =
            Vec::from_iter(ranks().map(|(rank, its)| open(rank, its.source_at(slice.start), Some(mine))));
        let output = |(rank, its): (Rank, &Keys)| {
            (its.sink != UNNEEDED).then(|| open(rank, its.sink_at(slice.start), written))
        };
        let outputs = Vec::from_iter(ranks().map(output));
        engine().or_abort(match reduction {
            Reduction::Prefix(prefix) => scan(prefix, &inputs, &outputs, reducer),
            _ => reduce(op, &inputs, &outputs, out.filter(|_| is_scattered), reducer),
        });
    }
    keys::meet(op, true).await;
    if let Some((sink, out)) = sink.zip(written) {
        [0..slice.start, slice.end..len].into_iter().for_each(|range| sink.collect(out, range));
    }
    Ok(true)
}

/// The bytes that the rank at a position reduces. A root has more than the others, which must also push theirs.
fn slice_of(keys: &[Keys], position: usize, len: usize, unit: usize) -> Range<usize> {
    let (size, mut outputs) = (keys.len(), (0..).zip(keys).filter(|(_, its)| its.sink != UNNEEDED));
    let root = outputs.next().filter(|_| outputs.next().is_none()).map(|(position, _)| position);
    let even = (len * size).div_ceil(size * size + usize::from(root.is_some()));
    let even = even.next_multiple_of(THINNEST).next_multiple_of(unit);
    match root {
        Some(root) if root == position => ((size - 1) * even).min(len)..len,
        Some(root) => piece(len, even, position - usize::from(position > root)),
        None => piece(len, even, position),
    }
}

/// Sets each output, and `block`, to the reduction of the inputs.
fn reduce(
    op: &mut Traversal<'_>,
    inputs: &[Slice<'_>],
    outputs: &[Option<Slice<'_>>],
    block: Option<&Buffer<'_>>,
    reducer: &Reducer,
) -> Result<()> {
    let (tree, mut operands) = (ReductionTree::new(op.tree.hierarchy.joins()), Operands::new(inputs.len()));
    let (len, step) = (inputs[0].get().len(), whole_units(PIECE, reducer.unit()));
    let position = op.tree.hierarchy.position(op.me());
    let own = block.or(outputs[position].as_ref().map(Slice::get));
    let (scratch, tuner) = op.pushing();
    let stage = scratch.buffer(if own.is_some() { 0 } else { step })?;
    for range in (0..pieces(len, step)).map(|index| piece(len, step, index)) {
        let result = own.map_or_else(|| stage.slice(0, range.len()), |own| part(own, range.clone()));
        for (index, input) in inputs.iter().enumerate() {
            operands.set(index, Operands::address(input.get(), range.end).wrapping_add(range.start));
        }
        // SAFETY: each operand has this piece. The result is this rank's own operand, or overlaps none.
        unsafe { tree.reduce(reducer, &mut operands, &result) }?;
        for output in outputs[position + 1..].iter().chain(&outputs[..position]).flatten() {
            copy_between(&part(output.get(), range.clone()), &result, 0..range.len(), tuner);
        }
    }
    Ok(())
}

/// Sets each output to the reduction of the inputs up to its own. All are in rank order.
fn scan(
    prefix: Prefix,
    inputs: &[Slice<'_>],
    outputs: &[Option<Slice<'_>>],
    reducer: &Reducer,
) -> Result<()> {
    let (len, size) = (inputs[0].get().len(), inputs.len());
    let step = whole_units((PREFIX_PIECES / size).clamp(THINNEST, PIECE), reducer.unit());
    let stage = TempBuffer::new(if prefix == Prefix::Exclusive { size * step } else { 0 })?;
    for range in (0..pieces(len, step)).map(|index| piece(len, step, index)) {
        let input = |rank: usize| part(inputs[rank].get(), range.clone());
        let output = |rank: usize| outputs[rank].as_ref().map(|output| part(output.get(), range.clone()));
        // The reduction over the `distance` ranks up to one.
        let partial = |rank: usize| match output(rank) {
            Some(output) if prefix == Prefix::Inclusive => output,
            _ => stage.get().slice(rank * step, range.len()),
        };
        for distance in powers_of_two(size) {
            let before = |rank| if distance == 1 { input(rank) } else { partial(rank) };
            // From the last rank down, so that each still finds what the step before has left.
            for rank in (distance..size).rev() {
                combine(reducer, &partial(rank), &before(rank - distance), &before(rank));
                match output(rank).filter(|_| prefix == Prefix::Exclusive) {
                    Some(out) if distance == 1 => transfer(&out, &input(rank - 1)),
                    Some(out) => combine(reducer, &out, &partial(rank - distance), &out),
                    None => {}
                }
            }
            if distance == 1 {
                transfer(&partial(0), &input(0));
            }
        }
    }
    Ok(())
}
