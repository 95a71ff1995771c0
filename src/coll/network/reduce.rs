//! Reductions among leaders. Each way combines the nodes' values pairwise, so all give the same bits.
//!
//! `mine` and `out` are contiguous and of one length, and may be one buffer.

use super::{Network, Spans, plan};
use crate::base::Result;
use crate::base::counters::{Counter, count};
use crate::coll::bytes::{Stage, Staged, part};
use crate::coll::hierarchy::reduction_tree::{Fold, combine};
use crate::datatype::{Buffer, Reducer};

impl Network<'_> {
    /// Sets `out` on all leaders to the reduction of their `mine`.
    pub async fn allreduce(self, mine: &Buffer<'_>, out: &Buffer<'_>, reducer: &Reducer) -> Result<()> {
        if let Some((network, slices)) = self.sliced(out.len(), reducer.unit()) {
            network.reduce_slice(mine, out, &slices, reducer).await?;
            return network.allgather(out, &slices, None).await;
        }
        let staged = Staged::new(out.len())?;
        let (mut value, arrived) = (mine, staged.buffer());
        fn to<'b>(nodes: Vec<usize>, data: &Buffer<'b>) -> Vec<(usize, Buffer<'b>)> {
            Vec::from_iter(nodes.into_iter().map(|node| (node, data.clone())))
        }
        for plan::Meeting { ours, theirs, source, readers, heirs } in plan::meetings(self.me, self.nodes()) {
            self.exchange(to(readers, value), [(source, arrived.clone())]).await?;
            self.exchange(to(heirs, arrived), []).await?;
            let (left, right) = if ours.start < theirs.start { (value, arrived) } else { (arrived, value) };
            combine(reducer, out, left, right);
            value = out;
        }
        Ok(())
    }

    /// The same for the leader of the leaf at `root`. Others may find anything in `out`.
    pub async fn reduce(
        self,
        mine: &Buffer<'_>,
        out: &Buffer<'_>,
        reducer: &Reducer,
        root: usize,
    ) -> Result<()> {
        if let Some((network, slices)) = self.sliced(out.len(), reducer.unit()).filter(|_| self.nodes() > 2) {
            network.reduce_slice(mine, out, &slices, reducer).await?;
            return network.gather(out, &slices, root).await;
        }
        let plan::Branch { children, parent, .. } = self.branch(root);
        let staged = Staged::new(if children.is_empty() { 0 } else { out.len() })?;
        let (mut value, arrived) = (mine, staged.buffer());
        for (child, _) in children {
            self.exchange([], [(child, arrived.clone())]).await?;
            let (left, right) = if self.me < child { (value, arrived) } else { (arrived, value) };
            combine(reducer, out, left, right);
            value = out;
        }
        self.exchange(parent.map(|parent| (parent, value.clone())), []).await
    }

    /// Sends each other leader its slice of `mine`, and reduces this one's into its place in `out`.
    async fn reduce_slice(
        self,
        mine: &Buffer<'_>,
        out: &Buffer<'_>,
        slices: &impl Spans,
        reducer: &Reducer,
    ) -> Result<()> {
        count(Counter::SlicedFragments);
        let slice = |all, node: usize| part(all, slices(node..node + 1));
        let (reduced, nodes) = (slice(out, self.me), self.nodes());
        // One operand can arrive where the result will be, which between two nodes is all.
        let direct = usize::from(mine.as_contiguous() != out.as_contiguous());
        let spare = Staged::new((nodes - 1 - direct) * reduced.len())?;
        let mut operands = vec![slice(mine, self.me); nodes];
        for (index, node) in self.others().enumerate() {
            let staged =
                index.checked_sub(direct).map(|at| spare.buffer().slice(at * reduced.len(), reduced.len()));
            operands[node] = staged.unwrap_or_else(|| reduced.clone());
        }
        let sends = Vec::from_iter(self.others().map(|node| (node, slice(mine, node))));
        self.exchange(sends, Vec::from_iter(self.others().map(|node| (node, operands[node].clone()))))
            .await?;
        Fold::new(&self.rung.joins).run(reducer, &operands, &reduced, &mut Stage::default())
    }
}
