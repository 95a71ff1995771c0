//! Runs a subcommand's rank side as a real job, and brings rank 0's reports back as they are made.
//!
//! The ranks are this executable again. Across nodes each replaces itself with a small dynamic program, which
//! gets `libmpi.so.12` from its launcher as any program does, and so can load libfabric.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fmt, thread};

use nix::unistd::dup2_stdout;
use serde::de::DeserializeOwned;

use super::rank;
use crate::base::Settings;
use crate::launch::{Embedded, Failure, Job, NodeList, Program, SignalPolicy, preview, program_file};

/// The argument that asks for [`as_rank`].
pub const AS_RANK: &str = "--selftest-rank";
const ACROSS: &str = "across";

/// Where a subcommand's jobs run.
pub struct JobRunner<'a> {
    settings: Settings,
    pub ranks: usize,
    pub nodes: usize,
    /// What the ranks load, if they span nodes.
    embedded: Option<&'a Embedded>,
}

impl<'a> JobRunner<'a> {
    /// This machine, whatever the settings say of others.
    pub fn local(settings: &Settings) -> Result<Self, Failure> {
        let ranks = preview(settings)?.0.peers().len();
        Ok(Self { settings: settings.clone(), ranks, nodes: 1, embedded: None })
    }

    /// The nodes that the settings or a scheduler name.
    pub fn new(settings: &Settings, embedded: &'a Embedded) -> Result<Self, Failure> {
        let (nodes, ranks) = resolve_hosts(settings)?;
        let mut runner = match nodes {
            Some(NodeList { nodes }) => {
                let ranks = nodes.iter().map(|node| node.ranks.len()).sum();
                Self { settings: settings.clone(), ranks, nodes: nodes.len(), embedded: Some(embedded) }
            }
            None => Self::local(&Settings { ranks, ..settings.clone() })?,
        };
        if let Some(nodes @ 2..) = settings.virtual_nodes {
            runner.ranks = ranks.unwrap_or(runner.ranks.max(nodes));
            (runner.nodes, runner.embedded) = (nodes.min(runner.ranks), Some(embedded));
        }
        runner.embedded.map_or(Ok(()), Embedded::require).map_err(|cause| Failure::new(1, cause))?;
        Ok(runner)
    }

    /// The arguments that make this executable a rank which does `words`.
    pub fn rank_args(&self, words: &[&str]) -> Vec<String> {
        let (across, size) = ((self.nodes > 1).then_some(ACROSS), self.ranks.to_string());
        let all = [AS_RANK].into_iter().chain(across).chain([&*size]).chain(words.iter().copied());
        all.map(str::to_owned).collect()
    }

    pub fn run(&self, args: &[String]) -> Result<(), Failure> {
        let this_file = env::current_exe().map_err(|cause| {
            Failure::new(1, format!("cannot find this executable through /proc: {cause}"))
        })?;
        let argv = [this_file.into()].into_iter().chain(args.iter().map(OsString::from)).collect();
        // On each node this is the launcher there, wherever its file is.
        let file = self.embedded.map(|_| "/proc/self/exe".into());
        let settings = Settings { ranks: Some(self.ranks), ..self.settings.clone() };
        let nodes = if self.embedded.is_some() { resolve_hosts(&settings)?.0 } else { None };
        let programs = vec![Program { argv, file, ranks: settings.ranks, ..Default::default() }];
        Job { settings, programs, nodes }.run(SignalPolicy::Leave, self.embedded)
    }

    /// Like [`Self::run`], and takes each line of the job's output for a report in JSON. The ranks' output is
    /// no terminal, so the caller draws the progress bar. Meanwhile nothing else may use stdout.
    pub fn run_with_reports<T: DeserializeOwned>(
        &mut self,
        args: &[String],
        receive: impl FnMut(T) + Send,
    ) -> Result<(), Failure> {
        let plain = &mut self.settings;
        (plain.label, plain.tag_output, plain.stdout, plain.output_filename) = (false, false, None, None);
        (plain.prepend_pattern, plain.timestamp_output) = (None, false);
        let failed = |cause: io::Error| Failure::new(1, format!("cannot take the job's output: {cause}"));
        let (reports, writer) = io::pipe().map_err(failed)?;
        let stdout = io::stdout().as_fd().try_clone_to_owned().map_err(failed)?;
        dup2_stdout(writer).map_err(|cause| failed(cause.into()))?;
        thread::scope(|threads| {
            let lines = BufReader::new(reports).split(b'\n').map_while(Result::ok);
            // A library that the ranks load may print too.
            threads.spawn(|| lines.filter_map(|line| serde_json::from_slice(&line).ok()).for_each(receive));
            let ended = self.run(args);
            // This closes the pipe, which ends the reports.
            dup2_stdout(stdout).map_err(|cause| failed(cause.into()))?;
            ended
        })
    }
}

impl fmt::Display for JobRunner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ranks, self.nodes) {
            (1, _) => write!(f, "1 rank"),
            (ranks, 1) => write!(f, "{ranks} ranks"),
            (ranks, nodes) => write!(f, "{ranks} ranks on {nodes} nodes"),
        }
    }
}

/// The job's hosts unless it has only this one, and its size if that or the settings tell it.
fn resolve_hosts(settings: &Settings) -> Result<(Option<NodeList>, Option<usize>), Failure> {
    let mut own = [settings.clone()];
    let nodes = NodeList::map_ranks(settings, &mut own, &|name| env::var_os(name)).map_err(Failure::usage)?;
    Ok((nodes, own[0].ranks))
}

/// Prints what works on this machine, as two ranks find that load libraries like any program's.
pub fn probe_machine(embedded: &Embedded) -> Result<(), Failure> {
    embedded.require().map_err(|cause| Failure::new(1, cause))?;
    let Settings { libfabric, no_kernel_copy, .. } = Settings::from_env().map_err(Failure::usage)?;
    let settings =
        Settings { host: Some("localhost:2".into()), libfabric, no_kernel_copy, ..Settings::default() };
    let runner = JobRunner { settings, ranks: 2, nodes: 1, embedded: Some(embedded) };
    runner.run(&[AS_RANK, ACROSS, "2", rank::PROBE, "all"].map(str::to_owned))
}

/// Is a rank of `smoke-test` or `bench`. The words are those after [`AS_RANK`].
pub fn as_rank(embedded: &Embedded, words: &[OsString]) -> Result<(), Failure> {
    let words: Vec<_> = words.iter().filter_map(|word| word.to_str()).collect();
    let Some(words) = words.strip_prefix(&[ACROSS]) else {
        return rank::run(&words).map_err(|cause| Failure::new(1, cause));
    };
    let exec = |file: File| {
        Command::new(format!("/proc/self/fd/{}", file.as_raw_fd())).arg0("rmpirun").args(words).exec()
    };
    let cause = program_file(b"rmpirun", embedded.selftest).map_or_else(|cause| cause, exec);
    let need = "across nodes a rank needs glibc's dynamic loader";
    Err(Failure::new(1, format!("{need}, and did not start: {cause}")))
}
