//! Selection: which hierarchy, algorithm, radix and fragment size a collective uses.
//!
//! The launcher reads the user's rules once and hands them to every rank. A choice depends only on
//! them, the job's locality and the call's arguments, so all members of a team make the same one.

mod builtin;
#[cfg(feature = "cli")]
mod file;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::topo::Locality;

/// The radixes that may be chosen are the powers of two among these.
pub const RADIXES: RangeInclusive<usize> = 2..=64;

/// The fragment sizes that may be chosen, in bytes, are the powers of two among these.
pub const FRAGMENTS: RangeInclusive<usize> = 64..=65_536;

/// Declares an enum together with the words that tuning files use for it.
macro_rules! words {
    ($(#[$about:meta])* $kind:ident { $($(#[$meaning:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $kind {
            $($(#[$meaning])* #[serde(rename = $word)] $variant,)*
        }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

words! {
    /// The collectives that can be tuned. Their other forms follow them.
    Collective {
        Barrier = "barrier",
        Bcast = "bcast",
        Reduce = "reduce",
        Allreduce = "allreduce",
        ReduceScatter = "reduce_scatter",
        Gather = "gather",
        Scatter = "scatter",
        Allgather = "allgather",
        Alltoall = "alltoall",
    }
}

impl Collective {
    /// Whether it has anything to slice.
    #[inline(always)]
    pub fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }
}

words! {
    /// Which of the hierarchy's levels a schedule stops at.
    Shape {
        Full = "full",
        /// The sockets' groups merge with those above them.
        NoSockets = "no-sockets",
        /// All levels merge, as far as the radix allows.
        Flat = "flat",
    }
}

words! {
    /// How data moves within a group.
    Algorithm {
        /// All read from all, in one round.
        Direct = "direct",
        /// Each member reduces one slice. For a collective that reduces nothing it is `Direct`.
        Sliced = "sliced",
        /// Ranks read each other's buffers with the kernel's copy. Where that cannot be, it is `Direct`.
        SingleCopy = "single-copy",
        /// By point-to-point messages, with no shared bank.
        Messages = "messages",
    }
}

/// How one call runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Choice {
    pub shape: Shape,
    pub algorithm: Algorithm,
    /// The most members of one group.
    pub radix: usize,
    /// The bytes that move through a level at a time.
    pub fragment: usize,
}

/// Overrides parts of the choice for some calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub bytes: RangeInclusive<usize>,
    pub ranks: RangeInclusive<usize>,
    pub shape: Option<Shape>,
    pub algorithm: Option<Algorithm>,
    pub radix: Option<usize>,
    pub fragment: Option<usize>,
}

/// The user's rules. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    /// For each collective, in the order in which they apply.
    rules: [Vec<Rule>; Collective::ALL.len()],
}

impl Tuning {
    /// The rules for a team of several jobs. They leave nothing to what one job knows alone.
    pub fn between_jobs() -> &'static Self {
        static RULES: std::sync::LazyLock<Tuning> = std::sync::LazyLock::new(builtin::between_jobs);
        &RULES
    }

    /// Adds a rule that overrides all before it.
    pub fn add(&mut self, collective: Collective, rule: Rule) {
        self.rules[collective as usize].push(rule);
    }

    /// Each size at which the choice for a collective changes, with the choice from there on.
    pub fn table(&self, locality: &Locality, collective: Collective, ranks: usize) -> Vec<(usize, Choice)> {
        let rules = self.rules[collective as usize].iter();
        let edges = rules.flat_map(|rule| [*rule.bytes.start(), rule.bytes.end().saturating_add(1)]);
        // The built-in choice changes only at a power of two, or just after one.
        let powers = (0..usize::BITS).flat_map(|bits| [1 << bits, (1 << bits) + 1]);
        let mut sizes: Vec<_> = edges
            .chain(powers)
            .chain([0])
            .filter(|&bytes| bytes == 0 || collective != Collective::Barrier)
            .collect();
        sizes.sort_unstable();
        let mut table: Vec<_> =
            sizes.into_iter().map(|bytes| (bytes, self.choose(locality, collective, bytes, ranks))).collect();
        table.dedup_by_key(|&mut (_, choice)| choice);
        table
    }

    /// The choice for a call on a team of `ranks`. All its members must pass the same `bytes`.
    #[inline(always)]
    pub fn choose(&self, locality: &Locality, collective: Collective, bytes: usize, ranks: usize) -> Choice {
        let mut choice = builtin::choose(locality, collective, bytes, ranks);
        // Not a `fold`, which is called rather than inlined, and then takes the choice through memory.
        for rule in &self.rules[collective as usize] {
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
}
