//! A binomial tree among the nodes' leaders: bcast, reduce, gather and scatter.
//!
//! - **Source:** Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations in MPICH", 2005.
//!   Here the nodes are not renumbered from the root, so the tree towards any root is the reduction tree.
//! - **Chosen** for every gather and scatter across nodes, and for a bcast or reduce too short to slice.
//! - **Restrictions:** a reduce's buffers are contiguous.
//! - **Cost:** ⌈log₂ K⌉ messages one after another, of n bytes each or of a subtree's blocks.
//!
//! A `root` is the position of the root's leaf.

use super::prelude::*;
use crate::coll::hierarchy::halves;

/// A leader's place in the tree.
struct Vertex {
    /// Each with the nodes of its subtree, fewest first.
    children: Vec<(usize, Range<usize>)>,
    parent: Option<usize>,
    /// The nodes of its own subtree.
    nodes: Range<usize>,
}

impl Vertex {
    fn new(me: usize, root_node: usize, nodes: usize) -> Self {
        let head = |half: &Range<usize>| if half.contains(&root_node) { root_node } else { half.start };
        let mut children = Vec::new();
        for (ours, theirs) in halves(me, nodes) {
            if head(&(ours.start.min(theirs.start)..ours.end.max(theirs.end))) != me {
                return Self { children, parent: Some(head(&theirs)), nodes: ours };
            }
            children.push((head(&theirs), theirs));
        }
        Self { children, parent: None, nodes: 0..nodes }
    }

    fn of(leaders: Leaders<'_>, root: usize) -> Self {
        Self::new(leaders.me, leaders.subgroup.toward(root), leaders.nodes())
    }
}

/// The leaves whose blocks pass through this leader.
pub fn subtree(leaders: Leaders<'_>, root: usize) -> Range<usize> {
    leaders.leaves(Vertex::of(leaders, root).nodes)
}

/// The transfers with the children, first the one with the deepest subtree, and that with the parent.
fn transfers(leaders: Leaders, data: &ByteString, root: usize) -> (Vec<NodeRange>, Option<NodeRange>) {
    let Vertex { children, parent, nodes } = Vertex::of(leaders, root);
    let span = |nodes| leaders.span(data, nodes);
    let below = children.into_iter().rev().map(|(child, nodes)| (child, span(nodes)));
    (below.collect(), parent.map(|parent| (parent, span(nodes))))
}

/// Gives all nodes' bytes to the root's leader.
pub async fn gather(leaders: Leaders<'_>, data: &ByteString<'_>, root: usize) -> Result<()> {
    let (below, above) = transfers(leaders, data, root);
    leaders.exchange_ranges(data, &[], &below).await?;
    leaders.exchange_ranges(data, above.as_slice(), &[]).await
}

/// The reverse of [`gather`]. After [`Leaders::sharing`] it is a bcast.
pub async fn scatter(leaders: Leaders<'_>, data: &ByteString<'_>, root: usize) -> Result<()> {
    let (below, above) = transfers(leaders, data, root);
    leaders.exchange_ranges(data, &[], above.as_slice()).await?;
    leaders.exchange_ranges(data, &below, &[]).await
}

/// Sets `out` on the root's leader to the reduction of all leaders' `mine`. Others may find anything there.
pub async fn reduce(leaders: Leaders<'_>, args: ReduceArgs<'_>, root: usize) -> Result<()> {
    let ReduceArgs { mine, out, reducer } = args;
    let Vertex { children, parent, .. } = Vertex::of(leaders, root);
    let arrived = TempBuffer::new(if children.is_empty() { 0 } else { out.len() })?;
    let (mut value, arrived) = (mine, arrived.get());
    for (child, _) in children {
        leaders.exchange(&[], &[(child, arrived.clone())]).await?;
        let (left, right) = if leaders.me < child { (value, arrived) } else { (arrived, value) };
        combine(reducer, out, left, right);
        value = out;
    }
    let send = parent.map(|parent| (parent, value.clone()));
    leaders.exchange(send.as_slice(), &[]).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coll::hierarchy::tests::{joined_pairwise, joined_with};

    #[test]
    fn the_tree_towards_any_root_is_the_pairwise_one() {
        fn reduce(me: usize, root: usize, nodes: usize) -> String {
            Vertex::new(me, root, nodes).children.into_iter().fold(me.to_string(), |ours, (child, below)| {
                let theirs = Vertex::new(child, root, nodes);
                assert_eq!((theirs.parent, theirs.nodes), (Some(me), below));
                joined_with(&ours, &reduce(child, root, nodes), me < child)
            })
        }
        for (nodes, root) in (2..20).flat_map(|nodes| (0..nodes).map(move |root| (nodes, root))) {
            assert_eq!(Vertex::new(root, root, nodes).parent, None);
            assert_eq!(reduce(root, root, nodes), joined_pairwise(0..nodes));
        }
    }
}
