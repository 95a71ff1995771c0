//! The choice within a node: the built-in one, and the user's rules over it.

use std::sync::LazyLock;

use crate::job::tuning::{Algorithm, Choice, Collective, FRAGMENTS, RADIXES, Rule, Shape, Tuning};
use crate::topo::Locality;

/// From this size, reading every member's whole contribution costs more than a second round.
const SLICED_FROM: usize = 4 << 10;
/// Where ranks share CPUs, that round costs each as much as reading so many bytes.
const ROUND_AS_BYTES: usize = 64 << 10;
/// There, an all-to-all with so many bytes from each rank takes so many rounds that the kernel copy is faster.
const SINGLE_COPY_FROM: usize = 2 << 20;
const FRAGMENT: usize = 32 << 10;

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::job::tuning::tests::EXAMPLE;
    use crate::topo::testing::{placed, seeded};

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
        #![proptest_config(seeded(128))]

        #[test]
        fn builtin_choices_are_within_the_limits(collective in select(Collective::ALL), bits in 0..40, ranks in 1..5000usize) {
            let Choice { radix, fragment, .. } = choice(&Tuning::default(), collective, 1usize << bits, ranks);
            prop_assert!(radix.is_power_of_two() && RADIXES.contains(&radix));
            prop_assert!(fragment.is_power_of_two() && FRAGMENTS.contains(&fragment));
        }
    }
}
