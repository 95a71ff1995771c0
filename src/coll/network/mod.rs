//! The top of a team that spans nodes: what the nodes' leaders send each other.
//!
//! A message costs as much as copying tens of kilobytes, so these have no header, no fragments and no
//! answer, and go between the users' buffers where the bytes lie in one. Nothing here depends on tuning.

mod plan;
mod reduce;

use std::ops::Range;

use super::blocks::Store;
use super::bytes::{SizeCheck, Staged, piece, transfer};
use super::exchange::messenger::Wire;
use super::hierarchy::Subgroup;
use crate::base::copy::LINE;
use crate::base::{Rank, Result};
use crate::datatype::Buffer;

/// From this size, each leader takes care of one slice of the data.
const SLICED_FROM: usize = 512 << 10;
/// But not of a shorter one than this.
const LEAST_SLICE: usize = 8 << 10;
/// Among so few, a broadcast gains nothing by slices.
const FEW: usize = 4;

/// The bytes that belong to a run of nodes.
pub trait Spans: Fn(Range<usize>) -> Range<usize> + Sync {}

impl<F: Fn(Range<usize>) -> Range<usize> + Sync> Spans for F {}

/// A node, and the bytes that go to it or come from it.
type Transfer = (usize, Range<usize>);

/// One leader's side of an operation. Nodes are named by their index in the rung.
#[derive(Clone, Copy)]
pub struct Network<'a> {
    pub wire: Wire<'a>,
    pub rung: &'a Subgroup,
    pub me: usize,
}

impl Network<'_> {
    fn nodes(self) -> usize {
        self.rung.members.len()
    }

    /// The other nodes, starting after this one, so that not all send to the same at once.
    fn others(self) -> impl Iterator<Item = usize> {
        let (me, nodes) = (self.me, self.nodes());
        (1..nodes).map(move |distance| (me + distance) % nodes)
    }

    fn branch(self, root: usize) -> plan::Branch {
        plan::branch(self.me, self.rung.toward(root), self.nodes())
    }

    /// The positions of the leaves on a run of nodes.
    pub fn leaves(self, nodes: Range<usize>) -> Range<usize> {
        self.rung.bounds[nodes.start]..self.rung.bounds[nodes.end]
    }

    /// The leaves whose blocks pass through this leader, to or from the one at `root`.
    pub fn passing(self, root: usize) -> Range<usize> {
        self.leaves(self.branch(root).nodes)
    }

    /// The slices of `len` bytes, if it is worth that. Their sizes do not tell the whole's, so the tag does.
    fn sliced(mut self, len: usize, unit: usize) -> Option<(Self, impl Spans)> {
        let slice = len.div_ceil(self.nodes()).next_multiple_of(LINE).next_multiple_of(unit);
        self.wire = self.wire.keyed(len as u32);
        let spans = move |nodes: Range<usize>| {
            piece(len, slice, nodes.start).start..piece(len, slice, nodes.end).start
        };
        (len >= SLICED_FROM && slice >= LEAST_SLICE).then_some((self, spans))
    }

    async fn exchange<'b>(
        self,
        sends: impl IntoIterator<Item = (usize, Buffer<'b>)>,
        receives: impl IntoIterator<Item = (usize, Buffer<'b>)>,
    ) -> Result<()> {
        let ranked = |(node, data): (usize, Buffer<'b>)| (self.rung.members[node], data);
        let (sends, receives) =
            (Vec::from_iter(sends.into_iter().map(ranked)), Vec::from_iter(receives.into_iter().map(ranked)));
        self.wire.exchange(sends, receives, SizeCheck::Exact).await
    }

    /// Sends and fills ranges of a store. One that lies in several buffers goes through a copy.
    async fn trade(self, store: &impl Store, sends: Vec<Transfer>, receives: Vec<Transfer>) -> Result<()> {
        let mut copies = Vec::new();
        let mut locate = |(node, range): Transfer, incoming: bool| -> Result<_> {
            if let Some(buffer) = store.in_one(range.clone()) {
                return Ok((node, buffer));
            }
            let copy = Staged::new(range.len())?;
            if !incoming {
                store
                    .visit(range.clone(), |at, block| transfer(&copy.buffer().slice(at, block.len()), block));
            }
            // SAFETY: `copies` keeps the memory in place until the exchange is over.
            let buffer = unsafe { copy.buffer().detach().clone() };
            copies.push((copy, incoming.then_some(range)));
            Ok((node, buffer))
        };
        let sends = sends.into_iter().map(|send| locate(send, false)).collect::<Result<Vec<_>>>()?;
        let receives =
            receives.into_iter().map(|receive| locate(receive, true)).collect::<Result<Vec<_>>>()?;
        self.exchange(sends, receives).await?;
        for (copy, range) in copies {
            range.into_iter().for_each(|range| store.fill(range, copy.buffer()));
        }
        Ok(())
    }

    /// Returns once all leaders have come.
    pub async fn barrier(self) -> Result<()> {
        self.allgather(&Buffer::empty(), &|_| 0..0, None).await
    }

    /// Gives each leader all nodes' bytes. The one that is `full` has them already, and is not written to.
    pub async fn allgather(self, store: &impl Store, spans: &impl Spans, full: Option<usize>) -> Result<()> {
        let to = |nodes: Vec<usize>, bytes: Range<usize>| -> Vec<_> {
            nodes.into_iter().filter(|&node| Some(node) != full).map(|node| (node, bytes.clone())).collect()
        };
        for plan::Meeting { ours, theirs, source, readers, heirs } in plan::meetings(self.me, self.nodes()) {
            let (ours, theirs) = (spans(ours), spans(theirs));
            let receives = Vec::from_iter((full != Some(self.me)).then(|| (source, theirs.clone())));
            self.trade(store, to(readers, ours), receives).await?;
            self.trade(store, to(heirs, theirs), Vec::new()).await?;
        }
        Ok(())
    }

    /// Gives all nodes' bytes to the leader of the leaf at `root`.
    pub async fn gather(self, store: &impl Store, spans: &impl Spans, root: usize) -> Result<()> {
        let (below, above) = self.transfers(spans, root);
        self.trade(store, Vec::new(), below).await?;
        self.trade(store, above, Vec::new()).await
    }

    /// The reverse of [`Self::gather`].
    pub async fn scatter(self, store: &impl Store, spans: &impl Spans, root: usize) -> Result<()> {
        let (below, above) = self.transfers(spans, root);
        self.trade(store, Vec::new(), above).await?;
        self.trade(store, below, Vec::new()).await
    }

    /// Those with the children, first the one with the longest way to go, and that with the parent.
    fn transfers(self, spans: &impl Spans, root: usize) -> (Vec<Transfer>, Vec<Transfer>) {
        let plan::Branch { children, parent, nodes } = self.branch(root);
        let below = children.into_iter().rev().map(|(child, nodes)| (child, spans(nodes)));
        (below.collect(), Vec::from_iter(parent.map(|parent| (parent, spans(nodes)))))
    }

    /// Copies the first `len` bytes from the leader of the leaf at `root`.
    pub async fn broadcast(self, store: &impl Store, len: usize, root: usize) -> Result<()> {
        let Some((network, slices)) = self.sliced(len, 1).filter(|_| self.nodes() > FEW) else {
            return self.scatter(store, &|_| 0..len, root).await;
        };
        network.scatter(store, &slices, root).await?;
        network.allgather(store, &slices, Some(self.rung.toward(root))).await
    }

    /// `rows` has, for each rank of this node, a block of `each` bytes for every rank of the team. Replaces
    /// them with the blocks from those ranks, by one message for each node. `order` is the leaf order.
    pub async fn transpose(self, rows: &Buffer<'_>, order: &[Rank], each: usize) -> Result<()> {
        let ours = self.leaves(self.me..self.me + 1).len();
        let block = |all, index: usize| Buffer::slice(all, index * each, each);
        let cell = |row: usize, position: usize| block(rows, row * order.len() + order[position].index());
        let (outgoing, incoming) = (Staged::new(rows.len())?, Staged::new(rows.len())?);
        let (outgoing, incoming) = (outgoing.buffer(), incoming.buffer());
        // A bundle is sorted by receiver, and then by sender.
        let bundle = |all, node: usize| {
            let theirs = self.leaves(node..node + 1);
            Buffer::slice(all, theirs.start * ours * each, theirs.len() * ours * each)
        };
        for index in 0..order.len() * ours {
            transfer(&block(outgoing, index), &cell(index % ours, index / ours));
        }
        let bundles = |all| Vec::from_iter(self.others().map(|node| (node, bundle(all, node))));
        self.exchange(bundles(outgoing), bundles(incoming)).await?;
        for node in 0..self.nodes() {
            let theirs = self.leaves(node..node + 1);
            let arrived = bundle(if node == self.me { outgoing } else { incoming }, node);
            for index in 0..ours * theirs.len() {
                transfer(
                    &cell(index / theirs.len(), theirs.start + index % theirs.len()),
                    &arrived.slice(index * each, each),
                );
            }
        }
        Ok(())
    }
}
