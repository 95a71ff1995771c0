//! How a team's ranks group by locality, and the one reduction tree that follows from it.
//!
//! Ranks group at the deepest level of the machine. Each group's lowest rank leads it, and leaders
//! group at the next level. Within a group, members combine pairwise. That makes one binary tree,
//! kept as its leaves in order and the height of the join between each two neighbors.
//!
//! Every shape and radix only *cuts* this tree into [`Subgroup`]s, so each member of one stands for a whole subtree,
//! and tuning cannot change a reduction's bits. No cut reaches beyond a node: the nodes' leaders form one subgroup
//! above all others. All here is a pure function of the job's locality and the team's members, and takes time near
//! linear in the team's size.

#[cfg(test)]
pub(super) mod tests;

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::bytes::powers_of_two;
use crate::base::{Peer, Rank};
use crate::job::tuning::Shape;
use crate::topo::{Level, Locality};

/// Joins within the groups of tier `t` have heights from `t * TIER` up.
const TIER: u32 = u32::BITS;

/// The groups of one team, the same on all its ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    /// The levels that merge any groups, deepest first.
    tiers: Vec<Level>,
    /// The tier whose groups are the sockets.
    sockets: Option<u32>,
    leaves: Vec<Rank>,
    /// For each rank, its index in `leaves`.
    positions: Vec<u32>,
    /// For each leaf, the height of its join with the leaf before it. The first has `u32::MAX`.
    heights: Vec<u32>,
}

/// The ranks that exchange data on one level.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subgroup {
    /// In leaf order, so the leader comes first. There are at least two.
    pub members: Vec<Rank>,
    /// Member `i` stands for the leaf positions `bounds[i]..bounds[i + 1]`.
    pub bounds: Vec<usize>,
    /// The height of the join between members `i` and `i + 1`. Lower joins are combined first.
    pub joins: Vec<u32>,
}

impl Subgroup {
    /// The index of the member that is next on the way to the leaf at `position`: the one that
    /// stands for it, or else the leader. A broadcast comes from there, and a reduction goes there.
    pub fn toward(&self, position: usize) -> usize {
        match self.bounds.partition_point(|&bound| bound <= position) {
            after if after == self.bounds.len() => 0,
            after => after.saturating_sub(1),
        }
    }
}

impl Hierarchy {
    /// The hierarchy of the team whose ranks are `peers`.
    pub fn new(locality: &Locality, peers: &[Peer]) -> Self {
        if locality.uniform() {
            return Self::by_rank(peers.len());
        }
        let size = peers.len();
        // Each leader heads a linked list of the ranks below it, which is the leaf order so far.
        let mut links: Vec<_> =
            (0..size).map(|rank| LeafLink { next: 0, last: rank, height: u32::MAX }).collect();
        let mut leaders: Vec<usize> = (0..size).collect();
        let (mut tiers, mut sockets) = (Vec::new(), None);
        // For each object of a level, its leader and how many have joined that.
        let mut groups = FxHashMap::<_, (usize, u32)>::default();
        for level in locality.levels() {
            groups.clear();
            let (floor, before) = (tiers.len() as u32 * TIER, leaders.len());
            leaders.retain(|&rank| {
                let Some(object) = locality.object(peers[rank], level) else { return true };
                let (leader, joined) = match groups.entry(object) {
                    Entry::Occupied(group) => group.into_mut(),
                    Entry::Vacant(group) => {
                        group.insert((rank, 0));
                        return true;
                    }
                };
                *joined += 1;
                links[rank].height = floor + joined.trailing_zeros();
                let last = links[*leader].last;
                links[last].next = rank;
                links[*leader].last = links[rank].last;
                false
            });
            if leaders.len() < before {
                tiers.push(level);
            }
            if leaders.len() <= 1 {
                break;
            }
            if level == Level::Package {
                sockets = (tiers.len() as u32).checked_sub(1);
            }
        }
        if tiers.is_empty() {
            return Self::by_rank(size);
        }

        let order = || std::iter::successors(Some(0), |&rank| Some(links[rank].next)).take(size);
        let mut positions = vec![0; size];
        for (position, rank) in order().enumerate() {
            positions[rank] = position as u32;
        }
        let heights = order().map(|rank| links[rank].height).collect();
        Self { tiers, sockets, leaves: order().map(Rank::at).collect(), positions, heights }
    }

    /// The tree for operations that do not commute. Each run of consecutive ranks on one node is a group,
    /// and counts as a node of its own.
    pub fn in_order(locality: &Locality, peers: &[Peer]) -> Self {
        let mut hierarchy = Self::by_rank(peers.len());
        let runs = || peers.chunk_by(|&a, &b| locality.node(a) == locality.node(b));
        if locality.nodes() > 1 && runs().nth(1).is_some() {
            let heights = runs().zip(0u32..).flat_map(|(run, index)| {
                let first = if index == 0 { u32::MAX } else { TIER + index.trailing_zeros() };
                std::iter::once(first).chain((1..run.len()).map(usize::trailing_zeros))
            });
            hierarchy.heights = heights.collect();
            hierarchy.tiers.push(Level::Network);
        }
        hierarchy
    }

    /// One group in rank order, whatever the machine.
    pub fn by_rank(size: usize) -> Self {
        let height = |rank: u32| if rank == 0 { u32::MAX } else { rank.trailing_zeros() };
        Self {
            tiers: vec![Level::Node],
            sockets: None,
            leaves: (0..size).map(Rank::at).collect(),
            positions: (0..size as u32).collect(),
            heights: (0..size as u32).map(height).collect(),
        }
    }

    /// The ranks in an order in which those below any member of any subgroup are neighbors.
    pub fn leaf_order(&self) -> &[Rank] {
        &self.leaves
    }

    /// The height of the join between each leaf and the next.
    pub fn joins(&self) -> &[u32] {
        &self.heights[1..]
    }

    /// A rank's index in the leaf order.
    pub fn position(&self, rank: Rank) -> usize {
        self.positions[rank.index()] as usize
    }

    /// A digest of the groups, their members and their leaders, for ranks to check that they agree.
    pub fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one((&self.positions, &self.heights, self.sockets))
    }

    /// The levels, lowest first, each with its groups, each with its leader first.
    pub fn levels(&self) -> impl Iterator<Item = (Level, Vec<Vec<Rank>>)> + '_ {
        self.tiers.iter().zip((0..).map(|tier| tier * TIER)).map(|(&level, floor)| {
            let remaining: Vec<_> =
                (0..self.leaves.len()).filter(|&leaf| self.heights[leaf] >= floor).collect();
            let groups = remaining.chunk_by(|_, &leaf| self.heights[leaf] < floor + TIER);
            (level, groups.map(|group| self.ranks_at(group)).collect())
        })
    }

    /// The least height of a join between nodes, if there is any.
    fn network_floor(&self) -> Option<u32> {
        (self.tiers.last() == Some(&Level::Network)).then(|| (self.tiers.len() as u32 - 1) * TIER)
    }

    /// The leaders of the nodes, if there are several. They are joined pairwise.
    pub fn node_leaders(&self) -> Option<Subgroup> {
        let (floor, size) = (self.network_floor()?, self.leaves.len());
        let leaders: Vec<_> = (0..size).filter(|&leaf| self.heights[leaf] >= floor).collect();
        Some(self.subgroup(&leaders, size))
    }

    /// The leaves on the node of the one at `position`.
    fn node_around(&self, position: usize) -> Range<usize> {
        let size = self.leaves.len();
        let Some(floor) = self.network_floor() else { return 0..size };
        let leads = |&leaf: &usize| self.heights[leaf] >= floor;
        (0..=position).rfind(leads).unwrap_or(0)..(position + 1..size).find(leads).unwrap_or(size)
    }

    /// The subgroups that `me` is in on its node, lowest first, none wider than `radix`. It leads all but the last.
    ///
    /// A wider group becomes a k-nomial tree of subgroups. The last one's bounds span the team's part of the node.
    pub fn path(&self, me: Rank, shape: Shape, radix: usize) -> Vec<Subgroup> {
        let me = self.position(me);
        let node = self.node_around(me);
        let mut remaining: Vec<usize> = node.clone().collect();
        let mut path = Vec::new();
        while remaining.len() > 1
            && let Ok(index) = remaining.binary_search(&me)
        {
            let cut = self.next_cut(&remaining[1..], shape, radix.max(2));
            let leads = |&leaf: &usize| self.heights[leaf] >= cut;
            let start = remaining[..=index].iter().rposition(leads).unwrap_or(0);
            let end = remaining[index + 1..]
                .iter()
                .position(leads)
                .map_or(remaining.len(), |more| index + 1 + more);
            if let group @ [_, _, ..] = &remaining[start..end] {
                path.push(self.subgroup(group, remaining.get(end).copied().unwrap_or(node.end)));
            }
            remaining.retain(leads);
        }
        path
    }

    /// The greatest height such that the joins of `leaves` below it stay within one level of `shape`,
    /// and make no group wider than `radix`. At least the lowest join is below it.
    fn next_cut(&self, leaves: &[usize], shape: Shape, radix: usize) -> u32 {
        let height = |index: usize| self.heights[leaves[index]];
        let tier = (0..leaves.len()).map(height).min().unwrap_or(0) / TIER;
        let mut cut = match shape {
            Shape::Flat => u32::MAX,
            Shape::NoSockets if self.sockets == Some(tier) => (tier + 2) * TIER,
            Shape::NoSockets | Shape::Full => (tier + 1) * TIER,
        };
        // The joins `start..=index` are all below the cut. Lowering it never widens an earlier group.
        let mut start = 0;
        for index in 0..leaves.len() {
            if height(index) >= cut {
                start = index + 1;
            } else if index + 1 - start == radix {
                let highest = (start..=index).max_by_key(|&index| height(index)).unwrap_or(index);
                (cut, start) = (height(highest), highest + 1);
            }
        }
        cut
    }

    /// The subgroup of the leaves at some positions. The last stands for those up to `end`.
    fn subgroup(&self, group: &[usize], end: usize) -> Subgroup {
        Subgroup {
            members: self.ranks_at(group),
            bounds: group.iter().copied().chain([end]).collect(),
            joins: group[1..].iter().map(|&leaf| self.heights[leaf]).collect(),
        }
    }

    fn ranks_at(&self, positions: &[usize]) -> Vec<Rank> {
        positions.iter().map(|&position| self.leaves[position]).collect()
    }
}

/// The tree of `count` leaves that are joined pairwise, as the nodes' leaders are, seen from leaf `me`: the two halves of
/// each join above it, lowest first, and its own half first.
pub(super) fn halves(me: usize, count: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    powers_of_two(count).filter_map(move |width| {
        let half = |start: usize| start..count.min(start + width);
        let start = me & !(width - 1);
        (start ^ width < count).then(|| (half(start), half(start ^ width)))
    })
}

/// A rank's place in the lists from which the leaf order is made.
struct LeafLink {
    next: usize,
    /// The end of the list that it heads.
    last: usize,
    height: u32,
}
