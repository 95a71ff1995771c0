//! How the head ends a job on all nodes, and what it then tells the user.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Head;
use crate::base::settings::GRACE;
use crate::launch::Failure;
use crate::launch::cluster::channel::Break;
use crate::launch::cluster::protocol::ToAgent;
use crate::launch::cluster::remote::Phase;
use crate::launch::process::signals::{Deadline, ENDING, Sender, Signals};
use crate::launch::report::fault::{ended_by, others_stopped, signal_status};

/// How long after an agent the head gives up, and how long a remote shell has to follow its agent.
const MARGIN: Duration = Duration::from_secs(1);

/// Why the job ends before its time.
pub enum Cause {
    /// This node's outcome says why.
    Node(usize),
    Lost(usize),
    Own(Failure),
}

impl Head<'_> {
    /// When to wait no longer, after a signal.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.interruption.give_up.map(|due| due + MARGIN)
    }

    /// Notes a cause if it is the first, and stops the job. After a signal the ranks keep their time of grace.
    pub(super) fn fail(&mut self, cause: Cause) {
        if self.cause.is_some() {
            return;
        }
        self.cause = Some(cause);
        if self.interruption.pending().is_some() {
            self.interruption.set(Deadline::After(GRACE), Instant::now());
        }
        self.tell_all(Some(ToAgent::Stop));
        self.abandon_callers();
    }

    /// Waits no more for nodes that have no agent yet.
    fn abandon_callers(&mut self) {
        self.remotes.iter_mut().filter(|remote| remote.phase == Phase::Called).for_each(|remote| {
            remote.channel.give_up(Break::Silent);
            remote.phase = Phase::Done;
        });
    }

    pub(super) fn forward_signal(&mut self, now: Instant) {
        let Some((signal, sender)) = self.signals.as_ref().and_then(Signals::take) else { return };
        if ENDING.contains(&signal) {
            return self.interrupt(signal, sender, now);
        }
        self.tell_all(Some(ToAgent::Signal(signal as i32)));
        if signal == Signal::SIGTSTP {
            self.remotes.iter_mut().for_each(|remote| remote.channel.flush());
            self.signals.iter().for_each(Signals::suspend);
            self.tell_all(Some(ToAgent::Signal(libc::SIGCONT)));
        }
    }

    /// Passes on a signal that asks for the end.
    fn interrupt(&mut self, signal: Signal, sender: Sender, now: Instant) {
        if self.interruption.is_echo(now) {
            return;
        }
        let deadline = self.interruption.note(signal, sender, self.job.settings.grace, now);
        let is_futile = !self.started || self.finishing || self.cause.is_some();
        self.deaf = 0;
        self.tell_all(Some(ToAgent::Signal(signal as i32)));
        if let Some(deadline) = deadline.or(is_futile.then_some(Deadline::After(GRACE))) {
            self.end_by(signal, deadline, ended_by(signal, "the job"), now);
        }
    }

    /// Notes a node on which the last signal does nothing. If that is so on all, it ends the job.
    pub(super) fn count_deaf(&mut self, now: Instant) {
        self.deaf += 1;
        let is_futile = self.deaf == self.remotes.len() && !self.interruption.has_deadline();
        if let Some(signal) = self.interruption.pending().filter(|_| is_futile) {
            self.end_by(signal, Deadline::After(GRACE), ended_by(signal, "the job"), now);
        }
    }

    /// Has a signal that was passed on end the job. Ranks that outlast the deadline are killed.
    pub(super) fn end_by(&mut self, signal: Signal, deadline: Deadline, failure: Failure, now: Instant) {
        self.interruption.set(deadline, now);
        if self.started {
            self.cause.get_or_insert(Cause::Own(failure));
            self.tell_all(Some(ToAgent::End(signal as i32, deadline)));
        } else {
            self.fail(Cause::Own(failure));
        }
    }

    pub(super) fn verdict(mut self) -> Result<(), Failure> {
        let deadline = Instant::now() + MARGIN;
        let exits: Vec<_> = self.remotes.iter_mut().map(|remote| remote.await_exit(deadline)).collect();
        let failure = match self.cause.take() {
            Some(Cause::Own(failure)) => Some(failure),
            Some(Cause::Lost(node)) => {
                Some(self.remotes[node].loss(exits[node], self.job.settings.link_timeout))
            }
            Some(Cause::Node(node)) if self.remotes[node].phase == Phase::Done => self.failure_of(node),
            // Its outcome waits behind output that nobody reads.
            Some(Cause::Node(node)) => Some(match self.interruption.last {
                Some(last) if self.interruption.has_deadline() => ended_by(last.signal, "the job"),
                _ => self.remotes[node].loss(None, self.job.settings.link_timeout),
            }),
            None => (0..self.remotes.len()).find_map(|node| self.failure_of(node)),
        };
        let failure = failure.or_else(|| self.findings.verdict().map(|verdict| Failure::new(1, verdict)));
        let outcome = failure.map_or(Ok(()), |failure| Err(self.output.make_way_for(failure)));
        let Some(records) = self.profiles.filter(|_| self.started) else { return outcome };
        records.read().conclude(outcome, &mut self.output, &self.events)
    }

    /// A node's failure, with what only the head knows added to its first line.
    fn failure_of(&mut self, node: usize) -> Option<Failure> {
        let remote = &mut self.remotes[node];
        let mut failure = remote.failure.take()?;
        let by_signal = self.interruption.last.map(|last| signal_status(last.signal as i32));
        let more = match failure.rank {
            _ if failure.message.is_empty() => String::new(),
            Some(_) => others_stopped(self.stopped),
            None if by_signal == Some(failure.status) => String::new(),
            None => format!(" (on {})", remote.node.name),
        };
        failure.message.insert_str(failure.message.find('\n').unwrap_or(failure.message.len()), &more);
        Some(failure)
    }
}
