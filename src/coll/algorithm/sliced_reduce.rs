//! Reductions within one subgroup in which each member computes a slice of the result.
//!
//! - **Source:** the idea of `rabenseifner`, on shared memory: a reduce-scatter, and then an allgather or a gather.
//! - **Chosen** by the tuning `"sliced"`, which is built in from 4 KiB among more than 2 ranks, and later where ranks
//!   share CPUs. A reduce-scatter in a team of one subgroup always runs so.
//! - **Restrictions:** a post holds a slice of whole elements for each member.
//! - **Cost:** two rounds for each fragment, in which a member reads about 2n bytes and reduces n, rather than kn.
//!   One round in a reduce-scatter and in [`pipelined_allreduce`].

use super::prelude::*;
use crate::base::copy::LINE;
use crate::coll::exchange::board::CAPACITY;
use crate::job::tuning::Choice;

/// In a subgroup of more members, finding thin slices costs more than reducing them. Each then has [`THICK`] bytes.
const NARROW: usize = 16;
const THICK: usize = 4096;

/// The bytes that each member reduces, if a fragment of `len` is to be sliced.
#[inline(always)]
pub fn slice(choice: Choice, level: &PathLevel, len: usize, reducer: &Reducer) -> Option<usize> {
    if choice.algorithm != Algorithm::Sliced || len < 2 * reducer.unit() {
        return None;
    }
    let members = level.subgroup.members.len();
    let slice = len.div_ceil(members).next_multiple_of(LINE).next_multiple_of(reducer.unit());
    (slice * (members - 1) <= CAPACITY).then_some(slice)
}

/// Two rounds: members reduce their slices of one fragment, and the readers read those.
pub async fn reduce(
    exchange: &mut Exchange,
    tree: &ReductionTree,
    args: ReduceArgs<'_>,
    slice: usize,
    readers: Readers,
) -> Result<()> {
    let (ReduceArgs { mine, out, reducer }, me, len) = (args, exchange.me(), args.mine.len());
    // A message must be received, so only a board lets members skip posts.
    let by_few = exchange.members().len() > NARROW && slice < THICK && exchange.board().is_some();
    let slice = if by_few { THICK.next_multiple_of(reducer.unit()) } else { slice };
    let range = |member| piece(len, slice, member);
    let (own, reduced) = (part(mine, range(me)), part(out, range(me)));
    count(Counter::SlicedFragments);
    if by_few {
        exchange.post_buffer(Readers::All, mine).await?;
    } else {
        exchange.post_cells(slice, |member, post| post.put(0, &part(mine, range(member)))).await?;
    }
    if !(by_few && reduced.is_empty()) {
        let operand = if by_few { Operand::Range { len, at: range(me).start } } else { Operand::Cell(slice) };
        exchange.reduce(tree, ReduceArgs { mine: &own, out: &reduced, reducer }, operand, None).await?;
    }
    exchange.next_round();
    exchange.post_buffer(readers, &reduced).await?;
    if readers.include(me) {
        for member in exchange.others().filter(|member| !by_few || member * slice < len) {
            let to = part(out, range(member));
            transfer(&to, &exchange.read(member, to.len()).await?);
        }
    }
    exchange.next_round();
    Ok(())
}

/// Each member of a level that holds the whole team reduces its own block, a cell at a time.
pub async fn reduce_scatter(
    op: &mut Traversal<'_>,
    level: &PathLevel,
    ReduceArgs { mine, out, reducer }: ReduceArgs<'_>,
    bounds: &[usize],
) -> Result<()> {
    let (exchange, members) = (&mut op.exchanges[level.exchange], &level.subgroup.members);
    let block = |member: usize| bounds[members[member].index()]..bounds[members[member].index() + 1];
    let longest = (0..members.len()).map(|member| block(member).len()).max().unwrap_or(0);
    let cell = whole_units(exchange.cell(op.choice.fragment).min(longest), reducer.unit());
    let is_packed = mine.as_contiguous().and(out.as_contiguous()).is_some();
    let (me, staged) = (exchange.me(), op.scratch.buffer(if is_packed { 0 } else { cell })?);
    for index in 0..pieces(longest, cell) {
        let share = |member| part(mine, piece_of(block(member), cell, index));
        exchange.post_cells(cell, |member, post| post.put(0, &share(member))).await?;
        let (own, out) = (share(me), part(out, piece(out.len(), cell, index)));
        let staged = staged.slice(0, if is_packed { 0 } else { own.len() });
        transfer(&staged, &own);
        let (mine, result) = if is_packed { (&own, &out) } else { (&staged, &staged) };
        let args = ReduceArgs { mine, out: result, reducer };
        exchange.reduce(&level.tree, args, Operand::Cell(cell), None).await?;
        exchange.next_round();
        transfer(&out, &staged);
    }
    Ok(())
}

/// The level and the slice for [`pipelined_allreduce`], if one narrow subgroup with a board holds the team.
pub fn pipelined_slice<'a>(op: &mut Traversal<'a>, reducer: &Reducer) -> Option<(&'a PathLevel, usize)> {
    let level = op.path.flat().filter(|_| op.choice.algorithm == Algorithm::Sliced)?;
    let members = level.subgroup.members.len();
    let slice = whole_units((op.choice.fragment / members / LINE).max(1) * LINE, reducer.unit());
    (members <= NARROW && slice * members <= CAPACITY && op.exchanges[level.exchange].board().is_some())
        .then_some((level, slice))
}

/// One round for each fragment, and one more. A post has a slice for each member. Those of the others hold
/// their operands of this fragment, and the writer's own what it has reduced of the one before.
pub async fn pipelined_allreduce(
    op: &mut Traversal<'_>,
    level: &PathLevel,
    ReduceArgs { mine, out, reducer }: ReduceArgs<'_>,
    slice: usize,
) -> Result<()> {
    let exchange = &mut op.exchanges[level.exchange];
    let (me, members, len) = (exchange.me(), exchange.members().len(), out.len());
    let range = |round: usize, member| piece(len, slice, round * members + member);
    let (fragment, staged) = (slice * members, TempBuffer::new(slice)?);
    let mut reduced = Buffer::empty();
    for round in 0..=pieces(len, fragment) {
        count(Counter::SlicedFragments);
        let write = |post: &mut PostWriter| {
            post.put(me * slice, &reduced);
            for member in (0..members).filter(|&member| member != me) {
                post.put(member * slice, &part(mine, range(round, member)));
            }
        };
        exchange.post(Readers::All, fragment, write).await?;
        reduced = staged.get().slice(0, range(round, me).len());
        transfer(&reduced, &part(mine, range(round, me)));
        let keep_result = |member: usize, post: &Buffer<'_>| {
            if let Some(before) = round.checked_sub(1) {
                transfer(&part(out, range(before, member)), &block(post, slice, member));
            }
        };
        let operand = Operand::Range { len: fragment, at: me * slice };
        let args = ReduceArgs { mine: &reduced, out: &reduced, reducer };
        exchange.reduce(&level.tree, args, operand, Some(&keep_result)).await?;
        transfer(&part(out, range(round, me)), &reduced);
        exchange.next_round();
    }
    Ok(())
}
