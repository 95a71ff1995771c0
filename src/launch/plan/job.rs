//! A job as the user asks for it.

use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

use crate::base::Settings;
use crate::job::RankTicket;
use crate::job::control::ticket;
use crate::launch::Environment;

/// The number of the job that a launcher was started for. Spawned ones follow.
pub const FIRST: usize = 0;

/// What to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The settings of the whole job. Those for one program are in its [`Program`].
    pub settings: Settings,
    /// The programs, in the order of their ranks.
    pub programs: Vec<Program>,
    /// The machines of the ranks, unless all are on this one.
    #[serde(skip)]
    pub nodes: Option<NodeList>,
}

/// One of a job's programs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its name and its arguments.
    pub argv: Vec<OsString>,
    /// The file to execute, if it is not to be found by that name.
    pub file: Option<std::path::PathBuf>,
    /// Where to look for that name before `PATH`.
    pub search_path: Option<OsString>,
    /// How many ranks run it. The default is one for each core, or one if there are other programs.
    pub ranks: Option<usize>,
    /// The directory that it runs in.
    pub wdir: Option<OsString>,
    /// Variables to set for it. One without a value keeps the launcher's.
    pub export: Vec<(OsString, Option<OsString>)>,
}

/// Whether the launcher passes signals on to the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalPolicy {
    /// It does. This is for a process whose one thread runs the job.
    Forward,
    /// It leaves them to the process around it. If that dies of one, so do the ranks.
    Leave,
}

/// The nodes of a job, in the order of their first ranks.
#[derive(Clone, Debug)]
pub struct NodeList {
    /// No host is there twice.
    pub nodes: Vec<Node>,
}

/// A machine that has some of a job's ranks.
#[derive(Clone, Debug)]
pub struct Node {
    /// What messages call it.
    pub name: String,
    /// Its world ranks, rising. It has at least one.
    pub ranks: Vec<u32>,
    pub method: StartMethod,
}

/// How a process is started on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartMethod {
    /// It is this machine.
    Direct,
    /// Through ssh, or what `--remote-shell` names.
    Shell,
    /// As a step of the Slurm job that this process is in. With the node's GPUs, if it has to ask for those.
    Srun(Option<usize>),
    /// As a task of its job under LSF.
    Blaunch,
    /// The same under Grid Engine.
    Qrsh,
    /// By the broker of Flux with this rank.
    Flux(usize),
}

/// The names for a rank's number and for the count of ranks, in the job and then on its node. Each has ours, and for
/// scripts that of MPICH and Intel MPI, and Open MPI's.
pub const RANK_VARIABLES: [&[&str]; 2] = [
    &["RMPI_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"],
    &["RMPI_LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK"],
];
pub const SIZE_VARIABLES: [&[&str]; 2] = [
    &["RMPI_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"],
    &["RMPI_LOCAL_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"],
];

/// The launcher's environment without any identity that it inherited, and with the program's own variables.
pub fn environment(program: &Program) -> Environment {
    let mut environment: Environment =
        std::env::vars_os().filter(|(name, value)| !ticket::is_identity(name, value)).collect();
    // Python would hold lines back from a pipe, and lose them when the job is stopped.
    environment.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
    environment
        .extend(program.export.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))));
    for name in RANK_VARIABLES.into_iter().flatten().copied().chain([RankTicket::VARIABLE]) {
        environment.remove(OsStr::new(name));
    }
    environment
}
