//! The top level of a team that spans nodes: the messages between the nodes' leaders.
//!
//! A message costs as much as copying tens of kilobytes, so these have no header, no fragments and no
//! acknowledgement, and go between the users' buffers where the bytes lie in one. Nothing here depends on tuning.

use std::ops::Range;

use super::messenger::StepMessenger;
use crate::base::Result;
use crate::coll::blocks::ByteString;
use crate::coll::bytes::{SizeCheck, TempBuffer, piece};
use crate::coll::hierarchy::Subgroup;
use crate::datatype::Buffer;

/// Which bytes of a string belong to which nodes.
#[derive(Clone, Copy)]
enum Partition {
    Blocks,
    Slices { len: usize, slice: usize },
    Whole(usize),
}

/// A node, and the bytes that go to it or come from it.
pub type NodeRange = (usize, Range<usize>);
type NodeBuffer<'a> = (usize, Buffer<'a>);

/// One leader's side of an operation. Nodes are named by their index in the subgroup.
#[derive(Clone, Copy)]
pub struct Leaders<'a> {
    messenger: StepMessenger<'a>,
    partition: Partition,
    pub subgroup: &'a Subgroup,
    pub me: usize,
}

impl<'a> Leaders<'a> {
    /// Each node has the blocks of its ranks.
    pub fn new(messenger: StepMessenger<'a>, subgroup: &'a Subgroup, me: usize) -> Self {
        Self { messenger, partition: Partition::Blocks, subgroup, me }
    }

    /// Each node has the next `slice` bytes of `len`. Their sizes do not tell the whole's, so the tag does.
    pub fn slicing(self, len: usize, slice: usize) -> Self {
        let messenger = self.messenger.keyed(len as u32);
        Self { messenger, partition: Partition::Slices { len, slice }, ..self }
    }

    /// All of `len` bytes belong to every node.
    pub fn sharing(self, len: usize) -> Self {
        Self { partition: Partition::Whole(len), ..self }
    }

    pub fn nodes(self) -> usize {
        self.subgroup.members.len()
    }

    /// The other nodes, starting after this one, so that not all send to the same at once.
    pub fn others(self) -> impl Iterator<Item = usize> + use<> {
        let (me, nodes) = (self.me, self.nodes());
        (1..nodes).map(move |distance| (me + distance) % nodes)
    }

    /// The positions of the leaves on a run of nodes.
    pub fn leaves(self, nodes: Range<usize>) -> Range<usize> {
        self.subgroup.bounds[nodes.start]..self.subgroup.bounds[nodes.end]
    }

    /// The bytes that belong to a run of nodes.
    pub fn span(self, data: &ByteString<'_>, nodes: Range<usize>) -> Range<usize> {
        match self.partition {
            Partition::Blocks => data.span(self.leaves(nodes)),
            Partition::Slices { len, slice } => {
                piece(len, slice, nodes.start).start..piece(len, slice, nodes.end).start
            }
            Partition::Whole(len) => 0..len,
        }
    }

    /// Sends a buffer to each of some nodes, and fills one from each of others.
    pub async fn exchange(self, sends: &[NodeBuffer<'_>], receives: &[NodeBuffer<'_>]) -> Result<()> {
        let members = &self.subgroup.members;
        let sends = Vec::from_iter(sends.iter().map(|(node, data)| (members[*node], data.clone())));
        let receives = Vec::from_iter(receives.iter().map(|(node, data)| (members[*node], data.clone())));
        self.messenger.exchange(&sends, &receives, SizeCheck::Exact).await
    }

    /// The same for ranges of a string. One that lies in several buffers goes through a copy.
    pub async fn exchange_ranges(
        self,
        data: &ByteString<'_>,
        sends: &[NodeRange],
        receives: &[NodeRange],
    ) -> Result<()> {
        let mut copies = Vec::new();
        for (index, (_, range)) in sends.iter().chain(receives).enumerate() {
            if data.in_one_buffer(range.clone()).is_none() {
                let copy = TempBuffer::new(range.len())?;
                if index < sends.len() {
                    data.copy_to(range.clone(), copy.get());
                }
                copies.push((index, range, copy));
            }
        }
        let mut copied = copies.iter().map(|(.., copy)| copy.get().clone());
        let transfers = Vec::from_iter(sends.iter().chain(receives).filter_map(move |(node, range)| {
            Some((self.subgroup.members[*node], data.in_one_buffer(range.clone()).or_else(|| copied.next())?))
        }));
        let (outgoing, incoming) = transfers.split_at(sends.len());
        self.messenger.exchange(outgoing, incoming, SizeCheck::Exact).await?;
        for (_, range, copy) in copies.iter().filter(|(index, ..)| *index >= sends.len()) {
            data.fill(Range::clone(range), copy.get());
        }
        Ok(())
    }
}
