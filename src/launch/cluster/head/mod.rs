//! The launcher of a job on several nodes. It has no ranks of its own.
//!
//! No rank starts until every node is ready. The first node to stop its ranks, or to be lost, ends the job
//! everywhere, and its reason is the one that is told.

mod ending;
mod monitoring;

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use self::ending::Cause;
use super::AGENT;
use super::channel::{Break, FILES, STDIN, pipe};
use super::gather::NodeGather;
use super::profiles::RemoteProfiles;
use super::protocol::{Setup, ToAgent, ToHead};
use super::remote::{Phase, RemoteNode};
use crate::job::control::ticket::{self, Secret};
use crate::job::tuning::Tuning;
use crate::launch::events::{Events, Source};
use crate::launch::plan::hosts::{Node, Starter};
use crate::launch::plan::job_plan::{self, NodeShare};
use crate::launch::process::signals::{Interruption, Signals};
use crate::launch::process::spawn::FileLimit;
use crate::launch::report::findings::Findings;
use crate::launch::report::monitor::{Monitor, TICK};
use crate::launch::report::profile::Recorder;
use crate::launch::report::sample::Sample;
use crate::launch::stdio::input::Input;
use crate::launch::stdio::output::Output;
use crate::launch::stdio::redirect::RelayedFile;
use crate::launch::{Failure, Job};

/// Three to the agent, and both ends of four pipes for its output.
const FILES_A_NODE: u64 = 11;

struct Head<'a> {
    job: &'a Job,
    serves_libraries: bool,
    secret: Secret,
    seed: u64,
    tuning: Tuning,
    events: Events,
    remotes: Vec<RemoteNode>,
    gather: NodeGather,
    output: Output,
    /// Whether any node needs it to write the files for stdout and stderr, and those files.
    relayed: [bool; 2],
    common: Vec<RelayedFile>,
    input: Option<Input>,
    signals: Option<Signals>,
    monitor: Monitor,
    findings: Findings,
    profiles: Option<RemoteProfiles>,
    next_tick: Instant,
    /// What each node has seen, while they are being asked.
    samples: Option<Vec<Option<Sample>>>,
    /// Whether the nodes have emptied the output files.
    cleared: bool,
    started: bool,
    finishing: bool,
    cause: Option<Cause>,
    /// How many ranks the nodes have stopped.
    stopped: usize,
    interruption: Interruption,
    /// On how many nodes the last signal does nothing.
    deaf: usize,
    /// Once a rank has left on a signal: the ranks' marks, and for how many looks those have stood still.
    since_leaving: Option<(u64, u32)>,
}

/// Runs a job on these nodes, and returns when it is over on all.
pub fn lead(
    job: &Job,
    nodes: Vec<Node>,
    forward_signals: bool,
    serves_libraries: bool,
) -> Result<(), Failure> {
    let (settings, failed) =
        (&job.settings, |cause| Failure::new(1, format!("cannot start the job: {cause}")));
    let (meeting, tuning) =
        (NodeGather::new(nodes.iter().map(|node| &node.ranks[..])), job_plan::tuning(settings)?);
    job_plan::check_named_ranks(settings, meeting.size())?;
    if settings.debug.is_some() {
        return Err(Failure::usage(
            "--debug needs all ranks on this machine; across nodes, attach gdb to the pid that \
             `rmpirun status --json` shows",
        ));
    }
    let recorder = Recorder::new(job)?;
    let prepare = || {
        let (secret, seed) =
            ticket::random().and_then(|secret| Ok((secret, ticket::random()?))).map_err(io::Error::other)?;
        let records =
            recorder.map(|recorder| RemoteProfiles::new(recorder, seed, meeting.size())).transpose()?;
        FileLimit::current()?.make_room(nodes.len() as u64 * FILES_A_NODE)?;
        let (remotes, input, signals, findings, sights, cause, interruption) = Default::default();
        let (cleared, started, finishing, stopped) = Default::default();
        io::Result::Ok(Head {
            job,
            serves_libraries,
            secret,
            seed,
            tuning,
            events: Events::new()?,
            remotes,
            gather: meeting,
            output: Output::new(settings)?,
            relayed: [false; 2],
            common: Vec::new(),
            input,
            signals,
            monitor: Monitor::new(settings),
            findings,
            profiles: records,
            next_tick: Instant::now(),
            samples: sights,
            cleared,
            started,
            finishing,
            cause,
            stopped,
            interruption,
            deaf: 0,
            since_leaving: None,
        })
    };
    let mut head = prepare().map_err(failed)?;
    let starter = Starter::new(settings, AGENT).map_err(failed)?;
    for (index, node) in nodes.into_iter().enumerate() {
        let started = starter.start(&node)?;
        head.remotes.push(RemoteNode::new(node, started, index, &head.events).map_err(failed)?);
    }
    // Only now, or the agents would inherit them blocked.
    let signals = forward_signals.then(|| Signals::new(&head.events)).transpose();
    head.signals = signals.map_err(|cause| failed(cause.into()))?;
    while head.remotes.iter().any(|remote| remote.phase != Phase::Done) || !head.output.is_done() {
        if let Err(cause) = head.turn() {
            head.cause.get_or_insert(Cause::Own(Failure::new(1, format!("cannot run the job: {cause}"))));
            break;
        }
        if head.deadline().is_some_and(|due| due <= Instant::now()) {
            break;
        }
    }
    head.verdict()
}

impl Head<'_> {
    fn turn(&mut self) -> io::Result<()> {
        let now = Instant::now();
        let has_more = |remote: &RemoteNode| remote.channel.has_more;
        let deadlines = [
            Some(self.next_tick),
            self.output.deadline(now),
            self.input.as_ref().and_then(|input| input.paused_until),
            self.remotes.iter().any(has_more).then_some(now),
        ];
        let events = self.events.wait(deadlines.into_iter().flatten().min())?;
        let now = Instant::now();
        let is_tick = self.next_tick <= now;
        let mut due: Vec<_> = self.remotes.iter().map(|remote| is_tick || has_more(remote)).collect();
        for (source, index) in events {
            match source {
                Source::Channel => due[index] = true,
                Source::Stream => self.output.arrived(index),
                Source::Sink => self.output.has_room(index, now),
                Source::Input => drop(self.input.take_if(|input| !input.pump(&self.events, now))),
                Source::Signals => self.forward_signal(now),
                _ => unreachable!("{source:?} is an agent's"),
            }
        }
        self.input.take_if(|input| !input.resume(&self.events, now));
        for node in (0..due.len()).filter(|&node| due[node]) {
            self.listen_to(node, is_tick, now);
        }
        if is_tick {
            self.look(now);
            self.next_tick = Instant::now() + TICK;
        }
        self.output.pump(&self.events, now);
        if let Some(why) = self.output.loss() {
            self.fail(Cause::Own(Failure::new(1, why)));
        }
        self.advance(now)?;
        for (remote, due) in self.remotes.iter_mut().zip(due) {
            if due || remote.channel.is_sending() {
                remote.channel.flush();
            }
        }
        Ok(())
    }

    fn listen_to(&mut self, node: usize, is_tick: bool, now: Instant) {
        self.remotes[node].read_stderr();
        for news in self.remotes[node].channel.receive() {
            self.hear(node, news, now);
        }
        let remote = &mut self.remotes[node];
        if is_tick && remote.phase != Phase::Done {
            remote.channel.tick(self.job.settings.link_timeout);
        }
        match (remote.phase, remote.channel.broken) {
            (Phase::Done, _) => {}
            (_, Some(_)) => {
                remote.phase = Phase::Done;
                self.profiles.iter_mut().for_each(|records| records.forget(node));
                // It will not say why it has stopped its ranks.
                self.cause.take_if(|cause| matches!(*cause, Cause::Node(culprit) if culprit == node));
                self.fail(Cause::Lost(node));
            }
            (Phase::Called, None) if remote.channel.is_open() => self.brief(node),
            (Phase::Called, None) => remote.send_file(),
            _ => {}
        }
    }

    fn brief(&mut self, node: usize) {
        let remote = &mut self.remotes[node];
        let Node { name, ranks, .. } = &remote.node;
        let brief = Setup {
            secret: self.secret,
            seed: self.seed,
            job: self.job.clone(),
            share: NodeShare { node, host: name.clone(), ranks: ranks.clone(), size: self.gather.size() },
            tuning: self.tuning.clone(),
            environment: std::env::vars_os().collect(),
            folder: std::env::current_dir().ok().map(Into::into),
            serves_libraries: self.serves_libraries,
            joined: self.output.is_joined(),
        };
        remote.channel.greet();
        remote.phase = Phase::Briefed;
        remote.tell(&ToAgent::Setup(brief.into()));
    }

    fn hear(&mut self, node: usize, news: ToHead, now: Instant) {
        let remote = &mut self.remotes[node];
        match news {
            _ if remote.phase == Phase::Done => {}
            ToHead::Outcome(failure, stopped) if remote.phase > Phase::Called => {
                let is_early = remote.phase < Phase::Idle;
                (remote.phase, remote.failure) = (Phase::Done, failure);
                remote.channel.give_up(Break::Closed);
                self.stopped += stopped;
                if is_early {
                    self.fail(Cause::Node(node));
                }
            }
            ToHead::Ready { proof, bindings, needs_relay }
                if remote.phase == Phase::Briefed && proof == self.secret =>
            {
                (remote.phase, remote.bindings) = (Phase::Ready, bindings);
                self.relayed = [0, 1].map(|stream| self.relayed[stream] || needs_relay[stream]);
            }
            ToHead::Ready { .. } | ToHead::Outcome(..) => remote.channel.give_up(Break::Garbled),
            _ if remote.phase < Phase::Running => remote.channel.give_up(Break::Garbled),
            ToHead::Claimed { turn, is_foreign } => match self.gather.claim(turn, is_foreign) {
                Ok(order) => self.tell_all(order),
                Err(failure) => self.fail(Cause::Own(failure)),
            },
            ToHead::Seated(locality) => {
                if self.gather.seat(node, *locality) {
                    let names = self.remotes.iter().map(|remote| remote.node.name.clone());
                    match self.gather.welcome(names, &self.job.settings) {
                        None => {
                            self.fail(Cause::Own(Failure::new(1, "the nodes disagree about their ranks")))
                        }
                        welcome => self.tell_all(welcome),
                    }
                }
            }
            ToHead::Came(cards) => self.come(node, Some(cards)),
            ToHead::Gone => self.come(node, None),
            ToHead::Sight(sight) => self.see(node, sight, now),
            ToHead::Finding(job, finding, places) => {
                let text = self.findings.tell(job, &finding, places);
                text.inspect(|text| self.say(text, now));
            }
            ToHead::Unreachable { rank, peer, why } => {
                let Some(far) = self.gather.node_of(peer as usize) else { return };
                let (here, there) = (&self.remotes[node].node.name, &self.remotes[far].node.name);
                let why = why.replace(char::is_control, " ");
                let complaint = format!("rank {rank} on {here} cannot reach rank {peer} on {there}: {why}");
                self.remotes[far].tell(&ToAgent::Examine { rank: peer, complaint });
            }
            ToHead::Answerable { rank, complaint } => {
                self.fail(Cause::Own(Failure { rank: Some(rank as usize), ..Failure::new(1, complaint) }))
            }
            ToHead::Clock { asked, read } => {
                self.profiles.iter_mut().for_each(|it| it.compare(node, asked, read))
            }
            ToHead::Logbook(cover, at, bytes) => self.keep(node, cover, at, &bytes, now),
            ToHead::Left => self.since_leaving = Some((0, 0)),
            ToHead::Deaf => self.count_deaf(now),
            ToHead::Stopped => self.fail(Cause::Node(node)),
            ToHead::Idle => remote.phase = Phase::Idle,
        }
    }

    fn come(&mut self, node: usize, cards: Option<Vec<Vec<u8>>>) {
        let order = self.gather.come(node, cards);
        self.tell_all(order);
    }

    fn tell_all(&mut self, order: Option<ToAgent>) {
        order.inspect(|order| self.remotes.iter_mut().for_each(|remote| remote.tell(order)));
    }

    fn say(&mut self, text: &str, now: Instant) {
        self.output.say(&format!("rmpirun: {text}\n"), &self.events, now);
    }

    /// Takes the steps that wait for all nodes.
    fn advance(&mut self, now: Instant) -> io::Result<()> {
        let least = self.remotes.iter().map(|remote| remote.phase).min();
        if least == Some(Phase::Ready) && self.cause.is_none() {
            if !self.output.redirection.is_in_use() || std::mem::replace(&mut self.cleared, true) {
                return self.go(now);
            }
            self.remotes.iter_mut().for_each(|remote| remote.phase = Phase::Briefed);
            self.common = self.output.redirection.take_common(self.relayed);
            match self.common.iter().try_for_each(RelayedFile::prepare) {
                Ok(()) => self.tell_all(Some(ToAgent::Clear { relayed: self.relayed })),
                Err(cause) => self.fail(Cause::Own(Failure::usage(cause))),
            }
        } else if least == Some(Phase::Idle) && !std::mem::replace(&mut self.finishing, true) {
            self.compare_clocks();
            self.tell_all(Some(ToAgent::Finish));
        }
        Ok(())
    }

    /// Connects the job's stdio, and has the ranks started.
    fn go(&mut self, now: Instant) -> io::Result<()> {
        if self.job.settings.report_bindings {
            let lines = String::from_iter(self.remotes.iter().map(|remote| &remote.bindings[..]));
            self.output.say(&lines, &self.events, now);
        }
        let mut files = Vec::new();
        for common in &self.common {
            let file = self.output.redirection.open_common(common)?;
            files.push(self.output.add_file(file.as_fd(), &common.streams)?);
        }
        for remote in &mut self.remotes {
            for (stream, &file) in (FILES..).zip(&files) {
                let (ours, theirs) = pipe()?;
                self.output.add_node_to_file(file, ours, &self.events)?;
                remote.channel.carry_to(stream, theirs, &self.events)?;
            }
            for stream in 0..if self.output.is_joined() { 1 } else { 2 } {
                let (ours, theirs) = pipe()?;
                self.output.add_node(stream, ours, &self.events)?;
                remote.channel.carry_to(STDIN + 1 + stream, theirs, &self.events)?;
            }
            remote.tell(&ToAgent::Go);
            remote.phase = Phase::Running;
        }
        self.started = true;
        if let Some(node) = self.job.settings.stdin.and_then(|rank| self.gather.node_of(rank)) {
            let stdin;
            (self.input, stdin) = Input::or_inherited(&self.events)?;
            self.remotes[node].channel.carry_from(STDIN, stdin, &self.events)?;
        }
        Ok(())
    }
}
