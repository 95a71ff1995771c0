//! Starts a job's ranks, carries their stdio, and ends them together.
//!
//! [`args`] reads a [`Job`], [`plan`] settles all that can go wrong beforehand, and [`supervise`] runs it
//! in one loop on the calling thread. Messages between ranks never pass through here. Several threads
//! may each run a job: all that is changed process-wide is the soft limit on open files, and only upwards.
//! In a job on several [`nodes`], each has such a launcher for its own ranks.

mod cli;
mod cluster;
mod events;
mod plan;
mod preload;
mod process;
mod report;
mod server;
mod stdio;
mod supervise;

use std::ffi::OsString;
use std::fmt;
use std::io::Write;

use serde::{Deserialize, Serialize};

pub use cli::args::{Invocation, parse};
pub use cli::options::{
    JobOptions, abridged, help, help_on_options, on_one_machine, with_job_options, with_two_dashes,
};
pub use cluster::{AGENT, serve as serve_node};
pub use plan::hosts::NodeList;
pub use plan::job_plan::preview;
pub use preload::embedded::{Bundled, Carried, Embedded, link_name};
pub use preload::loader::{Loader, file_offset, program_file, shared_path};
pub use report::status::Status;
pub use supervise::singleton::{SINGLETON, serve_singleton};

use self::plan::job_plan;
use self::plan::job_plan::JobPlan;
use self::report::profile::Recorder;
use self::stdio::output::Output;
use self::stdio::redirect::Redirection;
use self::supervise::{FIRST, Supervisor};
use crate::base::Settings;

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
    /// How many ranks run it. The default is one for each core, or one if there are other programs.
    pub ranks: Option<usize>,
    /// The folder that it runs in.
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

/// Why a job did not start, or did not end well.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The exit status for it. Only an abort with code 0 gives 0.
    pub status: u8,
    /// One line and any details below it, or nothing where there is no reader for it.
    pub message: String,
    /// The rank at fault, if one is.
    pub rank: Option<usize>,
}

impl Failure {
    /// A failure with this exit status.
    pub fn new(status: u8, message: impl fmt::Display) -> Self {
        Self { status, message: message.to_string(), rank: None }
    }

    /// Bad options.
    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(2, message)
    }
}

impl Job {
    /// Runs the job with this process's stdio, and returns when it is over. With `embedded`, programs that
    /// ask for MPICH's library get that one. This program must answer to [`AGENT`], for a job on several nodes.
    pub fn run(&self, signals: SignalPolicy, embedded: Option<&Embedded>) -> Result<(), Failure> {
        let roll = match self.settings.virtual_nodes {
            Some(2..) => {
                NodeList::virtual_nodes(job_plan::virtual_nodes(&self.settings, job_plan::size(self)?))
            }
            _ => self.nodes.clone(),
        };
        match roll {
            Some(NodeList { nodes }) => {
                cluster::lead(self, nodes, signals == SignalPolicy::Forward, embedded.is_some())
            }
            None => self.run_here(signals, embedded),
        }
    }

    /// The same on this machine as one node, whatever the settings say.
    pub(crate) fn run_here(&self, signals: SignalPolicy, embedded: Option<&Embedded>) -> Result<(), Failure> {
        let failed = |cause| Failure::new(1, format!("cannot start the job: {cause}"));
        let loader = embedded.map(Loader::new).transpose().map_err(failed)?;
        let plan = JobPlan::new(self, loader.as_ref())?;
        if self.settings.report_bindings {
            let _ = std::io::stderr().write_all(plan.describe_bindings().as_bytes());
        }
        let forward = signals == SignalPolicy::Forward;
        if self.settings.debug.is_some() && !forward {
            return Err(Failure::usage("--debug and RMPI_DEBUG need the job to be started by rmpirun"));
        }
        let recorder = Recorder::new(self)?;
        Redirection::new(&self.settings).prepare(FIRST, plan.size()).map_err(Failure::usage)?;
        let output = Output::new(&plan.settings).map_err(failed)?;
        let mut supervisor =
            Supervisor::new(&plan.settings, loader.as_ref(), forward, output).map_err(failed)?;
        supervisor.start(plan, recorder).map_err(failed)?;
        supervisor.run()
    }
}

/// This machine's name, for reports.
fn host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().replace(char::is_control, "?")
}
