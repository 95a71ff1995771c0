//! The values of `--bind-to`, `--map-by` and `--rank-cpus`, in rmpi's spelling and in other launchers'.

use std::fmt;
use std::str::FromStr;

use super::{CpuSet, Level};
use crate::base::{Error, Result, ensure, error};

/// Open MPI's qualifiers for what rmpi does anyway.
const ALWAYS_SO: [&str; 5] = ["overload-allowed", "overload", "if-supported", "oversubscribe", "span"];

/// Runs of `width` neighboring objects of a level: `core:4`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Domains {
    pub level: Level,
    pub width: usize,
}

impl Domains {
    pub fn single(level: Level) -> Self {
        Self { level, width: 1 }
    }
}

/// What each rank is bound to. `none` is the node.
#[derive(Clone, Debug)]
pub struct BindTo(pub(super) Domains);

/// The objects over which consecutive ranks are mapped.
#[derive(Clone, Debug)]
pub struct MapBy {
    text: String,
    /// `none` and `slot` are the node.
    pub(super) domains: Domains,
    /// Whether it is `none`, which also turns the default binding off.
    pub(super) none: bool,
    /// `ppr:N`: so many consecutive ranks go to each.
    pub(super) ranks_each: Option<usize>,
    /// `PE=N`.
    pub(super) cpus_per_rank: Option<usize>,
    /// `HWTCPUS`: a rank takes hardware threads, not cores.
    pub(super) hardware_threads: bool,
}

impl MapBy {
    /// The count in `ppr:N:node`.
    pub fn ranks_for_each_node(&self) -> Option<usize> {
        self.ranks_each.filter(|_| self.domains.level == Level::Node)
    }

    /// Whether it gives a count for each of a node's parts, as `ppr:2:socket` does.
    pub fn counts_for_each_part(&self) -> bool {
        self.ranks_each.is_some() && self.domains.level != Level::Node
    }

    /// Whether consecutive ranks go to different nodes.
    pub fn is_by_node(&self) -> bool {
        let level = self.text.split([':', ',']).next().and_then(|word| word.parse().ok());
        level == Some(Level::Node)
    }
}

/// A CPU list for each rank: `0;1;4-7`.
#[derive(Clone, Debug)]
pub struct RankCpus(pub(super) Vec<CpuSet>);

pub(super) fn positive(text: &str) -> Result<usize> {
    let count = text.parse::<u32>().ok().filter(|&count| count > 0);
    count.map(|count| count as usize).ok_or_else(|| error!(Arg, "{text:?} is not a count of 1 or more"))
}

/// Reads `level[:width]` from the front of `words`, and returns the qualifiers that mean something.
fn domains<'a>(words: &[&'a str]) -> Result<(Domains, Vec<&'a str>)> {
    let level = match words[0] {
        "none" | "slot" => Level::Node,
        // No core shares its first-level cache.
        "l1" | "l1cache" => Level::Core,
        name => name.parse().map_err(|cause| error!(Arg, "{cause}, or none"))?,
    };
    let (width, rest) = match &words[1..] {
        [width, rest @ ..] if !width.starts_with(char::is_alphabetic) => (positive(width)?, rest),
        rest => (1, rest),
    };
    Ok((Domains { level, width }, rest.iter().copied().filter(|word| !ALWAYS_SO.contains(word)).collect()))
}

impl FromStr for BindTo {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (domains, qualifiers) = domains(&text.split([':', ',']).collect::<Vec<_>>())?;
        if let Some(word) = qualifiers.first() {
            return Err(error!(Arg, "{word:?} cannot follow the level; only a count can, as in core:4"));
        }
        Ok(Self(domains))
    }
}

impl FromStr for MapBy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let mut words: Vec<_> = text.split([':', ',']).collect();
        // Open MPI takes qualifiers without a level, as in `:OVERSUBSCRIBE`.
        if let [level @ "", _, ..] = &mut words[..] {
            *level = "slot";
        }
        let (ranks_each, words) = match &words[..] {
            ["ppr", count, rest @ ..] if !rest.is_empty() => (Some(positive(count)?), rest),
            ["ppr", ..] => return Err(error!(Arg, "ppr needs a count and a level, as in ppr:2:numa")),
            words => (None, words),
        };
        let (domains, qualifiers) = domains(words)?;
        let (mut cpus_per_rank, mut hardware_threads) = (None, false);
        for word in qualifiers {
            match (word, word.strip_prefix("pe=")) {
                (_, Some(count)) => cpus_per_rank = Some(positive(count)?),
                ("hwtcpus" | "corecpus", _) => hardware_threads = word == "hwtcpus",
                _ => return Err(error!(Arg, "{word:?} cannot follow the level; PE=4 or HWTCPUS can")),
            }
        }
        Ok(Self { none: words[0] == "none", text, domains, ranks_each, cpus_per_rank, hardware_threads })
    }
}

impl FromStr for RankCpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let text = text.strip_suffix(';').unwrap_or(text);
        ensure!(!text.is_empty(), Arg, "there is no CPU list; write one for each rank, as in \"0;1;4-7\"");
        let list =
            |(rank, list): (usize, &str)| list.parse().map_err(|cause| error!(Arg, "rank {rank}: {cause}"));
        text.split(';').enumerate().map(list).collect::<Result<_>>().map(Self)
    }
}

impl fmt::Display for MapBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
