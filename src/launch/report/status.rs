//! `rmpirun status`, and the launcher's desk that answers it.
//!
//! The desk is a socket with no file, which serves only its own user. Its answer is JSON in a memfd, so
//! that the launcher never waits for a reader, and releases can read each other's.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nix::poll::PollFlags;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::sample::RankSample;
use crate::job::control::{codec, socket, ticket};
use crate::job::wait_graph::{self, RankState};
use crate::launch::Failure;

/// The most callers that are served at once.
const CALLERS: usize = 8;
/// How long a caller waits for a launcher, which may be suspended.
const PATIENCE: Duration = Duration::from_secs(5);

/// Shows where each rank of a running job stands.
#[derive(clap::Args)]
pub struct Status {
    /// The process id of the job's rmpirun (default: all your jobs)
    pid: Option<i32>,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, Deserialize)]
struct JobStatus {
    pid: u32,
    command: String,
    seconds: f64,
    ranks: Vec<StatusLine>,
    /// The ranks as a report has them.
    #[serde(skip_serializing_if = "String::is_empty")]
    report: String,
}

#[derive(Serialize, Deserialize)]
struct StatusLine {
    job: usize,
    rank: u32,
    pid: Option<i32>,
    /// Its node, if the job has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    state: String,
    detail: String,
}

fn prefix() -> String {
    format!("rmpi-status/{}/", geteuid())
}

#[derive(Default)]
pub struct StatusServer {
    /// Opened at the first look, so that a short job does not pay for it.
    socket: Option<OwnedFd>,
    callers: Vec<OwnedFd>,
}

impl StatusServer {
    fn open() -> Option<OwnedFd> {
        // Processes in different PID namespaces may have one number.
        socket::listen(&format!("{}{}/{:x}", prefix(), std::process::id(), ticket::random::<u64>().ok()?))
            .ok()
    }

    /// Lets callers in, and says whether any wait.
    pub fn admit(&mut self) -> bool {
        self.socket = self.socket.take().or_else(Self::open);
        let callers = std::iter::from_fn(|| socket::accept(self.socket.as_ref()?.as_fd()).ok());
        self.callers.extend(callers.take(CALLERS).flatten().map(|caller| caller.socket));
        self.has_callers()
    }

    pub fn has_callers(&self) -> bool {
        !self.callers.is_empty()
    }

    /// Answers those that were admitted. One that has gone is no concern of the job's.
    pub fn serve(&mut self, command: &str, age: Duration, ranks: &[RankSample]) {
        if self.callers.is_empty() {
            return;
        }
        let standings: Vec<_> = ranks.iter().map(|rank| rank.report.clone()).collect();
        let line = |RankSample { report: rank, pid, host }: &RankSample| {
            let state = match rank.state {
                RankState::Starting => "starting",
                RankState::Outside => "running",
                RankState::In(_) => "busy",
                RankState::Waiting(_) => "waiting",
                RankState::Finalized => "finalized",
                RankState::Ended => "ended",
            };
            StatusLine {
                job: rank.job,
                rank: rank.id.1,
                pid: *pid,
                host: host.clone(),
                state: state.into(),
                detail: rank.state.words(),
            }
        };
        let snapshot = JobStatus {
            pid: std::process::id(),
            command: command.into(),
            seconds: age.as_millis() as f64 / 1e3,
            ranks: ranks.iter().map(line).collect(),
            report: wait_graph::report(&standings),
        };
        let text = serde_json::to_vec(&snapshot).expect("a snapshot is plain data");
        for caller in self.callers.drain(..) {
            let _ = Self::reply(&caller, &text);
        }
    }

    fn reply(caller: &OwnedFd, text: &[u8]) -> io::Result<()> {
        let mut file = File::from(memfd_create(c"rmpi-status", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(text)?;
        file.rewind()?;
        Ok(codec::send(caller.as_fd(), [b"\n", &[]], Some(file.as_fd()))?)
    }
}

impl Status {
    /// Prints once, or on a terminal until the jobs have ended.
    pub fn run(self) -> Result<(), Failure> {
        let mut jobs = self.jobs()?;
        if jobs.is_empty() {
            let which = self.pid.map_or("no job of yours is running".into(), |pid| {
                format!("process {pid} is not the rmpirun of a running job of yours")
            });
            return Err(Failure::new(1, which));
        }
        if self.json || !io::stdout().is_terminal() {
            let line = |job: JobStatus| match self.json {
                true => {
                    serde_json::to_string(&JobStatus { report: String::new(), ..job }).expect("plain data")
                }
                false => job.text(),
            };
            // A reader that has left wants no more.
            let _ = jobs.into_iter().try_for_each(|job| writeln!(io::stdout(), "{}", line(job)));
            return Ok(());
        }
        let style = ProgressStyle::with_template("{msg}").expect("a valid template");
        let screen = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()).with_style(style);
        while !jobs.is_empty() {
            screen.set_message(jobs.iter().map(JobStatus::text).collect::<Vec<_>>().join("\n"));
            jobs = self.jobs()?;
        }
        screen.finish_with_message(format!("{}\nended", screen.message()));
        Ok(())
    }

    fn jobs(&self) -> Result<Vec<JobStatus>, Failure> {
        let sockets = fs::read("/proc/net/unix")
            .map_err(|cause| Failure::new(1, format!("cannot list the jobs: {cause}")))?;
        let (sockets, prefix) = (String::from_utf8_lossy(&sockets), prefix());
        let names = sockets.lines().filter_map(|line| line.split_once(" @")).map(|(_, name)| name);
        let mut names: Vec<_> = names.filter(|name| name.starts_with(&prefix)).collect();
        names.sort_unstable();
        names.dedup();
        let dial = |name: &str| {
            let pid = name[prefix.len()..].split_once('/')?.0.parse().ok();
            Some((
                pid.filter(|&pid| self.pid.is_none_or(|wanted| wanted == pid))?,
                socket::try_dial(name).ok()?,
            ))
        };
        let mut desks: Vec<_> = names.into_iter().filter_map(dial).collect();
        desks.sort_by_key(|desk| desk.0);
        desks.into_iter().filter_map(|(pid, desk)| JobStatus::fetch(pid, &desk).transpose()).collect()
    }
}

impl JobStatus {
    /// `None` if the job has just ended.
    fn fetch(pid: i32, desk: &OwnedFd) -> Result<Option<Self>, Failure> {
        let failure = |cause: &dyn std::fmt::Display| {
            Failure::new(1, format!("cannot ask the job of process {pid}: {cause}"))
        };
        socket::await_ready(desk.as_fd(), PollFlags::POLLIN, Some(Instant::now() + PATIENCE))
            .map_err(|_| failure(&"it does not answer, and may be suspended"))?;
        let Ok((_, Some(file))) = codec::receive(desk.as_fd()) else { return Ok(None) };
        let mut text = Vec::new();
        File::from(file).read_to_end(&mut text).map_err(|cause| failure(&cause))?;
        serde_json::from_slice(&text).map(Some).map_err(|cause| failure(&cause))
    }

    fn text(&self) -> String {
        let Self { pid, command, seconds, report, .. } = self;
        format!("job {pid} ({}), running for {seconds:.0} s{report}", command.replace(char::is_control, " "))
    }
}
