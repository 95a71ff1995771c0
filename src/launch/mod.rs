//! The launcher: it starts a job's ranks, carries their stdio, and ends them together.
//!
//! A job runs in one event loop on the calling thread. Messages between ranks never pass through here. Several threads
//! may each run a job: all that is changed process-wide is the soft limit on open files, and only upwards.
//!
//! Each part imports only from those below it.
//!
//! | | |
//! |---|---|
//! | `cli` | reads the command line and the scheduler's allocation into a [`Job`] |
//! | `cluster` | a job on several nodes: the head, and an agent on each node |
//! | [`supervise`] | the event loop of one node, and each job's life in it |
//! | [`server`] | what ranks ask of their launcher: joining, spawning, connecting, names, PMI |
//! | [`report`] | failures, deadlocks, status and profiles, for the user |
//! | [`stdio`] | input and output |
//! | [`process`] | starts, signals and reaps processes |
//! | [`plan`] | settles all that the ranks start with, before any does |
//! | [`preload`] | makes programs load the launcher's libraries |
//! | [`events`], [`failure`] | the epoll set, and the launcher's error |

// Without `cli` only `rmpi::launch` is left, which uses a part of the rest.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod cluster;
mod events;
mod failure;
mod plan;
mod preload;
mod process;
mod report;
mod server;
mod stdio;
mod supervise;

pub use self::failure::Failure;
pub use self::plan::job::{Job, Program, SignalPolicy};
#[cfg(feature = "cli")]
pub use self::{
    cli::args::{Invocation, parse},
    cli::foreign::{help_on_launchers, nearest},
    cli::options::{
        JobOptions, abridged, help, help_on_options, on_one_machine, with_job_options, with_two_dashes,
    },
    cli::status::StatusCommand,
    cluster::{AGENT, serve as serve_node},
    plan::ranks::preview,
    preload::embedded::{Bundled, Carried, link_name},
    preload::loader::{file_offset, prepend, program_file, serve_from_disk, shared_path},
    supervise::singleton::serve_singleton,
};

// What many of the parts use.
pub use self::events::{
    ARRIVAL, Events, READABLE, READABLE_ONCE, ROOM, Source, WRITABLE_ONCE, pipe, unblock, within,
};
pub use self::failure::{printable, this_host};
pub use self::plan::hosts::HostEntry;
pub use self::plan::job::{FIRST, Node, NodeList, StartMethod};
pub use self::plan::job_plan::{ExecImage, JobPlan, NodeShare};
pub use self::preload::embedded::Embedded;
pub use self::preload::loader::{Environment, Loader};
pub use self::process::group::{Exit, ProcessGroup};
pub use self::process::inspect::{Processes, Response, ancestors};
pub use self::process::oom::OomKills;
pub use self::process::signals::{Deadline, ENDING, Interruption, LINGER, Received, Signals};
pub use self::process::spawn::{FileLimit, Process, SPARE_FILES, Spawner};
pub use self::report::fault::{ALONE, Fault, MIXED, TIMED_OUT, signal_status};
pub use self::report::findings::{Findings, LocatedFinding};
pub use self::report::monitor::{Diagnosis, Monitor, TICK};
pub use self::report::profile::{LogPiece, LogSource, Recorder};
pub use self::report::sample::{MonitoredRank, ProbeCommand, Sample};
pub use self::server::process_table::{Claimant, ProcessTable, RankEntry};
pub use self::server::spawned::SpawnHandshake;
pub use self::stdio::output::JobOutput;
pub use self::supervise::frontend::{Frontend, Launcher};
pub use self::supervise::running::state::{Cause, RunningJob, Startup};
