//! The values of `--bind-to`, `--map-by` and `--rank-cpus`, in rmpi's spelling and in other launchers'.

use std::fmt;
use std::str::FromStr;

use super::{Cores, CpuSet, Level};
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
    /// `FILL`: ranks are numbered in the order of their CPUs, once all have some.
    pub(super) fills: bool,
    /// `BYNODE`: consecutive ranks go to different nodes, whatever the level.
    by_node: bool,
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
        self.by_node || level == Some(Level::Node)
    }
}

/// A CPU list for each rank: `0;1;4-7` or `core:0;core:1`. Also Hydra's `user:0,1+2` and Open MPI's `pe-list=0,2`.
#[derive(Clone, Debug)]
pub struct RankCpus {
    pub(super) lists: Vec<CpuList>,
    /// Whether the first list follows the last again, as in those two forms.
    pub(super) repeats: bool,
}

#[derive(Clone, Debug)]
pub(super) enum CpuList {
    Cpus(CpuSet),
    Cores(Cores),
}

impl RankCpus {
    /// Fails unless a text is one rank's list.
    pub fn check(list: &str) -> Result<()> {
        list.parse::<CpuList>().map(drop)
    }

    /// Only the lists of these ranks.
    pub fn of_ranks(self, ranks: &[u32]) -> Self {
        Self {
            lists: ranks.iter().filter_map(|&rank| self.lists.get(rank as usize).cloned()).collect(),
            ..self
        }
    }
}

impl FromStr for CpuList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim()
            .strip_prefix("core:")
            .map_or_else(|| text.parse().map(Self::Cpus), |it| it.parse().map(Self::Cores))
    }
}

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
        let (mut cpus_per_rank, mut hardware_threads, mut fills, mut by_node) = (None, false, false, false);
        for word in qualifiers {
            match (word, word.strip_prefix("pe=")) {
                (_, Some(count)) => cpus_per_rank = Some(positive(count)?),
                ("hwtcpus" | "corecpus", _) => hardware_threads = word == "hwtcpus",
                ("fill", _) => fills = true,
                ("bynode", _) => by_node = true,
                _ => return Err(error!(Arg, "{word:?} cannot follow the level; PE=4 or HWTCPUS can")),
            }
        }
        Ok(Self {
            none: words[0] == "none",
            text,
            domains,
            ranks_each,
            cpus_per_rank,
            hardware_threads,
            fills,
            by_node,
        })
    }
}

impl FromStr for RankCpus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Some(cores) = text.strip_prefix("pe-list=") {
            let lists = cores.parse::<Cores>()?.singly().into_iter().map(CpuList::Cores).collect();
            return Ok(Self { lists, repeats: true });
        }
        if let Some(lists) = text.strip_prefix("user:") {
            return Ok(Self { repeats: true, ..lists.replace(',', ";").replace('+', ",").parse()? });
        }
        let text = text.strip_suffix(';').unwrap_or(text);
        ensure!(!text.is_empty(), Arg, "there is no CPU list; write one for each rank, as in \"0;1;4-7\"");
        let list =
            |(rank, list): (usize, &str)| list.parse().map_err(|cause| error!(Arg, "rank {rank}: {cause}"));
        Ok(Self { lists: text.split(';').enumerate().map(list).collect::<Result<_>>()?, repeats: false })
    }
}

impl fmt::Display for MapBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
