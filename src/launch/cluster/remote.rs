//! A node as the head has it: the process that leads there, its channel, and the words for its loss.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::rc::Rc;
use std::time::{Duration, Instant};

use memmap2::Mmap;
use nix::unistd::read;

use super::channel::{AgentChannel, Break};
use super::protocol::{ToAgent, ToHead};
use super::remote_shell;
use super::starter::{self, Started};
use crate::job::control::codec::VersionTag;
use crate::job::control::packet::retry;
use crate::launch::events::{ARRIVAL, Events, Source, unblock};
use crate::launch::failure::Failure;
use crate::launch::plan::job::Node;
use crate::launch::process::group::Exit;
use crate::launch::report::fault::Fault;

/// So much is kept of the end of what a remote shell prints, and so many lines are shown.
const KEPT: usize = 2 << 10;
const LINES: usize = 8;

/// How far a node has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Starting,
    SettingUp,
    Ready,
    Running,
    Idle,
    /// It has told its outcome, or is lost.
    Done,
}

/// Dropping it leaves no process here, and an agent that still runs sees its channel close.
pub struct RemoteNode {
    pub node: Node,
    pub channel: AgentChannel<ToAgent, ToHead>,
    pub phase: Phase,
    /// The lines for `--report-bindings`.
    pub bindings: String,
    pub failure: Option<Failure>,
    child: Child,
    /// What messages call that process.
    carrier: String,
    stderr: OwnedFd,
    printed: Vec<u8>,
    /// The executable for the node, and how much of it has gone since the node has asked for it.
    file: Option<Rc<Mmap>>,
    sent: Option<usize>,
}

impl RemoteNode {
    pub fn new(node: Node, started: Started, index: usize, events: &Events) -> io::Result<Self> {
        let Started { mut child, name: carrier, script, file } = started;
        let stdio = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = stdio.expect("an agent is started with pipes");
        let (channel, stderr) =
            (AgentChannel::new(stdout.into(), stdin.into(), index)?, OwnedFd::from(stderr));
        let (bindings, failure, printed, sent) = Default::default();
        let mut remote = Self {
            node,
            channel,
            phase: Phase::Starting,
            bindings,
            failure,
            child,
            carrier,
            stderr,
            printed,
            file,
            sent,
        };
        unblock(&remote.stderr).and(events.watch(&remote.stderr, ARRIVAL, Source::Channel, index))?;
        remote.channel.watch(events)?;
        remote.channel.prepare(&script);
        Ok(remote)
    }

    /// Writes as much of the executable as the channel takes, if the node waits for it.
    pub fn send_file(&mut self) {
        const PIECE: usize = 256 << 10;
        let Some(file) = &self.file else { return };
        self.sent = self.sent.or_else(|| self.channel.skip_past(remote_shell::READY).then_some(0));
        let Some(sent) = &mut self.sent else { return };
        self.channel.flush();
        while *sent < file.len() && !self.channel.is_sending() {
            let piece = &file[*sent..file.len().min(*sent + PIECE)];
            *sent += piece.len();
            self.channel.prepare(piece);
        }
    }

    /// Sends a message, if an agent is there to take it.
    pub fn tell(&mut self, message: &ToAgent) {
        if (Phase::SettingUp..Phase::Done).contains(&self.phase) {
            self.channel.send(message);
        }
    }

    /// Reads what the remote shell has printed. One that never stops is read on at the next tick.
    pub fn read_stderr(&mut self) {
        let mut buffer = [0; 16 << 10];
        for _ in 0..16 {
            let Ok(len @ 1..) = retry(|| read(&self.stderr, &mut buffer)) else { return };
            self.printed.extend_from_slice(&buffer[..len]);
            self.printed.drain(..self.printed.len().saturating_sub(KEPT));
        }
    }

    /// Waits for the process to end, but not past the deadline, nor if the channel to it has failed.
    pub fn await_exit(&mut self, deadline: Instant) -> Option<Exit> {
        let mut pause = Duration::from_micros(100);
        loop {
            if let Some(status) = self.child.try_wait().ok()? {
                return status
                    .code()
                    .map(|code| Exit::Code(code as u8))
                    .or(status.signal().map(Exit::Signal));
            }
            if Instant::now() >= deadline || !matches!(self.channel.broken, Some(Break::Closed)) {
                return None;
            }
            std::thread::sleep(pause);
            pause = Duration::from_millis(10).min(pause * 2);
        }
    }

    /// Why the node is lost, with what its remote shell has printed. `exit` is how that has ended.
    pub fn loss(&mut self, exit: Option<Exit>, timeout: Duration) -> Failure {
        self.read_stderr();
        let (name, seconds) = (&self.node.name, timeout.as_secs_f64());
        let why = match (self.channel.broken, exit) {
            (Some(Break::Silent), _) => format!("it has not answered for {seconds} s (--link-timeout)"),
            (Some(Break::Foreign(theirs)), _) => {
                format!(
                    "it has {theirs}, and this is {}; put the same rmpirun on all nodes",
                    VersionTag::ours()
                )
            }
            (Some(Break::Garbled), _) => "what comes from there is not what rmpirun sends".into(),
            (_, Some(exit)) => format!("{} {}", self.carrier, Fault::Ended(exit).describe(None)),
            (_, None) => "the connection has closed".into(),
        };
        let mut message = match self.channel.is_open() {
            true => format!("lost node {name}: {why}"),
            false => format!("cannot start rmpirun on {name}: {why}"),
        };
        let banner = self.channel.banner();
        for printed in [&banner[banner.len().saturating_sub(KEPT)..], &self.printed] {
            let text = String::from_utf8_lossy(printed);
            let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            for line in &lines[lines.len().saturating_sub(LINES)..] {
                message += &format!("\n  {name}: {}", line.replace(char::is_control, " "));
            }
        }
        Failure::new(1, message)
    }
}

impl Drop for RemoteNode {
    fn drop(&mut self) {
        starter::end(&self.node, &mut self.child);
    }
}
