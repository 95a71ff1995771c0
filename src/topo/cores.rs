//! Cores by their places in the machine, as Open MPI counts them, rather than by the kernel's numbers of their CPUs.

use std::str::FromStr;

use super::{CpuSet, Level, Machine};
use crate::base::{Error, Result, error};

/// `0-3,8`; or `1:0-2` for some of the second package, and `1:*` for all of it. An item has the package of the one
/// before it, unless it names another.
#[derive(Clone, Debug)]
pub struct Cores(Vec<(Option<usize>, Option<CpuSet>)>);

impl FromStr for Cores {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut package = None;
        let item = |item: &str| {
            let bad = || {
                error!(Arg, "{text:?} is not a list of cores such as 0-3,8, or 1:0-3 for those of package 1")
            };
            let mut numbers = item;
            if let Some((first, rest)) = item.split_once(':') {
                (package, numbers) = (Some(first.trim().parse().map_err(|_| bad())?), rest);
            }
            Ok((package, (numbers.trim() != "*").then(|| numbers.parse().map_err(|_| bad())).transpose()?))
        };
        text.split(',').map(item).collect::<Result<_>>().map(Self)
    }
}

impl Cores {
    /// Each of them alone, in order.
    pub(super) fn singly(&self) -> Vec<Self> {
        let split = |(package, places): &(Option<usize>, Option<CpuSet>)| match places {
            Some(places) => {
                places.iter().map(|at| Self(vec![(*package, Some([at].into_iter().collect()))])).collect()
            }
            None => vec![Self(vec![(*package, None)])],
        };
        self.0.iter().flat_map(split).collect()
    }

    /// Their CPUs, where the numbers count objects of the level `unit`.
    pub fn cpus(&self, machine: &Machine, unit: Level) -> Result<CpuSet> {
        let packages =
            machine.cpus_of(if machine.count(Level::Package) > 0 { Level::Package } else { Level::Node });
        let mut cpus = CpuSet::default();
        for (package, places) in &self.0 {
            let mut units = machine.cpus_of(unit);
            if let &Some(at) = package {
                let missing =
                    || error!(Arg, "there is no package {at}; the job may use 0 to {}", packages.len() - 1);
                let package = packages.get(at).ok_or_else(missing)?;
                units.retain(|unit| package.includes(unit));
            }
            for at in places.clone().unwrap_or_else(|| (0..units.len()).collect()).iter() {
                let missing =
                    || error!(Arg, "there is no {unit} {at}; the job may use 0 to {}", units.len() - 1);
                cpus = cpus.union(units.get(at).ok_or_else(missing)?);
            }
        }
        Ok(cpus)
    }
}
