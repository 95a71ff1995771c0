//! Reads the settings that describe the machine and place the ranks. The table holds them as text.

use std::str::FromStr;

use crate::base::{Error, Result, Settings, ensure, error};
use crate::topo::{Cores, CpuSet, Machine, OpenMp, Placement};

/// The machine that a job runs on, or pretends to.
pub fn machine(settings: &Settings) -> Result<Machine> {
    let pretended = parsed(&settings.topology, "topology")?;
    let whole = Machine::detect(pretended.as_ref());
    let Some(cores) = parsed::<Cores>(&settings.cpu_set, "cpu-set")? else { return Ok(whole) };
    ensure!(
        pretended.is_none(),
        Arg,
        "--cpu-set chooses among real cores, so it does not go with --topology"
    );
    let cpus = cores.cpus(&whole, placement(settings, Vec::new())?.unit());
    Ok(Machine::detect_for(&cpus.map_err(|cause| error!(Arg, "--cpu-set: {cause}"))?, None))
}

/// The same for ranks that another launcher has given these CPUs.
pub fn machine_of(settings: &Settings, cpus: &CpuSet) -> Result<Machine> {
    Ok(Machine::detect_for(cpus, parsed(&settings.topology, "topology")?.as_ref()))
}

/// Where the ranks are to go, given what each program asks of OpenMP.
pub fn placement(settings: &Settings, openmp: Vec<OpenMp>) -> Result<Placement> {
    Ok(Placement {
        bind_to: parsed(&settings.bind_to, "bind-to")?,
        map_by: parsed(&settings.map_by, "map-by")?,
        rank_cpus: parsed(&settings.rank_cpus, "rank-cpus")?,
        cpus_per_rank: settings.cpus_per_rank,
        openmp,
    })
}

/// The value of `MPI_UNIVERSE_SIZE` where `size` ranks run already.
pub fn universe(settings: &Settings, machine: &Machine, size: usize) -> usize {
    settings.universe_size.unwrap_or_else(|| size.max(machine.cpus().len()))
}

/// Each rank's node, if `size` ranks are split into at most so many virtual nodes. None is left without a rank.
pub fn virtual_nodes(nodes: usize, size: usize) -> Vec<u32> {
    (0..size).map(|rank| (rank * nodes.clamp(1, size) / size) as u32).collect()
}

fn parsed<T: FromStr<Err = Error>>(text: &Option<String>, flag: &str) -> Result<Option<T>> {
    let parse = |text: &String| text.parse().map_err(|cause| error!(Arg, "--{flag} {text:?}: {cause}"));
    text.as_ref().map(parse).transpose()
}
