//! Decides how many ranks a machine takes, and the CPUs of each. It binds nothing itself.
//!
//! The machine is cut into *slots*, each the share of one rank: a core, unless the options say otherwise.
//! `--map-by` puts the slots in order, and ranks take them in turn, starting again when all are
//! taken. `--bind-to` then widens each slot to the objects around it.

use rustc_hash::FxHashMap;

use super::machine::CpuRange;
use super::policy::{CpuList, Domains};
use super::{BindTo, CpuSet, Level, Machine, MapBy, OpenMp, RankCpus};
use crate::base::{Result, ensure, error};

/// What the user asked for, by the options of these names.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub bind_to: Option<BindTo>,
    pub map_by: Option<MapBy>,
    /// It overrides the two above.
    pub rank_cpus: Option<RankCpus>,
    pub cpus_per_rank: Option<usize>,
    /// For each of the job's programs.
    pub openmp: Vec<OpenMp>,
}

impl Placement {
    /// The CPUs that each rank was asked to have, in any spelling: the value for an unset `OMP_NUM_THREADS`.
    pub fn threads(&self) -> Option<usize> {
        self.requests_for_cpus().next()
    }

    /// The number of ranks when `-n` is not given.
    pub fn default_ranks(&self, machine: &Machine) -> usize {
        if let Some(lists) = &self.rank_cpus {
            return lists.lists.len();
        }
        if let Some(MapBy { ranks_each: Some(each), domains, .. }) = &self.map_by {
            return each.saturating_mul(spans(machine, *domains).len());
        }
        // A pretended machine is filled, whatever the real one can bear.
        let capacity = if machine.synthetic { usize::MAX } else { machine.capacity };
        let slots = self.slots(machine).iter().map(Vec::len).sum::<usize>();
        slots.min(capacity / self.threads().unwrap_or(1).max(1)).max(1)
    }

    /// Each rank's CPUs, in a job of one program.
    pub fn bindings(&self, machine: &Machine, ranks: usize) -> Result<Vec<CpuSet>> {
        self.bindings_of(machine, &vec![0; ranks])
    }

    /// The CPUs of ranks that run the programs of these numbers. A rank that is not bound has all of the machine's.
    pub fn bindings_of(&self, machine: &Machine, apps: &[usize]) -> Result<Vec<CpuSet>> {
        let is_explicit = self.bind_to.is_some()
            || self.rank_cpus.is_some()
            || self.threads().is_some()
            || self.map_by.as_ref().is_some_and(|map| map.none);
        if is_explicit || !self.openmp.iter().any(|program| program.binds) {
            return self.by_options(machine, apps.len());
        }
        // OpenMP starts at the first CPU of each process, so ranks must not have any in common.
        let mut bindings = match self.target() {
            Some(_) => self.by_options(machine, apps.len())?,
            None => vec![machine.cpus(); apps.len()],
        };
        let mut sharing = FxHashMap::<CpuSet, Vec<usize>>::default();
        for (rank, domain) in bindings.iter().enumerate() {
            let named = self.openmp[apps[rank]].cpus.as_ref().map(|named| named.intersection(domain));
            let cpus = named.filter(|named| !named.is_empty()).unwrap_or_else(|| domain.clone());
            sharing.entry(cpus).or_default().push(rank);
        }
        for (cpus, ranks) in sharing {
            let threads = ranks.iter().map(|&rank| self.openmp[apps[rank]].threads.unwrap_or(1));
            for (&rank, share) in ranks.iter().zip(share_out(machine, &cpus, threads.collect())) {
                bindings[rank] = share;
            }
        }
        Ok(bindings)
    }

    fn by_options(&self, machine: &Machine, ranks: usize) -> Result<Vec<CpuSet>> {
        let wanted = self.threads().unwrap_or(1);
        ensure!(wanted > 0, Arg, "--cpus-per-rank is 0, but a rank needs a CPU");
        for other in self.requests_for_cpus() {
            ensure!(other == wanted, Arg, "the options ask for both {wanted} and {other} CPUs for each rank");
        }
        if let Some(lists) = &self.rank_cpus {
            return listed(machine, lists, self.unit(), ranks);
        }
        let Some(target) = self.target() else { return Ok(self.by_domain(machine, ranks)) };
        if target.level == Level::Node {
            return Ok(vec![machine.cpus(); ranks]);
        }
        let (units, threads) = (machine.count(self.unit()), machine.count(Level::Pu));
        let noun = if self.unit() == Level::Pu { "hardware threads" } else { "cores" };
        let advice =
            if wanted <= threads { "hwthread counts hardware threads" } else { "none runs it anyway" };
        let fits = wanted <= units;
        ensure!(fits, Arg, "each rank is to have {wanted} {noun}, of {units} available; --bind-to {advice}");

        let slots = self.slots(machine);
        let order: Vec<CpuRange> = match self.map_by.as_ref().and_then(|map| map.ranks_each) {
            None => interleave(slots),
            Some(each) => {
                let mut cycles: Vec<_> = slots.iter().map(|slots| slots.iter().cycle()).collect();
                (0..ranks).filter_map(|rank| cycles[rank / each % slots.len()].next().cloned()).collect()
            }
        };
        let targets = spans(machine, target);
        let mut taken = Vec::from_iter(order.iter().cycle().take(ranks));
        if self.map_by.as_ref().is_some_and(|map| map.fills) {
            taken.sort_by_key(|slot| slot.start);
        }
        Ok(taken.into_iter().map(|slot| machine.cpus_in(widen(slot, &targets))).collect())
    }

    fn requests_for_cpus(&self) -> impl Iterator<Item = usize> {
        let bound =
            self.bind_to.as_ref().map(|bind| bind.0).filter(|to| to.level <= Level::Core && to.width > 1);
        let mapped = self.map_by.as_ref().and_then(|map| map.cpus_per_rank);
        [self.cpus_per_rank, mapped, bound.map(|to| to.width)].into_iter().flatten()
    }

    /// What slots are made of.
    pub fn unit(&self) -> Level {
        let mapped =
            self.map_by.as_ref().is_some_and(|map| map.hardware_threads || map.domains.level == Level::Pu);
        let bound = self.bind_to.as_ref().is_some_and(|bind| bind.0.level == Level::Pu);
        if mapped || bound { Level::Pu } else { Level::Core }
    }

    /// What slots are widened to, if any option says.
    fn target(&self) -> Option<Domains> {
        match (&self.bind_to, &self.map_by) {
            // Here a width is the slot's.
            (Some(bind), _) if bind.0.level <= Level::Core => Some(Domains::single(bind.0.level)),
            (Some(bind), _) => Some(bind.0),
            _ if self.threads().is_some() => Some(Domains::single(self.unit())),
            (_, Some(map)) if map.none || map.domains.level != Level::Node => Some(map.domains),
            _ => None,
        }
    }

    /// The slots in each of the domains that ranks are mapped over. No list is empty.
    fn slots(&self, machine: &Machine) -> Vec<Vec<CpuRange>> {
        let units = machine.objects(self.unit());
        let width = self.threads().unwrap_or(1).clamp(1, units.len());
        let targets = spans(machine, self.target().unwrap_or(Domains::single(Level::Node)));
        let cut = |domains: &[CpuRange]| -> Vec<Vec<CpuRange>> {
            let slots = |domain| within(&units, domain).chunks_exact(width).map(join).collect::<Vec<_>>();
            domains.iter().map(slots).filter(|slots| !slots.is_empty()).collect()
        };
        // Within a domain, ranks spread over what they are bound to, unless that would strand CPUs.
        let spread = |domain: &CpuRange| {
            let packed = cut(std::slice::from_ref(domain)).concat();
            let alternating = interleave(cut(within(&targets, domain)));
            if alternating.len() == packed.len() { alternating } else { packed }
        };
        let domains = self.map_by.as_ref().map_or(Domains::single(Level::Node), |map| map.domains);
        let slots: Vec<_> =
            spans(machine, domains).iter().map(spread).filter(|slots| !slots.is_empty()).collect();
        // A slot that no domain can hold, as in `core:PE=4`, takes the next ones too.
        if slots.is_empty() { cut(&[machine.whole()]) } else { slots }
    }

    /// The default: a job that fills the machine is bound, in blocks of ranks, to the smallest of its
    /// L3 or NUMA domains that leave each rank room. Any other job is not bound.
    fn by_domain(&self, machine: &Machine, ranks: usize) -> Vec<CpuSet> {
        let cores = machine.objects(Level::Core);
        let threads = self.openmp.iter().filter_map(|program| program.threads).fold(1, usize::max);
        let suits = |domain: &CpuRange| {
            let own = within(&cores, domain).len();
            // With fewer ranks than cores, one rank too many in a domain is a large share of it.
            let balanced = ranks >= cores.len() || (ranks * own).is_multiple_of(cores.len());
            own > 1 && domain.len() >= threads && balanced
        };
        let fills = ranks.saturating_mul(threads) >= cores.len();
        let divided = machine.count(Level::L3) > 1 || machine.count(Level::Numa) > 1;
        let mut choices =
            machine.levels().filter(|&level| level >= Level::L3).map(|level| machine.objects(level));
        let Some(domains) = choices.find(|domains| fills && divided && domains.iter().all(suits)) else {
            return vec![machine.cpus(); ranks];
        };
        (0..ranks).map(|rank| machine.cpus_in(widen(&cores[rank * cores.len() / ranks], &domains))).collect()
    }
}

/// Divides `cpus` among ranks: in proportion to their threads if each of those can have a CPU, and else evenly.
/// A rank gets whole cores if there are enough.
fn share_out(machine: &Machine, cpus: &CpuSet, mut threads: Vec<usize>) -> Vec<CpuSet> {
    let units = |level| {
        let parts = machine.cpus_of(level).into_iter().map(|unit| unit.intersection(cpus));
        Vec::from_iter(parts.filter(|unit| !unit.is_empty()))
    };
    let mut total = threads.iter().copied().fold(0, usize::saturating_add);
    if total > cpus.len() {
        threads.fill(1);
        total = threads.len();
    }
    let units =
        Some(units(Level::Core)).filter(|cores| cores.len() >= total).unwrap_or_else(|| units(Level::Pu));
    let mut before = 0;
    let share = |threads| {
        let first = before * units.len() / total;
        before += threads;
        units[first..(before * units.len() / total).max(first + 1)].iter().flat_map(CpuSet::iter).collect()
    };
    threads.into_iter().map(share).collect()
}

fn listed(machine: &Machine, wanted: &RankCpus, unit: Level, ranks: usize) -> Result<Vec<CpuSet>> {
    let cpus = |(rank, list): (usize, &CpuList)| match list {
        CpuList::Cpus(cpus) => Ok(cpus.clone()),
        CpuList::Cores(cores) => {
            cores.cpus(machine, unit).map_err(|cause| error!(Arg, "rank {rank}: {cause}"))
        }
    };
    let lists = wanted.lists.iter().enumerate().map(cpus).collect::<Result<Vec<_>>>()?;
    let (all, given) = (machine.cpus(), if wanted.repeats { usize::MAX } else { lists.len() });
    for (rank, list) in lists.iter().enumerate() {
        let cpu = list.without(&all);
        ensure!(
            cpu.is_empty(),
            Arg,
            "--rank-cpus: rank {rank}: CPU {cpu} is not available; the job may use {all}"
        );
    }
    let advice = "put ';' between the ranks' lists";
    ensure!(ranks <= given, Arg, "--rank-cpus: there is no list for rank {given} of {ranks}; {advice}");
    Ok(lists.into_iter().cycle().take(ranks).collect())
}

/// The domains as spans. For a level that the machine lacks, the next larger one stands in.
fn spans(machine: &Machine, domains: Domains) -> Vec<CpuRange> {
    let level = Level::ALL.into_iter().find(|&level| level >= domains.level && machine.count(level) > 0);
    machine.objects(level.unwrap_or(Level::Node)).chunks(domains.width).map(join).collect()
}

fn join(neighbors: &[CpuRange]) -> CpuRange {
    neighbors[0].start..neighbors[neighbors.len() - 1].end
}

/// Those of `objects` that lie wholly inside `outer`.
fn within<'a>(objects: &'a [CpuRange], outer: &CpuRange) -> &'a [CpuRange] {
    let rest = &objects[objects.partition_point(|object| object.start < outer.start)..];
    &rest[..rest.partition_point(|object| object.end <= outer.end)]
}

/// All of `objects` that `slot` touches.
fn widen(slot: &CpuRange, objects: &[CpuRange]) -> CpuRange {
    let rest = &objects[objects.partition_point(|object| object.end <= slot.start)..];
    join(&rest[..rest.partition_point(|object| object.start < slot.end)])
}

/// The first of each list, then the second of each that has one, and so on.
fn interleave(lists: Vec<Vec<CpuRange>>) -> Vec<CpuRange> {
    let mut all: Vec<_> = lists.into_iter().flat_map(|list| list.into_iter().enumerate()).collect();
    all.sort_by_key(|&(round, _)| round);
    all.into_iter().map(|(_, slot)| slot).collect()
}
