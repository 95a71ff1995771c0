//! The user's rules for collectives. The launcher reads them once from a `file`, and hands them to every rank.
//! `coll::select` applies them.

#[cfg(feature = "cli")]
mod file;
#[cfg(test)]
pub mod tests;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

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
    /// Which of the hierarchy's levels a collective stops at.
    Shape {
        Full = "full",
        /// The sockets' groups merge with those above them.
        NoSockets = "no-sockets",
        /// All levels merge, as far as the radix allows.
        Flat = "flat",
    }
}

words! {
    /// How data moves within a subgroup.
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
    /// The most members of one subgroup.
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
    /// Adds a rule that overrides all before it.
    pub fn add(&mut self, collective: Collective, rule: Rule) {
        self.rules[collective as usize].push(rule);
    }

    /// Those of a collective, in the order in which they apply.
    #[inline(always)]
    pub fn rules(&self, collective: Collective) -> &[Rule] {
        &self.rules[collective as usize]
    }
}
