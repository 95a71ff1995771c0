//! Finds the nodes that Slurm or PBS has granted, in the environment.

use std::ffi::OsString;

use super::hostfile;
use crate::base::{Result, ensure, error};
use crate::job::RankTicket;
use crate::launch::HostEntry;
use crate::launch::plan::hosts;
use crate::launch::plan::hosts::MAX_NAMES;

/// Looks into the launcher's environment.
pub type Getenv<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// A scheduler's grant.
#[derive(Default)]
pub struct Allocation {
    pub entries: Vec<HostEntry>,
    /// Whether `srun` reaches its nodes.
    pub is_slurms: bool,
    /// What it calls this machine, if that is in it.
    pub this: Option<String>,
}

/// Whether this process is one of many that a launcher has started, each of which would fill all nodes again.
pub fn is_task(variables: Getenv<'_>) -> bool {
    /// Slurm numbers a batch script and the shell of `salloc` from here.
    const SPECIAL_STEPS: u32 = 0xffff_fff0;
    let step = text(variables, "SLURM_STEP_ID").and_then(|step| step.parse::<u32>().ok());
    // The shell of `srun --pty` is a user's, who is there once.
    let in_step =
        step.is_some_and(|step| step < SPECIAL_STEPS) && text(variables, "SLURM_PTY_PORT").is_none();
    let ranks = [RankTicket::VARIABLE, "RMPI_RANK", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"];
    in_step || ranks.iter().any(|name| text(variables, name).is_some())
}

fn text(variables: Getenv<'_>, name: &str) -> Option<String> {
    variables(name).filter(|text| !text.is_empty()).map(|text| text.to_string_lossy().into_owned())
}

impl Allocation {
    /// The one that this process may fill, which is empty if there is none. `this` is the machine's name.
    pub fn find(variables: Getenv<'_>, this: &str) -> Result<Self> {
        let (entries, is_slurms) = if is_task(variables) {
            return Ok(Self::default());
        } else if let Some(nodes) = text(variables, "SLURM_JOB_NODELIST") {
            (slurms(&nodes, variables)?, true)
        } else if let Some(file) = variables("PBS_NODEFILE").filter(|file| !file.is_empty()) {
            (hostfile::read(file.as_ref()).map_err(|cause| error!(Arg, "PBS_NODEFILE: {cause}"))?, false)
        } else {
            return Ok(Self::default());
        };
        // A scheduler may add a domain, and Slurm's name for a node need not be the machine's.
        let alias = text(variables, "SLURMD_NODENAME").filter(|_| is_slurms);
        let is_this = |host: &&String| {
            Some(*host) == alias.as_ref() || hosts::without_domain(host).eq_ignore_ascii_case(this)
        };
        let this = entries.iter().map(|entry| &entry.name.host).find(is_this).cloned();
        Ok(Self { entries, is_slurms, this })
    }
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
