//! Answers `rmpirun status`, on an abstract socket that serves only its own user.
//!
//! The answer is JSON in a memfd, so that the launcher never waits for a reader, and releases can read each other's.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::sample::RankSample;
use crate::job::control::{packet, socket, ticket};
use crate::job::wait_graph::{self, RankState};

/// The most callers that are served at once.
const CALLERS: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct JobStatus {
    pub pid: u32,
    pub command: String,
    pub seconds: f64,
    pub ranks: Vec<StatusLine>,
    /// The ranks as a report has them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub report: String,
}

#[derive(Serialize, Deserialize)]
pub struct StatusLine {
    job: usize,
    rank: u32,
    pid: Option<i32>,
    /// Its node, if the job has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    state: String,
    detail: String,
}

pub fn socket_prefix() -> String {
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
        let unique: u64 = ticket::random().ok()?;
        socket::listen(&format!("{}{}/{unique:x}", socket_prefix(), std::process::id())).ok()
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
        let reports: Vec<_> = ranks.iter().map(|rank| rank.report.clone()).collect();
        let line = |RankSample { report: rank, pid, host }: &RankSample| {
            let state = match rank.state {
                RankState::Starting => "starting",
                RankState::Outside => "running",
                RankState::In(_) => "busy",
                RankState::Waiting(_) => "waiting",
                RankState::Finalized => "finalized",
                RankState::Ended => "ended",
            };
            let (state, detail) = (state.into(), rank.state.words());
            StatusLine { job: rank.job, rank: rank.id.1, pid: *pid, host: host.clone(), state, detail }
        };
        let status = JobStatus {
            pid: std::process::id(),
            command: command.into(),
            seconds: age.as_millis() as f64 / 1e3,
            ranks: ranks.iter().map(line).collect(),
            report: wait_graph::report(&reports),
        };
        let text = serde_json::to_vec(&status).expect("a status is plain data");
        for caller in self.callers.drain(..) {
            let _ = packet::send_with_contents(caller.as_fd(), b"\n", &text);
        }
    }
}
