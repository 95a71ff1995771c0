//! Asks schedulers for what they keep in no variable. Their sets of numbers are written like lists of CPUs.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use serde::Deserialize;

use crate::base::{Result, ensure, error};
use crate::launch::HostEntry;
use crate::launch::plan::hosts::{self, HostName};
use crate::topo::CpuSet;

/// Version 1 of Flux's resource set, as far as it matters here.
#[derive(Deserialize)]
struct Resources {
    execution: Execution,
}

#[derive(Deserialize)]
struct Execution {
    #[serde(rename = "R_lite")]
    groups: Vec<Group>,
    /// Lists of the hosts, in the order of their brokers.
    nodelist: Vec<String>,
}

/// Brokers that have the same cores.
#[derive(Deserialize)]
struct Group {
    rank: String,
    children: Children,
}

#[derive(Deserialize)]
struct Children {
    core: String,
}

/// Runs a command, and reads what it prints.
fn ask<T>(words: &[&str], read: fn(&str) -> Result<T>) -> Result<T> {
    let (line, answer) =
        (words.join(" "), Command::new(words[0]).args(&words[1..]).stdin(Stdio::null()).output());
    let answer = answer.map_err(|cause| error!(Arg, "cannot run `{}`: {cause}", words[0]))?;
    let [printed, complaint] = [&answer.stdout, &answer.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(answer.status.success(), Arg, "`{line}` has failed: {:?}", complaint.trim());
    read(&printed).map_err(|cause| error!(Arg, "cannot read what `{line}` prints: {cause}"))
}

/// How many GPUs a Slurm job has on each of its nodes.
pub fn slurm_gpus(job: u32) -> Result<HashMap<HostName, usize>> {
    ask(&["scontrol", "--details", "show", "job", &job.to_string()], read_gpus)
}

/// The lines that matter are like `Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0,3),nic:1(IDX:0)`.
fn read_gpus(details: &str) -> Result<HashMap<HostName, usize>> {
    let mut gpus = HashMap::new();
    for line in details.lines().filter(|line| line.trim_start().starts_with("Nodes=")) {
        let field =
            |name| line.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap_or_default();
        let kinds = field("GRES=").split(')').filter(|kind| kind.trim_start_matches(',').starts_with("gpu"));
        let indices = kinds.filter_map(|kind| kind.split_once("(IDX:")?.1.parse::<CpuSet>().ok());
        let count = indices.map(|indices| indices.len()).sum();
        gpus.extend(hosts::parse(field("Nodes="))?.into_iter().map(|entry| (entry.name, count)));
    }
    Ok(gpus)
}

/// The host of each broker of the enclosing instance of Flux in turn, with a slot for each core.
pub fn flux_hosts() -> Result<Vec<HostEntry>> {
    ask(&["flux", "resource", "R"], read_resources)
}

fn read_resources(json: &str) -> Result<Vec<HostEntry>> {
    let Resources { execution } = serde_json::from_str(json).map_err(|cause| error!(Arg, "{cause}"))?;
    let mut entries = hosts::parse(&execution.nodelist.join(","))?;
    for Group { rank, children } in execution.groups {
        let cores = children.core.parse::<CpuSet>()?.len();
        for broker in rank.parse::<CpuSet>()?.iter() {
            entries.get_mut(broker).ok_or_else(|| error!(Arg, "rank {broker} has no host"))?.slots =
                Some(cores);
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_counted_over_their_types_and_apart_from_other_devices() {
        let details = "NumNodes=3\n  Nodes=n[1-2] Mem=0 GRES=gpu:a:2(IDX:0,3),nic:1(IDX:0),gpu:b:1(IDX:4)\n  Nodes=m GRES=";
        let gpus = read_gpus(details).unwrap();
        assert_eq!(["n1", "n2", "m"].map(|name| gpus[&HostName::parse(name).unwrap()]), [3, 3, 0]);
    }
}
