//! The head's state, how it ends a job on all nodes, and what it then tells the user.

use std::time::{Duration, Instant};

use memmap2::Mmap;
use nix::sys::signal::Signal;

use crate::base::settings::GRACE;
use crate::launch::cluster::channel::Break;
use crate::launch::cluster::gather::NodeGather;
use crate::launch::cluster::profiles::RemoteProfiles;
use crate::launch::cluster::protocol::{Setup, ToAgent};
use crate::launch::cluster::remote::{Phase, RemoteNode};
use crate::launch::report::fault::{ended_by, others_stopped};
use crate::launch::stdio::redirect::RelayedFile;
use crate::launch::{
    Deadline, ENDING, Failure, Frontend, Job, Launcher, ProbeCommand, Sample, signal_status,
};

/// How long after an agent the head gives up, and how long a remote shell has to follow its agent.
pub const MARGIN: Duration = Duration::from_secs(1);

/// Why the job ends before its time.
pub enum HeadCause {
    /// This node's outcome says why.
    Node(usize),
    Lost(usize),
    Own(Failure),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeadPhase {
    #[default]
    Starting,
    /// The nodes have been told to empty the output files.
    Cleared,
    Running,
    Finishing,
}

/// What the head has learned from the nodes.
#[derive(Default)]
pub struct NodeFacts {
    /// Whether any node needs it to write the files for stdout and stderr, and those files.
    pub relayed: [bool; 2],
    pub relayed_files: Vec<RelayedFile>,
    /// Each node's sample, while they are being asked.
    pub samples: Option<Vec<Option<Sample>>>,
    pub cause: Option<HeadCause>,
    /// How many ranks the nodes have stopped.
    pub stopped: usize,
    /// On how many nodes the last signal does nothing.
    pub ignoring: usize,
    /// Once a rank has left on a signal: the ranks' activity, and for how many samples that has stood still.
    pub since_leaving: Option<(u64, u32)>,
}

pub struct Head<'a> {
    pub job: &'a Job,
    pub setup: Setup,
    /// This executable, with `--send-self`.
    pub file: Option<Mmap>,
    pub remotes: Vec<RemoteNode>,
    pub gather: NodeGather,
    pub profiles: Option<RemoteProfiles>,
    pub front: Frontend,
    pub phase: HeadPhase,
    pub facts: NodeFacts,
}

impl Head<'_> {
    pub fn broadcast(&mut self, message: &ToAgent) {
        self.remotes.iter_mut().for_each(|remote| remote.send(message));
    }

    /// Whether the ranks run, and nothing is known to end them.
    pub fn is_running(&self) -> bool {
        self.phase == HeadPhase::Running && self.facts.cause.is_none()
    }

    /// Stops the job, if this is the first cause.
    pub fn stop_for(&mut self, cause: HeadCause) {
        if self.facts.cause.is_none() {
            self.facts.cause = Some(cause);
            self.stop();
        }
    }

    /// After a signal the ranks keep their time of grace. Nodes that have no agent yet are not waited for.
    fn stop(&mut self) {
        if self.front.interruption.pending().is_some() {
            self.front.interruption.set(Deadline::After(GRACE), Instant::now());
        }
        self.broadcast(&ToAgent::Stop);
        for remote in self.remotes.iter_mut().filter(|remote| remote.phase == Phase::Starting) {
            remote.channel.give_up(Break::Silent);
            remote.phase = Phase::Done;
        }
    }

    pub fn conclude(mut self) -> Result<(), Failure> {
        let (deadline, timeout) = (Instant::now() + MARGIN, self.job.settings.link_timeout);
        let exits: Vec<_> = self.remotes.iter_mut().map(|remote| remote.await_exit(deadline)).collect();
        let failure = match self.facts.cause.take() {
            Some(HeadCause::Own(failure)) => Some(failure),
            Some(HeadCause::Lost(node)) => Some(self.remotes[node].loss(exits[node], timeout)),
            Some(HeadCause::Node(node)) if self.remotes[node].phase == Phase::Done => self.failure_of(node),
            // Its outcome waits behind output that nobody reads.
            Some(HeadCause::Node(node)) => Some(match self.front.interruption.last {
                Some(last) if self.front.interruption.has_deadline() => ended_by(last.signal, "the job"),
                _ => self.remotes[node].loss(None, timeout),
            }),
            None => (0..self.remotes.len()).find_map(|node| self.failure_of(node)),
        };
        self.front.recorder =
            self.profiles.filter(|_| self.phase >= HeadPhase::Running).map(RemoteProfiles::read);
        self.front.conclude(failure)
    }

    /// A node's failure, with what only the head knows added to its first line.
    fn failure_of(&mut self, node: usize) -> Option<Failure> {
        let remote = &mut self.remotes[node];
        let mut failure = remote.failure.take()?;
        let by_signal = self.front.interruption.last.map(|last| signal_status(last.signal as i32));
        let more = match failure.rank {
            _ if failure.message.is_empty() => String::new(),
            Some(_) => others_stopped(self.facts.stopped),
            None if by_signal == Some(failure.status) => String::new(),
            None => format!(" (on {})", remote.node.name),
        };
        failure.message.insert_str(failure.message.find('\n').unwrap_or(failure.message.len()), &more);
        Some(failure)
    }
}

impl Launcher for Head<'_> {
    fn frontend(&mut self) -> &mut Frontend {
        &mut self.front
    }

    fn pass_on(&mut self, signal: Signal, _: Instant) {
        self.broadcast(&ToAgent::Signal(signal as i32));
        if ENDING.contains(&signal) {
            self.facts.ignoring = 0;
        } else if signal == Signal::SIGTSTP {
            // This process is about to stop.
            self.remotes.iter_mut().for_each(|remote| remote.channel.flush());
        }
    }

    fn is_futile(&mut self, _: Signal) -> bool {
        !self.is_running()
    }

    fn set_deadline(&mut self, signal: Signal, deadline: Deadline) {
        self.blame(ended_by(signal, "the job"));
        if self.phase < HeadPhase::Running {
            self.stop()
        } else {
            self.broadcast(&ToAgent::End(signal as i32, deadline))
        }
    }

    fn blame(&mut self, failure: Failure) {
        self.facts.cause.get_or_insert(HeadCause::Own(failure));
    }

    fn fail(&mut self, failure: Failure) {
        self.stop_for(HeadCause::Own(failure));
    }

    fn probe(&mut self, command: ProbeCommand) {
        self.broadcast(&ToAgent::Probe(command));
    }
}
