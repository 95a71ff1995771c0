//! A node as the head has it: its channel, how far it has come, and the message for its loss.

use std::time::{Duration, Instant};

use super::channel::Break;
use super::protocol::ToAgent;
use super::starter::{HeadEnd, KEPT, READY, Starter};
use crate::job::VersionTag;
use crate::launch::{Exit, Failure, Fault, Node};

/// So many lines are shown of the end of what a remote shell prints.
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
    pub channel: HeadEnd,
    pub phase: Phase,
    /// The lines for `--report-bindings`.
    pub bindings: String,
    pub failure: Option<Failure>,
    pub starter: Starter,
    /// How much of the executable has gone, since the node has asked for it.
    sent: Option<usize>,
}

impl RemoteNode {
    pub fn new(node: Node, starter: Starter, channel: HeadEnd) -> Self {
        let (phase, bindings) = (Phase::Starting, String::new());
        Self { node, channel, phase, bindings, failure: None, starter, sent: None }
    }

    /// Writes as much of the executable as the channel takes, if the node waits for it.
    pub fn send_file(&mut self, file: &[u8]) {
        const PIECE: usize = 256 << 10;
        self.sent = self.sent.or_else(|| self.channel.skip_past(READY).then_some(0));
        let Some(sent) = &mut self.sent else { return };
        self.channel.flush();
        while *sent < file.len() && !self.channel.is_sending() {
            let piece = &file[*sent..file.len().min(*sent + PIECE)];
            *sent += piece.len();
            self.channel.prepare(piece);
        }
    }

    /// Sends a message, if an agent is there to take it.
    pub fn send(&mut self, message: &ToAgent) {
        if (Phase::SettingUp..Phase::Done).contains(&self.phase) {
            self.channel.send(message);
        }
    }

    /// Waits for the starter to end, but not past the deadline, nor if the channel to it has failed.
    pub fn await_exit(&mut self, deadline: Instant) -> Option<Exit> {
        let is_closed = matches!(self.channel.broken, Some(Break::Closed));
        self.starter.await_exit(if is_closed { deadline } else { Instant::now() })
    }

    /// Why the node is lost, with what its remote shell has printed. `exit` is how that has ended.
    pub fn loss(&mut self, exit: Option<Exit>, timeout: Duration) -> Failure {
        self.starter.read_stderr();
        let (name, seconds, ours) = (&self.node.name, timeout.as_secs_f64(), VersionTag::ours());
        let why = match (self.channel.broken, exit) {
            (Some(Break::Silent), _) => format!("it has not answered for {seconds} s (--link-timeout)"),
            (Some(Break::Foreign(theirs)), _) => {
                format!("it has {theirs}, and this is {ours}; put the same rmpirun on all nodes")
            }
            (Some(Break::Garbled), _) => "what comes from there is not what rmpirun sends".into(),
            (_, Some(exit)) => format!("{} {}", self.starter.name, Fault::Ended(exit).describe(None)),
            (_, None) => "the connection has closed".into(),
        };
        let what = if self.channel.greeted { "lost node" } else { "cannot start rmpirun on" };
        let mut message = format!("{what} {name}: {why}");
        let banner = self.channel.banner();
        for printed in [&banner[banner.len().saturating_sub(KEPT)..], &self.starter.printed] {
            let text = String::from_utf8_lossy(printed);
            let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            for line in &lines[lines.len().saturating_sub(LINES)..] {
                message += &format!("\n  {name}: {}", line.replace(char::is_control, " "));
            }
        }
        Failure::new(1, message)
    }
}
