//! The kinds of object in a machine, and the names that they go by.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::{Error, Result, error};

/// A kind of object, in the usual order from the deepest.
///
/// A machine may nest them otherwise (an L3 cache over two NUMA nodes); `rmpirun topo` shows its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// A hardware thread.
    Pu,
    /// A core.
    Core,
    /// The CPUs that share a second-level cache.
    L2,
    /// The CPUs that share a third-level cache.
    L3,
    /// The CPUs that share their nearest memory.
    Numa,
    /// A socket.
    Package,
    /// The whole machine.
    Node,
    /// All nodes of the job. It is no part of a machine, so no option takes it.
    Network,
}

impl Level {
    /// Every level of a machine.
    pub(crate) const ALL: [Self; 7] =
        [Self::Pu, Self::Core, Self::L2, Self::L3, Self::Numa, Self::Package, Self::Node];

    /// Its name, then what hwloc and other launchers call it.
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Pu => &["pu", "hwthread", "thread"],
            Self::Core => &["core"],
            Self::L2 => &["l2", "l2cache", "l2u", "l2ucache"],
            Self::L3 => &["l3", "l3cache", "l3u", "l3ucache"],
            Self::Numa => &["numa", "numanode"],
            Self::Package => &["package", "pack", "socket"],
            Self::Node => &["node", "machine", "board"],
            Self::Network => &["network"],
        }
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }
}

/// Takes any spelling of a level of a machine, in any case.
impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let named = |level: &Self| level.spellings().iter().any(|known| known.eq_ignore_ascii_case(name));
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            error!(Arg, "{name:?} is not a level; the levels are {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
