//! `rmpirun status`: asks the launchers of this user how their ranks stand.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::job::control::{packet, socket};
use crate::launch::Failure;
use crate::launch::report::status::{JobStatus, socket_prefix};

/// How long a caller waits for a launcher, which may be suspended.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Shows where each rank of a running job stands.
#[derive(clap::Args)]
pub struct StatusCommand {
    /// The process id of the job's rmpirun (default: all your jobs)
    pid: Option<i32>,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
}

impl StatusCommand {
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
            let json =
                |job| serde_json::to_string(&JobStatus { report: String::new(), ..job }).expect("plain data");
            let line = |job: JobStatus| if self.json { json(job) } else { job.text() };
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
        let (sockets, prefix) = (String::from_utf8_lossy(&sockets), socket_prefix());
        let names = sockets.lines().filter_map(|line| line.split_once(" @")).map(|(_, name)| name);
        let mut names: Vec<_> = names.filter(|name| name.starts_with(&prefix)).collect();
        names.sort_unstable();
        names.dedup();
        let dial = |name: &str| {
            let pid = name[prefix.len()..].split_once('/')?.0.parse().ok()?;
            self.pid.is_none_or(|wanted| wanted == pid).then(|| Some((pid, socket::try_dial(name).ok()?)))?
        };
        let mut servers: Vec<_> = names.into_iter().filter_map(dial).collect();
        servers.sort_by_key(|server| server.0);
        servers.into_iter().filter_map(|(pid, server)| JobStatus::fetch(pid, &server).transpose()).collect()
    }
}

impl JobStatus {
    /// `None` if the job has just ended.
    fn fetch(pid: i32, server: &OwnedFd) -> Result<Option<Self>, Failure> {
        let failure = |cause: &dyn std::fmt::Display| {
            Failure::new(1, format!("cannot ask the job of process {pid}: {cause}"))
        };
        socket::await_readable(server, Some(Instant::now() + TIMEOUT))
            .map_err(|_| failure(&"it does not answer, and may be suspended"))?;
        let Ok((_, Some(file))) = packet::receive(server.as_fd()) else { return Ok(None) };
        let mut text = Vec::new();
        File::from(file).read_to_end(&mut text).map_err(|cause| failure(&cause))?;
        serde_json::from_slice(&text).map(Some).map_err(|cause| failure(&cause))
    }

    fn text(&self) -> String {
        let Self { pid, command, seconds, report, .. } = self;
        format!("job {pid} ({}), running for {seconds:.0} s{report}", command.replace(char::is_control, " "))
    }
}
