//! How many ranks a job has, and on which virtual nodes.

use std::ffi::OsStr;

use super::job::{Job, Node, NodeList, StartMethod, environment};
use crate::base::settings::{MAX_RANKS, Readers};
use crate::base::{Result, Settings};
use crate::job::bootstrap::tuning::load_tuning;
use crate::job::placement;
use crate::job::tuning::Tuning;
use crate::launch::{Environment, Failure, this_host};
use crate::topo::{Locality, Machine, OpenMp, Placement};

/// The locality and tuning that a job of one program would have, for subcommands that describe one.
pub fn preview(settings: &Settings) -> Result<(Locality, Tuning), Failure> {
    let machine = placement::machine(settings).map_err(Failure::usage)?;
    let placement = placement::placement(settings, vec![OpenMp::from_env()]).map_err(Failure::usage)?;
    let size = settings.ranks.unwrap_or_else(|| placement.default_ranks(&machine));
    let bindings = placement.bindings(&machine, within_limit(size)?).map_err(Failure::usage)?;
    let whole = Locality::new(machine.clone(), bindings.clone());
    let node_of = placement::virtual_nodes(settings.virtual_nodes.unwrap_or(1), size);
    let part = |ranks: Vec<u32>| {
        let locality =
            Locality::new(machine.clone(), ranks.iter().map(|&rank| bindings[rank as usize].clone()));
        (String::new(), locality.crowded_if(whole.crowded()))
    };
    let nodes = ranks_by_node(&node_of);
    let divided =
        (nodes.len() > 1).then(|| Locality::across(nodes.into_iter().map(part), &node_of)).flatten();
    Ok((divided.unwrap_or(whole), load_tuning(settings).map_err(Failure::usage)?))
}

/// The ranks of each node, where those are in a row.
fn ranks_by_node(node_of: &[u32]) -> Vec<Vec<u32>> {
    let mut ranks = 0..;
    node_of.chunk_by(u32::eq).map(|run| ranks.by_ref().take(run.len()).collect()).collect()
}

impl NodeList {
    /// This machine as the job's virtual nodes, unless it has ranks for only one.
    pub(crate) fn of_virtual_nodes(job: &Job, nodes: usize) -> Result<Option<Self>, Failure> {
        let environments = Vec::from_iter(job.programs.iter().map(environment));
        let (machine, placement) =
            machine_and_placement(&job.settings, &environments).map_err(Failure::usage)?;
        let size = counts(job, || placement.default_ranks(&machine))?.iter().sum();
        let (nodes, host) = (ranks_by_node(&placement::virtual_nodes(nodes, size)), this_host());
        let node =
            |(node, ranks)| Node { name: format!("{host}-v{node}"), ranks, method: StartMethod::Direct };
        Ok((nodes.len() > 1).then(|| Self { nodes: nodes.into_iter().enumerate().map(node).collect() }))
    }
}

/// The machine, and how to place the ranks of programs with these environments on it.
pub fn machine_and_placement(settings: &Settings, programs: &[Environment]) -> Result<(Machine, Placement)> {
    let openmp = |variables: &Environment| {
        OpenMp::from_variables(|name| Some(variables.get(OsStr::new(name))?.to_str()?.into()))
    };
    let openmp = programs.iter().map(openmp).collect();
    Ok((placement::machine(settings)?, placement::placement(settings, openmp)?))
}

/// Each program's number of ranks. The default is for one that has the job to itself.
pub fn counts(job: &Job, default: impl FnOnce() -> usize) -> Result<Vec<usize>, Failure> {
    let default = if job.programs.len() == 1 { default() } else { 1 };
    let counts: Vec<_> = job.programs.iter().map(|program| program.ranks.unwrap_or(default)).collect();
    within_limit(counts.iter().copied().fold(0, usize::saturating_add)).map(|_| counts)
}

/// Fails if a setting names a rank that a job of this size lacks.
pub fn check_named_ranks(settings: &Settings, size: usize) -> Result<(), Failure> {
    let reader = if let Readers::Rank(rank) = settings.stdin { Some(rank) } else { None };
    for (flag, rank) in [("--stdin", reader), ("--debug", settings.debug)] {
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
