//! Selection: which hierarchy, algorithm, radix and fragment size a call uses.
//!
//! A choice depends only on the job's locality, the user's rules (`job::tuning`) and the call's arguments, so all members
//! of a team make the same one. None changes the reduction tree. Rules apply only within a node.

use std::sync::LazyLock;

use super::blocks::Blocks;
use super::group::LeafOrder;
use super::hierarchy::Subgroup;
use crate::base::Rank;
use crate::base::copy::LINE;
use crate::datatype::Reducer;
use crate::job::tuning::{Algorithm, Choice, Collective, FRAGMENTS, RADIXES, Rule, Shape, Tuning};
use crate::topo::Locality;

/// From this size, reading every member's whole contribution costs more than a second round.
const SLICED_FROM: usize = 4 << 10;
/// Where ranks share CPUs, that round costs each as much as reading so many bytes.
const ROUND_AS_BYTES: usize = 64 << 10;
/// There, an all-to-all with so many bytes from each rank takes so many rounds that the kernel copy is faster.
const SINGLE_COPY_FROM: usize = 2 << 20;
const FRAGMENT: usize = 32 << 10;

/// The arguments of a call that select its algorithm. They are the same on all ranks of a correct program.
#[derive(Clone, Copy)]
pub struct CallParams {
    pub collective: Collective,
    pub root: Rank,
    pub bytes: usize,
    pub order: LeafOrder,
    /// The most bytes that must travel in one post.
    pub indivisible: usize,
    /// A digest of the blocks' sizes, where `bytes` does not tell them.
    pub counts: u32,
}

impl CallParams {
    /// Those of a collective that only moves data.
    #[inline(always)]
    pub fn new(collective: Collective, bytes: usize) -> Self {
        Self { collective, root: Rank(0), bytes, order: LeafOrder::Locality, indivisible: 0, counts: 0 }
    }

    /// The same for a block from each of so many ranks, which count by their mean.
    #[inline(always)]
    pub fn of_blocks(collective: Collective, blocks: &Blocks<'_>, ranks: usize) -> Self {
        let mean = blocks.each().unwrap_or_else(|| blocks.total().div_ceil(ranks));
        Self { counts: blocks.counts(), ..Self::new(collective, mean) }
    }

    #[inline(always)]
    pub fn reducing(collective: Collective, bytes: usize, reducer: &Reducer) -> Self {
        let order = if reducer.commutative() { LeafOrder::Locality } else { LeafOrder::Rank };
        Self { order, indivisible: reducer.unit(), ..Self::new(collective, bytes) }
    }

    #[inline(always)]
    pub fn rooted(self, root: Rank) -> Self {
        Self { root, ..self }
    }
}

impl Tuning {
    /// The choice for a call on a team of `ranks`. All its members must pass the same `bytes`.
    #[inline(always)]
    pub fn choose(&self, locality: &Locality, collective: Collective, bytes: usize, ranks: usize) -> Choice {
        let mut choice = builtin(locality, collective, bytes, ranks);
        // Not a `fold`, which is called rather than inlined, and then takes the choice through memory.
        for rule in self.rules(collective) {
            if rule.bytes.contains(&bytes) && rule.ranks.contains(&ranks) {
                choice = Choice {
                    shape: rule.shape.unwrap_or(choice.shape),
                    algorithm: rule.algorithm.unwrap_or(choice.algorithm),
                    radix: rule.radix.unwrap_or(choice.radix),
                    fragment: rule.fragment.unwrap_or(choice.fragment),
                };
            }
        }
        choice
    }

    /// Each size at which the choice for a collective changes, with the choice from there on.
    pub fn table(&self, locality: &Locality, collective: Collective, ranks: usize) -> Vec<(usize, Choice)> {
        let rules = self.rules(collective).iter();
        let edges = rules.flat_map(|rule| [*rule.bytes.start(), rule.bytes.end().saturating_add(1)]);
        // The built-in choice changes only at a power of two, or just after one.
        let powers = (0..usize::BITS).flat_map(|bits| [1 << bits, (1 << bits) + 1]);
        let mut sizes = Vec::from_iter(edges.chain(powers).chain([0]));
        sizes.retain(|&bytes| bytes == 0 || collective != Collective::Barrier);
        sizes.sort_unstable();
        let mut table: Vec<_> =
            sizes.into_iter().map(|bytes| (bytes, self.choose(locality, collective, bytes, ranks))).collect();
        table.dedup_by_key(|&mut (_, choice)| choice);
        table
    }
}

#[inline(always)]
fn builtin(locality: &Locality, collective: Collective, bytes: usize, ranks: usize) -> Choice {
    if locality.is_oversubscribed() {
        return oversubscribed(collective, bytes, ranks);
    }
    // Nothing of an all-to-all is shared between readers, so leaders would only copy it again.
    let (shape, radix) =
        if collective == Collective::Alltoall { (Shape::Flat, 64) } else { (Shape::Full, 8) };
    let is_sliced = collective.reduces() && bytes >= SLICED_FROM && ranks > 2;
    let algorithm = if is_sliced { Algorithm::Sliced } else { Algorithm::Direct };
    Choice { shape, algorithm, radix, fragment: FRAGMENT }
}

/// Ranks that share a CPU pay a context switch for each level and each round, and distance matters little.
#[inline(never)]
fn oversubscribed(collective: Collective, bytes: usize, ranks: usize) -> Choice {
    let (radix, fragment) = (*RADIXES.end(), *FRAGMENTS.end());
    let reaches = |total: usize, parts: usize| parts > 0 && bytes >= (total / parts).next_power_of_two();
    let algorithm = match collective {
        Collective::Alltoall if ranks <= radix && reaches(SINGLE_COPY_FROM, ranks) => Algorithm::SingleCopy,
        _ if collective.reduces() && reaches(ROUND_AS_BYTES, ranks.min(radix).saturating_sub(2)) => {
            Algorithm::Sliced
        }
        _ => Algorithm::Direct,
    };
    Choice { shape: Shape::Flat, algorithm, radix, fragment }
}

/// The rules for a team of several jobs, which leave nothing to what one job knows alone. They make one subgroup,
/// since spawned ranks are not bound.
pub static BETWEEN_JOBS: LazyLock<Tuning> = LazyLock::new(|| {
    let mut tuning = Tuning::default();
    for &collective in Collective::ALL {
        for (bytes, ranks, algorithm) in [(0, 0, Algorithm::Direct), (SLICED_FROM, 3, Algorithm::Sliced)] {
            let (bytes, ranks) = (bytes..=usize::MAX, ranks..=usize::MAX);
            let (shape, algorithm, radix, fragment) =
                (Some(Shape::Flat), Some(algorithm), Some(64), Some(FRAGMENT));
            tuning.add(collective, Rule { bytes, ranks, shape, algorithm, radix, fragment });
        }
    }
    tuning
});

/// The bytes of the slice that each of `nodes` leaders takes care of, if `len` bytes are worth slicing. Then reductions
/// use Rabenseifner's algorithm, and bcast a scatter and an allgather.
pub fn leaders_slice(collective: Collective, nodes: usize, len: usize, unit: usize) -> Option<usize> {
    const LEAST_LEN: usize = 512 << 10;
    const LEAST_SLICE: usize = 8 << 10;
    // Among fewer, slices gain nothing over a tree.
    let least_nodes = match collective {
        Collective::Bcast => 5,
        Collective::Reduce => 3,
        _ => 2,
    };
    let slice = len.div_ceil(nodes).next_multiple_of(LINE).next_multiple_of(unit);
    (len >= LEAST_LEN && slice >= LEAST_SLICE && nodes >= least_nodes).then_some(slice)
}

/// The algorithms for even blocks in a team of several subgroups.
pub enum AlltoallAlgorithm {
    NodeAggregation,
    Bruck,
    PairwiseExchange,
}

/// The algorithm for blocks of `each` bytes among `size` ranks, whose nodes have these `leaders` if there are several.
pub fn alltoall_algorithm(leaders: Option<&Subgroup>, size: usize, each: usize) -> AlltoallAlgorithm {
    const BRUCK_UP_TO: usize = 256;
    /// Among so few ranks on several nodes, a second hop costs more than all their messages.
    const FEW: usize = 4;
    const AGGREGATED_UP_TO: usize = 1 << 10;
    /// The most bytes of blocks that a leader holds for its node.
    const LEADERS_ROOM: usize = 16 << 20;
    let suits_leaders = leaders.is_some_and(|leaders| {
        let widest = leaders.bounds.windows(2).map(|node| node[1] - node[0]).max().unwrap_or(0);
        let sends_fewer = each > BRUCK_UP_TO || leaders.members.len() <= widest * size.ilog2() as usize;
        widest > 1 && sends_fewer && each <= AGGREGATED_UP_TO && widest * size * each <= LEADERS_ROOM
    });
    if suits_leaders {
        AlltoallAlgorithm::NodeAggregation
    } else if each <= BRUCK_UP_TO && (leaders.is_none() || size > FEW) {
        AlltoallAlgorithm::Bruck
    } else {
        AlltoallAlgorithm::PairwiseExchange
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::job::tuning::tests::EXAMPLE;
    use crate::topo::testing::placed;

    fn choice(tuning: &Tuning, collective: Collective, bytes: usize, ranks: usize) -> Choice {
        tuning.choose(&placed("pack:2 core:8", "--bind-to core", 16), collective, bytes, ranks)
    }

    #[test]
    fn a_later_rule_overrides_only_what_it_sets_and_where_it_matches() {
        use Collective::{Allreduce, Bcast};
        let tuning = Tuning::parse(EXAMPLE).unwrap();
        let builtin = |collective, bytes, ranks| choice(&Tuning::default(), collective, bytes, ranks);
        assert_eq!(
            choice(&tuning, Allreduce, 65_536, 16),
            Choice { shape: Shape::NoSockets, radix: 2, fragment: 8192, ..builtin(Allreduce, 65_536, 16) }
        );
        for (collective, bytes, ranks) in
            [(Allreduce, 65_535, 16), (Allreduce, 65_536, 17), (Bcast, 65_536, 16)]
        {
            let expected = Choice { radix: 4, ..builtin(collective, bytes, ranks) };
            assert_eq!(choice(&tuning, collective, bytes, ranks), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(128))]

        #[test]
        fn builtin_choices_are_within_the_limits(collective in select(Collective::ALL), bits in 0..40, ranks in 1..5000usize) {
            let Choice { radix, fragment, .. } = choice(&Tuning::default(), collective, 1usize << bits, ranks);
            prop_assert!(radix.is_power_of_two() && RADIXES.contains(&radix));
            prop_assert!(fragment.is_power_of_two() && FRAGMENTS.contains(&fragment));
        }
    }
}
