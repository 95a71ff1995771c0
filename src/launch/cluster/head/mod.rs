//! The launcher of a job on several nodes. It has no ranks of its own.
//!
//! No rank starts until every node is ready. The first node to stop its ranks, or to be lost, ends the job
//! everywhere, and its reason is the one that is told.

mod messages;
mod state;

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use self::state::{Head, HeadCause, HeadPhase, MARGIN};
use super::channel::{FILES, STDIN};
use super::gather::NodeGather;
use super::profiles::RemoteProfiles;
use super::protocol::{Setup, ToAgent};
use super::remote::{Phase, RemoteNode};
use super::starter::{Starter, own_file};
use crate::base::settings::Readers;
use crate::job::bootstrap::tuning::load_tuning;
use crate::launch::plan::ranks::check_named_ranks;
use crate::launch::stdio::redirect::prepare_file;
use crate::launch::supervise::starting::credentials;
use crate::launch::{
    Embedded, Failure, FileLimit, Frontend, Job, JobOutput, Launcher, Node, NodeList, NodeShare, Recorder,
    SignalPolicy, Source, TICK, pipe,
};

/// Three to the agent, and both ends of four pipes for its output.
const FILES_A_NODE: u64 = 11;

impl Job {
    /// Runs the job with this process's stdio, and returns when it is over. With `embedded`, programs that
    /// ask for MPICH's library get that one. This program must answer to [`AGENT`](super::AGENT), for a job on several nodes.
    pub fn run(&self, signals: SignalPolicy, embedded: Option<&Embedded>) -> Result<(), Failure> {
        let nodes = match self.settings.virtual_nodes {
            Some(nodes @ 2..) => NodeList::of_virtual_nodes(self, nodes)?,
            _ => self.nodes.clone(),
        };
        let Some(NodeList { nodes }) = nodes else { return self.run_here(signals, embedded) };
        let mut head = Head::start(self, nodes, embedded.is_some())?;
        // Only now, or the agents would inherit them blocked.
        head.front.take_signals(signals).map_err(Failure::cannot_start)?;
        while (head.remotes.iter().any(|remote| remote.phase != Phase::Done) || !head.front.output.is_done())
            && head.front.interruption.give_up.is_none_or(|due| Instant::now() < due + MARGIN)
            && head.step().map_err(|cause| head.blame(Failure::cannot_run(cause))).is_ok()
        {}
        head.conclude()
    }
}

impl<'a> Head<'a> {
    /// Starts the agents.
    fn start(job: &'a Job, nodes: Vec<Node>, serves_libraries: bool) -> Result<Self, Failure> {
        let (settings, failed) = (&job.settings, Failure::cannot_start);
        let (gather, tuning) = (NodeGather::new(&nodes), load_tuning(settings).map_err(Failure::usage)?);
        check_named_ranks(settings, gather.size())?;
        if settings.debug.is_some() {
            return Err(Failure::usage(
                "--debug needs all ranks on this machine; across nodes, attach gdb to the pid that \
                 `rmpirun status --json` shows",
            ));
        }
        let (recorder, credentials) = (Recorder::new(job)?, credentials().map_err(failed)?);
        let profiles = recorder.map(|recorder| RemoteProfiles::new(recorder, credentials.1, gather.size()));
        let profiles = profiles.transpose().map_err(failed)?;
        let room = FileLimit::current().and_then(|limit| limit.make_room(nodes.len() as u64 * FILES_A_NODE));
        room.map_err(Failure::cannot_start)?;
        let front = Frontend::new(settings, JobOutput::new(settings).map_err(failed)?).map_err(failed)?;
        let file = settings.send_self.then(own_file).transpose().map_err(failed)?;
        let mut remotes = Vec::new();
        for (index, node) in nodes.into_iter().enumerate() {
            let (starter, mut channel) = Starter::spawn(&node, settings, file.as_ref())?;
            let watched = starter.watch(&front.events, index).and(channel.watch(&front.events, index));
            watched.map_err(Failure::cannot_start)?;
            remotes.push(RemoteNode::new(node, starter, channel));
        }
        let (environment, joined) = (std::env::vars_os().collect(), front.output.is_joined());
        let folder = std::env::current_dir().ok().map(Into::into);
        let setup =
            Setup { credentials, job: job.clone(), tuning, environment, folder, serves_libraries, joined };
        let (phase, facts) = Default::default();
        Ok(Self { job, setup, file, remotes, gather, profiles, front, phase, facts })
    }

    fn step(&mut self) -> io::Result<()> {
        let has_more = |remote: &RemoteNode| remote.channel.has_more;
        let events = self.front.wait(self.remotes.iter().any(has_more).then(Instant::now))?;
        let now = Instant::now();
        let is_tick = self.front.next_tick <= now;
        let mut due: Vec<_> = self.remotes.iter().map(|remote| is_tick || has_more(remote)).collect();
        for (source, index) in events {
            if source == Source::Channel { due[index] = true } else { self.handle(source, index, now) }
        }
        (0..due.len()).filter(|&node| due[node]).for_each(|node| self.listen_to(node, is_tick, now));
        if is_tick {
            self.tick(now);
            self.front.next_tick = Instant::now() + TICK;
        }
        self.pump(now);
        self.advance(now)?;
        for (remote, due) in self.remotes.iter_mut().zip(due) {
            if due || remote.channel.is_sending() {
                remote.channel.flush();
            }
        }
        Ok(())
    }

    fn listen_to(&mut self, node: usize, is_tick: bool, now: Instant) {
        self.remotes[node].starter.read_stderr();
        for message in self.remotes[node].channel.receive() {
            self.handle_message(node, message, now).unwrap_or_else(|failure| self.fail(failure));
        }
        let remote = &mut self.remotes[node];
        if is_tick && remote.phase != Phase::Done {
            remote.channel.tick(self.job.settings.link_timeout);
        }
        match (remote.phase, remote.channel.broken) {
            (Phase::Done, _) => {}
            (_, Some(_)) => {
                remote.phase = Phase::Done;
                self.profiles.iter_mut().for_each(|profiles| profiles.forget(node));
                // It will not say why it has stopped its ranks.
                self.facts.cause.take_if(|cause| matches!(*cause, HeadCause::Node(it) if it == node));
                self.stop_for(HeadCause::Lost(node));
            }
            (Phase::Starting, None) if remote.channel.greeted => {
                let Node { name, ranks, .. } = remote.node.clone();
                let share = NodeShare { node, host: name, ranks, size: self.gather.size() };
                remote.channel.greet();
                remote.phase = Phase::SettingUp;
                remote.send(&ToAgent::Setup(self.setup.clone().into(), share));
            }
            (Phase::Starting, None) => self.file.iter().for_each(|file| remote.send_file(file)),
            _ => {}
        }
    }

    /// Takes the steps that wait for all nodes.
    fn advance(&mut self, now: Instant) -> io::Result<()> {
        let least = self.remotes.iter().map(|remote| remote.phase).min();
        if least == Some(Phase::Ready) && self.facts.cause.is_none() {
            if !self.front.output.redirection.is_in_use() || self.phase == HeadPhase::Cleared {
                return self.go(now);
            }
            self.phase = HeadPhase::Cleared;
            self.remotes.iter_mut().for_each(|remote| remote.phase = Phase::SettingUp);
            self.facts.relayed_files = self.front.output.redirection.take_relayed(self.facts.relayed);
            match self.facts.relayed_files.iter().try_for_each(|file| prepare_file(&file.path)) {
                Ok(()) => self.broadcast(&ToAgent::Clear(self.facts.relayed)),
                Err(cause) => self.fail(Failure::usage(cause)),
            }
        } else if least == Some(Phase::Idle) && self.phase == HeadPhase::Running {
            self.phase = HeadPhase::Finishing;
            self.compare_clocks();
            self.broadcast(&ToAgent::Finish);
        }
        Ok(())
    }

    /// Connects the job's stdio, and has the ranks started.
    fn go(&mut self, now: Instant) -> io::Result<()> {
        let (Frontend { output, events, .. }, mut files) = (&mut self.front, Vec::new());
        if self.job.settings.report_bindings {
            let lines = String::from_iter(self.remotes.iter().map(|remote| &remote.bindings[..]));
            output.say(&lines, events, now);
        }
        for relayed in &self.facts.relayed_files {
            let file = output.redirection.open_relayed(relayed)?;
            files.push(output.add_file(file.as_fd(), &relayed.streams)?);
        }
        for remote in &mut self.remotes {
            for (stream, &file) in (FILES..).zip(&files) {
                let (ours, theirs) = pipe()?;
                output.add_node_to_file(file, ours, events)?;
                remote.channel.carry_to(stream, theirs, events)?;
            }
            for stream in 0..if output.is_joined() { 1 } else { 2 } {
                let (ours, theirs) = pipe()?;
                output.add_node(stream, ours, events)?;
                remote.channel.carry_to(STDIN + 1 + stream, theirs, events)?;
            }
            remote.send(&ToAgent::Go);
            remote.phase = Phase::Running;
        }
        self.phase = HeadPhase::Running;
        let readers = match self.job.settings.stdin {
            Readers::None => return Ok(()),
            Readers::Rank(rank) => Vec::from_iter(self.gather.node_of(rank)),
            Readers::All => (0..self.remotes.len()).collect(),
        };
        let input = self.front.take_stdin()?;
        for (input, &node) in self.front.share(input, readers.len())?.into_iter().zip(&readers) {
            self.remotes[node].channel.carry_from(STDIN, input, &self.front.events)?;
        }
        Ok(())
    }
}
