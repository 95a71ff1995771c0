//! How many ranks a job has, and on which virtual nodes.

use std::ffi::OsStr;
use std::ops::Range;

use super::job::{Environment, Job, Node, NodeList, StartMethod, environment};
use crate::base::Settings;
use crate::base::settings::MAX_RANKS;
use crate::job::bootstrap::tuning::load_tuning;
use crate::job::placement;
use crate::job::tuning::Tuning;
use crate::launch::failure::{Failure, this_host};
use crate::topo::{Locality, Machine, OpenMp, Placement};

/// The locality and tuning that a job of one program would have, for subcommands that describe one.
pub fn preview(settings: &Settings) -> Result<(Locality, Tuning), Failure> {
    let machine = placement::machine(settings).map_err(Failure::usage)?;
    let placement = placement::placement(settings, vec![OpenMp::from_env()]).map_err(Failure::usage)?;
    let size = settings.ranks.unwrap_or_else(|| placement.default_ranks(&machine));
    let bindings = placement.bindings(&machine, within_limit(size)?).map_err(Failure::usage)?;
    let (whole, nodes) = (Locality::new(machine.clone(), bindings.clone()), virtual_nodes(settings, size));
    let part = |ranks: &Range<usize>| {
        (
            String::new(),
            Locality::new(machine.clone(), bindings[ranks.clone()].to_vec()).crowded_if(whole.crowded()),
        )
    };
    let node_of: Vec<_> =
        nodes.iter().zip(0..).flat_map(|(ranks, node)| ranks.clone().map(move |_| node)).collect();
    let divided = (nodes.len() > 1).then(|| Locality::across(nodes.iter().map(part), &node_of)).flatten();
    Ok((divided.unwrap_or(whole), load_tuning(settings).map_err(Failure::usage)?))
}

/// The ranks of each virtual node of a job. Without the setting, all are on one.
fn virtual_nodes(settings: &Settings, size: usize) -> Vec<Range<usize>> {
    let count = settings.virtual_nodes.unwrap_or(1).clamp(1, size);
    let first = |node: usize| (node * size).div_ceil(count);
    (0..count).map(|node| first(node)..first(node + 1)).collect()
}

impl NodeList {
    /// This machine as the job's virtual nodes, unless it has ranks for only one.
    pub(crate) fn of_virtual_nodes(job: &Job) -> Result<Option<Self>, Failure> {
        let (machine, placement) =
            placing(&job.settings, &Vec::from_iter(job.programs.iter().map(environment)))?;
        let size = counts(job, || placement.default_ranks(&machine))?.iter().sum();
        let (blocks, host) = (virtual_nodes(&job.settings, size), this_host());
        let node = |(node, block): (usize, Range<usize>)| Node {
            name: format!("{host}-v{node}"),
            ranks: block.map(|rank| rank as u32).collect(),
            method: StartMethod::Direct,
        };
        Ok((blocks.len() > 1).then(|| Self { nodes: blocks.into_iter().enumerate().map(node).collect() }))
    }
}

/// The machine, and how to place the ranks of programs with these environments on it.
pub fn placing(settings: &Settings, environments: &[Environment]) -> Result<(Machine, Placement), Failure> {
    let machine = placement::machine(settings).map_err(Failure::usage)?;
    let openmp = |variables: &Environment| {
        OpenMp::from_variables(|name| Some(variables.get(OsStr::new(name))?.to_str()?.into()))
    };
    Ok((
        machine,
        placement::placement(settings, environments.iter().map(openmp).collect()).map_err(Failure::usage)?,
    ))
}

/// Each program's number of ranks. The default is for one that has the job to itself.
pub fn counts(job: &Job, default: impl FnOnce() -> usize) -> Result<Vec<usize>, Failure> {
    let default = if job.programs.len() == 1 { default() } else { 1 };
    let counts: Vec<_> = job.programs.iter().map(|program| program.ranks.unwrap_or(default)).collect();
    within_limit(counts.iter().copied().fold(0, usize::saturating_add)).map(|_| counts)
}

/// Fails if a setting names a rank that a job of this size lacks.
pub fn check_named_ranks(settings: &Settings, size: usize) -> Result<(), Failure> {
    for (flag, rank) in [("--stdin", settings.stdin), ("--debug", settings.debug)] {
        if let Some(rank) = rank.filter(|&rank| rank >= size) {
            return Err(Failure::usage(format!("{flag} is {rank}, but the ranks are 0 to {}", size - 1)));
        }
    }
    Ok(())
}

fn within_limit(size: usize) -> Result<usize, Failure> {
    match size {
        1..=MAX_RANKS => Ok(size),
        _ => Err(Failure::usage(format!("this job has {size} ranks, but a job has from 1 to {MAX_RANKS}"))),
    }
}
