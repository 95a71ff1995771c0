//! All-to-all within one subgroup: each member posts a cell for each other, and reads its own from each.
//!
//! - **Source:** the plain transposition through shared memory.
//! - **Chosen** for a team of one subgroup, unless `one_round` or `single_copy` applies. Without a board, only if a
//!   block fits a cell. For other teams this file passes on to the algorithm that `select` names.
//! - **Restrictions:** even blocks.
//! - **Cost:** one round for each cell of a block. Each byte is copied twice.

use super::direct_listed::Remainder;
use super::prelude::*;
use super::single_copy::{Movement, try_moving};
use super::{bruck, node_aggregation, pairwise_exchange};
use crate::coll::select::{AlltoallAlgorithm, alltoall_algorithm};

/// Exchanges blocks within this rank's own group.
pub async fn alltoall(guard: &mut TeamGuard<'_>, args: AlltoallArgs<'_>) -> Result<()> {
    let AlltoallArgs { send: source, receive, each, in_place } = args;
    let send = (!in_place).then_some(source);
    let (me, params) = (guard.team().rank().index(), CallParams::new(Collective::Alltoall, each));
    if guard.team().size() == 1 {
        send.inspect(|send| transfer(&block(receive, each, me), &block(send, each, me)));
        return Ok(());
    }
    let mut op = guard.traverse(params);
    op.start().await?;
    if try_moving(&mut op, Movement::Alltoall(args)).await? {
        return op.end().await;
    }
    let Some(level) = op.path.flat() else {
        let leaders = op.path.spans_nodes.then_some(&op.path.root_level);
        let algorithm = alltoall_algorithm(leaders, op.messenger.group.size(), each);
        return Box::pin(by_messages(&mut op, algorithm, args)).await;
    };
    let (exchange, members) = (&mut op.exchanges[level.exchange], &level.subgroup.members);
    let cell = exchange.cell(op.choice.fragment).min(each);
    if exchange.board().is_none() && cell < each {
        // Posts as messages would copy each cell twice more, and take a round for it. Empty ones compare the calls.
        exchange.arrive(Readers::All).await?;
        return Box::pin(by_messages(&mut op, AlltoallAlgorithm::PairwiseExchange, args)).await;
    }
    for index in 0..pieces(each, cell) {
        let share = |all, rank: usize| part(&block(all, each, rank), piece(each, cell, index));
        exchange.post_cells(cell, |to, post| post.put(0, &share(source, members[to].index()))).await?;
        send.inspect(|send| transfer(&share(receive, me), &share(send, me)));
        for member in exchange.others() {
            transfer(&share(receive, members[member].index()), &exchange.read_cell(member, cell).await?);
        }
        exchange.next_round();
    }
    op.end().await
}

/// Each algorithm has a tag of its own: its message may be as long as that of a rank that has another size.
async fn by_messages(op: &mut Traversal<'_>, how: AlltoallAlgorithm, args: AlltoallArgs<'_>) -> Result<()> {
    match how {
        AlltoallAlgorithm::NodeAggregation => {
            op.messenger = op.messenger.keyed(1 << 28);
            node_aggregation::alltoall(op, args).await?;
        }
        AlltoallAlgorithm::Bruck => bruck::alltoall(op.messenger.keyed(1 << 29), args).await?,
        AlltoallAlgorithm::PairwiseExchange => {
            let even = |all| Blocks::Even { all: Buffer::clone(all), each: args.each };
            let send = (!args.in_place).then(|| even(args.send));
            pairwise_exchange::exchange(
                op.messenger,
                send.as_ref(),
                &even(args.receive),
                (&Remainder::ALL, false),
            )
            .await?;
        }
    }
    op.end().await
}
