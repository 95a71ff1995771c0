//! Finds the nodes that a scheduler has granted, in the environment.

use std::collections::HashMap;
use std::ffi::OsString;

use super::{configfile, hostfile, queries};
use crate::base::{Result, ensure, error};
use crate::job::RankTicket;
use crate::launch::plan::hosts;
use crate::launch::plan::hosts::{HostName, MAX_NAMES};
use crate::launch::{HostEntry, StartMethod};

/// Looks into the launcher's environment.
pub type Getenv<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// A scheduler's grant.
#[derive(Default)]
pub struct Allocation {
    pub entries: Vec<HostEntry>,
    scheduler: Option<Scheduler>,
    /// What it calls this machine, if that is in it.
    pub this: Option<String>,
}

/// One that starts processes itself.
#[derive(Clone, Copy, PartialEq)]
enum Scheduler {
    Flux,
    /// With the job's number, if it has GPUs that a step on one node does not get unasked.
    Slurm(Option<u32>),
    Lsf,
    GridEngine,
}

/// Whether this process is one of many that a launcher has started, each of which would fill all nodes again.
pub fn is_task(variables: Getenv<'_>) -> bool {
    /// Slurm numbers a batch script and the shell of `salloc` from here.
    const SPECIAL_STEPS: u32 = 0xffff_fff0;
    let step = text(variables, "SLURM_STEP_ID").and_then(|step| step.parse::<u32>().ok());
    let is_set = |name: &&str| text(variables, name).is_some();
    let of_launchers =
        [RankTicket::VARIABLE, "RMPI_RANK", "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID", "FLUX_TASK_RANK"];
    let in_step =
        step.is_some_and(|step| step < SPECIAL_STEPS) || ["PMI_RANK", "PMIX_RANK"].iter().any(is_set);
    // The shell of `srun --pty` is a user's, who is there once. So is the script of a Flux that `srun` has started.
    of_launchers.iter().any(is_set) || in_step && !["SLURM_PTY_PORT", "FLUX_URI"].iter().any(is_set)
}

fn text(variables: Getenv<'_>, name: &str) -> Option<String> {
    variables(name).filter(|text| !text.is_empty()).map(|text| text.to_string_lossy().into_owned())
}

impl Allocation {
    /// The one that this process may fill, which is empty if there is none. `this` is the machine's name.
    pub fn find(variables: Getenv<'_>, this: &str) -> Result<Self> {
        let within = |name: &'static str| move |cause| error!(Arg, "{name}: {cause}");
        let file = |name| variables(name).filter(|file| !file.is_empty());
        let (entries, scheduler) = if is_task(variables) {
            return Ok(Self::default());
        } else if text(variables, "FLUX_URI").is_some() {
            (queries::flux_hosts().map_err(within("FLUX_URI is set"))?, Some(Scheduler::Flux))
        } else if let Some(nodes) = text(variables, "SLURM_JOB_NODELIST") {
            let has_gpus = ["SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET"].map(variables);
            let job = text(variables, "SLURM_JOB_ID").filter(|_| has_gpus.iter().any(Option::is_some));
            (slurms(&nodes, variables)?, Some(Scheduler::Slurm(job.and_then(|job| job.parse().ok()))))
        } else if let Some(file) = file("PBS_NODEFILE") {
            (hostfile::read(file.as_ref()).map_err(within("PBS_NODEFILE"))?, None)
        } else if let Some(list) = text(variables, "LSB_MCPU_HOSTS") {
            let words = Vec::from_iter(list.split_whitespace());
            (counted(words.chunks(2)).map_err(within("LSB_MCPU_HOSTS"))?, Some(Scheduler::Lsf))
        } else if let Some(file) = file("PE_HOSTFILE") {
            (grid_engines(&file).map_err(within("PE_HOSTFILE"))?, Some(Scheduler::GridEngine))
        } else {
            return Ok(Self::default());
        };
        // A scheduler may add a domain, and Slurm's name for a node need not be the machine's.
        let alias =
            text(variables, "SLURMD_NODENAME").filter(|_| matches!(scheduler, Some(Scheduler::Slurm(_))));
        let is_this = |host: &&String| {
            Some(*host) == alias.as_ref() || hosts::without_domain(host).eq_ignore_ascii_case(this)
        };
        let this = entries.iter().map(|entry| &entry.name.host).find(is_this).cloned();
        Ok(Self { entries, scheduler, this })
    }

    /// How a process is started on each of its hosts that the scheduler reaches.
    pub fn methods(&self) -> Result<HashMap<&HostName, StartMethod>> {
        let Some(scheduler) = self.scheduler else { return Ok(HashMap::new()) };
        let gpus = if let Scheduler::Slurm(Some(job)) = scheduler {
            queries::slurm_gpus(job)?
        } else {
            HashMap::new()
        };
        let method = |index, name| match scheduler {
            Scheduler::Flux => StartMethod::Flux(index),
            Scheduler::Slurm(_) => StartMethod::Srun(gpus.get(name).copied()),
            Scheduler::Lsf => StartMethod::Blaunch,
            Scheduler::GridEngine => StartMethod::Qrsh,
        };
        Ok(self
            .entries
            .iter()
            .enumerate()
            .map(|(index, entry)| (&entry.name, method(index, &entry.name)))
            .collect())
    }
}

/// Reads rows that start with a host and its slots.
fn counted<'a>(rows: impl Iterator<Item = &'a [&'a str]>) -> Result<Vec<HostEntry>> {
    let entry = |row: &[&str]| {
        let [host, slots, ..] = row else { return Err(error!(Arg, "{:?} has no count", row.concat())) };
        let slots = Some(hosts::number(slots, 1, &format!("{host} {slots}"))?);
        Ok(HostEntry { name: HostName::parse(host)?, slots, most: None })
    };
    let entries: Vec<_> = rows.map(entry).collect::<Result<_>>()?;
    ensure!(!entries.is_empty(), Arg, "it names no host");
    Ok(entries)
}

/// A line goes on with a queue and a binding, which do not matter here.
fn grid_engines(file: &OsString) -> Result<Vec<HostEntry>> {
    let text = configfile::text(file.as_ref(), "host file")?;
    let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    counted(rows.iter().map(Vec::as_slice).filter(|row| !row.is_empty()))
}

fn slurms(nodes: &str, variables: Getenv<'_>) -> Result<Vec<HostEntry>> {
    let mut entries = hosts::parse(nodes).map_err(|cause| error!(Arg, "SLURM_JOB_NODELIST: {cause}"))?;
    let mut mismatch = None;
    // In a step, the first of these is only the step's.
    for name in ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"] {
        let Some(text) = text(variables, name) else { continue };
        let counts =
            counts(&text).ok_or_else(|| error!(Arg, "{name} is {text:?}, but must be like 4(x2),3"))?;
        if counts.len() == entries.len() {
            entries.iter_mut().zip(counts).for_each(|(entry, count)| entry.slots = Some(count));
            return Ok(entries);
        }
        mismatch = Some(format!("{name} is {text:?}"));
    }
    let (nodes, mismatch) = (entries.len(), mismatch.unwrap_or_default());
    ensure!(mismatch.is_empty(), Arg, "{mismatch}, but SLURM_JOB_NODELIST has {nodes} nodes");
    Ok(entries)
}

/// Reads `4(x2),3`.
fn counts(text: &str) -> Option<Vec<usize>> {
    let mut counts = Vec::new();
    for run in text.split(',') {
        let (count, times) = run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
        let times = times.parse().ok().filter(|&times| times <= MAX_NAMES - counts.len())?;
        counts.extend(std::iter::repeat_n(count.parse::<u32>().ok()? as usize, times));
    }
    Some(counts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn runs_of_counts_read_back(runs in prop::collection::vec((1usize..300, 1usize..4), 1..5)) {
            let text = |&(count, times): &_| if times == 1 { format!("{count}") } else { format!("{count}(x{times})") };
            let expected = runs.iter().flat_map(|&(count, times)| vec![count; times]).collect();
            prop_assert_eq!(counts(&runs.iter().map(text).collect::<Vec<_>>().join(",")), Some(expected));
        }

        #[test]
        fn any_counts_fit_the_nodes_or_are_refused_by_name(text in "(1|2|,|\\(x|\\)|-|99999999999){1,6}") {
            let variables = |name: &str| (name == "SLURM_TASKS_PER_NODE").then(|| text.clone().into());
            match slurms("n[1-2]", &variables) {
                Ok(entries) => prop_assert!(entries.len() == 2 && entries.iter().all(|entry| entry.slots.is_some())),
                Err(error) => prop_assert!(error.to_string().starts_with("SLURM_TASKS_PER_NODE is ")),
            }
        }
    }
}
