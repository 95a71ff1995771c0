//! An ordered set of processes.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::blocks::{Blocks, ByteString};
use super::hierarchy::Hierarchy;
use crate::base::{Peer, Rank};
use crate::topo::Locality;

/// Up to this size a search of the list is faster than building an index.
const SEARCHED: usize = 64;

/// An ordered set of processes. Clones share one list.
#[derive(Clone, Debug)]
pub struct Group(Arc<GroupData>);

#[derive(Debug)]
struct GroupData {
    peers: Vec<Peer>,
    ranks: OnceLock<HashMap<Peer, Rank>>,
    /// For each [`LeafOrder`]. All teams on this group share them.
    trees: [OnceLock<Box<GroupTree>>; 2],
}

/// Which of a group's two trees an operation follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LeafOrder {
    /// Ranks that are near each other are neighbors.
    Locality,
    /// The leaves are in rank order, for reductions that do not commute.
    Rank,
}

/// A hierarchy, with what every call needs to know about it.
#[derive(Debug)]
pub(super) struct GroupTree {
    pub hierarchy: Hierarchy,
    pub fingerprint: u64,
    /// Whether the leaf order is the rank order.
    by_rank: bool,
    /// How many nodes it has leaders on.
    pub nodes: usize,
}

impl GroupTree {
    #[inline(always)]
    pub fn in_leaf_order<'a>(&'a self, blocks: &'a Blocks<'a>) -> ByteString<'a> {
        ByteString::of_blocks(blocks, self.hierarchy.leaf_order(), self.by_rank)
    }
}

impl Group {
    /// The first `size` peers, in order.
    pub fn range(size: usize) -> Self {
        (0..size as u32).map(Peer).collect()
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.peers.len()
    }

    /// Whether it has no clones.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// The member with this rank.
    #[inline]
    pub fn peer(&self, rank: Rank) -> Peer {
        self.0.peers[rank.index()]
    }

    /// The members, by rank.
    #[inline]
    pub fn peers(&self) -> &[Peer] {
        &self.0.peers
    }

    /// The rank of a process, if it is a member.
    pub fn rank_of(&self, peer: Peer) -> Option<Rank> {
        let peers = self.peers();
        if peers.get(peer.index()) == Some(&peer) {
            return Some(Rank(peer.0));
        }
        if peers.len() <= SEARCHED {
            return peers.iter().position(|&member| member == peer).map(Rank::at);
        }
        let ranks = self.0.ranks.get_or_init(|| peers.iter().copied().zip((0..).map(Rank)).collect());
        ranks.get(&peer).copied()
    }

    /// The next member in a ring that leaves each node only once.
    pub fn after(&self, rank: Rank, locality: &Locality) -> Rank {
        if locality.nodes() == 1 {
            return Rank::at((rank.index() + 1) % self.size());
        }
        let hierarchy = &self.tree(LeafOrder::Locality, locality).hierarchy;
        hierarchy.leaf_order()[(hierarchy.position(rank) + 1) % self.size()]
    }

    #[inline(always)]
    pub(super) fn tree(&self, order: LeafOrder, locality: &Locality) -> &GroupTree {
        self.0.trees[order as usize].get_or_init(|| {
            // No job knows where another's ranks are bound.
            let is_known = self.peers().iter().all(|peer| peer.index() < locality.peers().len());
            let by_locality = order == LeafOrder::Locality && is_known;
            let new = if by_locality { Hierarchy::new } else { Hierarchy::in_order };
            let hierarchy = new(locality, self.peers());
            let (fingerprint, by_rank) = (hierarchy.fingerprint(), hierarchy.leaf_order().is_sorted());
            let nodes = hierarchy.node_leaders().map_or(1, |leaders| leaders.members.len());
            Box::new(GroupTree { hierarchy, fingerprint, by_rank, nodes })
        })
    }
}

impl From<Vec<Peer>> for Group {
    fn from(peers: Vec<Peer>) -> Self {
        Self(Arc::new(GroupData { peers, ranks: OnceLock::new(), trees: Default::default() }))
    }
}

impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        Vec::from_iter(peers).into()
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.peers() == other.peers()
    }
}

impl Eq for Group {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_in_small_and_large_groups() {
        for size in [0, 1, 5, SEARCHED as u32 + 9] {
            let group: Group = (0..size).rev().map(|n| Peer(2 * n)).collect();
            for n in 0..size {
                assert_eq!(group.rank_of(Peer(2 * n)), Some(Rank(size - 1 - n)));
                assert_eq!(group.rank_of(Peer(2 * n + 1)), None);
            }
            assert_eq!(group.rank_of(Peer(2 * size)), None);
        }
    }
}
