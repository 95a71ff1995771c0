//! The launcher's loop: it hands events to the jobs and the parts that they share, and decides when all is over.
//!
//! The first job is the one that it was started for, and the others are spawned. A failure of the first
//! ends them all. The loop ends when every job is over and their output is out.

mod monitoring;
mod programs;
pub mod running;
mod signals;
pub mod singleton;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use self::monitoring::Located;
use self::programs::Piece;
use self::running::{Cause, RunningJob};
use super::Failure;
use super::events::{Events, READABLE, Source, apart, within};
use super::plan::job_plan::JobPlan;
use super::preload::loader::Loader;
use super::process::debugger::Terminal;
use super::process::signals::{Interruption, LINGER, Signals};
use super::process::spawn::FileLimit;
use super::process::start::Start;
use super::report::findings::Findings;
use super::report::monitor::{Monitor, TICK};
use super::report::profile::Recorder;
use super::server::listener::{Incoming, Listener, Requester};
use super::server::names::NameServer;
use super::server::process_table::ProcessTable;
use super::server::spawned::{self, PendingSpawn};
use super::stdio::input::Input;
use super::stdio::output::Output;
use crate::base::Settings;
use crate::job::JobMemory;
use crate::job::control::request::{LauncherReply, LauncherRequest, SpawnRequest};
use crate::job::control::socket::PeerSocket;
use crate::job::control::ticket::Secret;
use crate::job::control::{codec, ticket};

/// The number of the first job.
pub const FIRST: usize = 0;
/// Descriptors that the launcher needs besides those for each rank and each spawned job.
const SPARE_FILES: usize = 32;
/// Descriptors for a spawned job's memory, its lifeline, its start and its bonds.
const FILES_A_JOB: usize = 10;

pub struct Supervisor<'a> {
    /// By number. The first stays to the end, and a spawned one until it is over.
    jobs: BTreeMap<usize, RunningJob>,
    spawned: usize,
    loader: Option<&'a Loader>,
    limit: FileLimit,
    pub events: Events,
    listener: Listener,
    names: NameServer,
    pub output: Output,
    input: Option<Input>,
    signals: Option<Signals>,
    recorder: Option<Recorder>,
    terminal: Option<Terminal>,
    monitor: Monitor,
    findings: Findings,
    /// Those that an agent has yet to pass to the head.
    untold: Vec<Located>,
    unsent: Vec<Piece>,
    /// Whether the user knows that a program has run on another MPI, and that ranks have long waited for one.
    told: [bool; 2],
    next_look: Instant,
    /// The earliest failure of a spawned job, which has been told already.
    failed: Option<(usize, u8)>,
    interruption: Interruption,
    last_call: Option<Instant>,
}

fn random<T: bytemuck::Pod>() -> io::Result<T> {
    ticket::random().map_err(io::Error::other)
}

impl<'a> Supervisor<'a> {
    /// [`start`](Self::start), [`start_share`](Self::start_share) or [`adopt`](Self::adopt) must follow.
    pub fn new(
        settings: &Settings,
        loader: Option<&'a Loader>,
        forward_signals: bool,
        output: Output,
    ) -> io::Result<Self> {
        let events = Events::new()?;
        Ok(Self {
            jobs: BTreeMap::new(),
            spawned: 0,
            loader,
            limit: FileLimit::current()?,
            listener: Listener::open(&events)?,
            names: NameServer::default(),
            output,
            input: None,
            signals: forward_signals.then(|| Signals::new(&events)).transpose()?,
            events,
            recorder: None,
            terminal: settings.debug.and_then(|_| Terminal::save()),
            monitor: Monitor::new(settings),
            findings: Findings::default(),
            untold: Vec::new(),
            unsent: Vec::new(),
            told: [false; 2],
            next_look: Instant::now() + TICK,
            failed: None,
            interruption: Interruption::default(),
            last_call: None,
        })
    }

    /// Makes a job the first.
    pub fn start(&mut self, plan: JobPlan, recorder: Option<Recorder>) -> io::Result<()> {
        self.recorder = recorder;
        if let Some(rank) = plan.settings.debug {
            let line = format!("rmpirun: rank {rank} is under gdb, and the others wait for it: type `run`\n");
            self.output.say(&line, &self.events, Instant::now());
        }
        if plan.settings.stdin.is_none() || plan.settings.debug.is_some() {
            return self.add(FIRST, plan, None, None).map(drop);
        }
        let stdin;
        (self.input, stdin) = Input::or_inherited(&self.events)?;
        self.add(FIRST, plan, Some(stdin), None).map(drop)
    }

    /// Makes this node's part of a job the first.
    pub fn start_share(
        &mut self,
        plan: JobPlan,
        secret: Secret,
        seed: u64,
        stdin: Option<OwnedFd>,
    ) -> io::Result<()> {
        self.add(FIRST, plan, stdin, Some((secret, seed))).map(drop)
    }

    /// Makes a process that was started alone the first job.
    pub fn adopt(&mut self, plan: JobPlan, seed: u64, memory: JobMemory, link: PeerSocket) -> io::Result<()> {
        let address = self.listener.register(FIRST, random()?, seed, 1);
        codec::send(link.socket.as_fd(), [&codec::encode(&address), &[]], None)?;
        let roster = ProcessTable::adopted(address, memory, link, &self.events)?;
        self.jobs.insert(FIRST, RunningJob::new(FIRST, plan, roster, None)?);
        Ok(())
    }

    /// A job gets a secret and a seed of its own, unless they are `given`.
    fn add(
        &mut self,
        number: usize,
        mut plan: JobPlan,
        stdin: Option<OwnedFd>,
        given: Option<(Secret, u64)>,
    ) -> io::Result<&mut RunningJob> {
        plan.alongside = self.running().map(|job| job.plan.size()).sum();
        let ranks = plan.size() + plan.alongside;
        // A socket for PMI comes on top of a link, or in place of one with a pidfd.
        let sockets = 1 + usize::from(plan.offers_any_pmi());
        let least =
            ranks * (self.output.pipes_per_rank() + sockets) + self.jobs.len() * FILES_A_JOB + SPARE_FILES;
        // A rank may also have a pidfd, which the launcher can do without, and a tether.
        let (least, most, hard) = (least as u64, (least + 2 * ranks) as u64, self.limit.hard);
        self.limit.make_room(most)?;
        if hard < least {
            return Err(io::Error::other(format!(
                "{ranks} ranks need {least} open files, and `ulimit -Hn` allows {hard}"
            )));
        }
        if number != FIRST {
            self.output.redirection.prepare(number, plan.size())?;
        }
        let start = Start::new(&plan, self.limit, stdin, hard >= most)?;
        if plan.images.iter().any(|image| image.inherited.is_some()) {
            self.listener.offer_tickets(&self.events)?;
        }
        let memory = JobMemory::create(plan.world_size()).map_err(io::Error::other)?;
        let (secret, seed) = given.map_or_else(|| io::Result::Ok((random()?, random()?)), Ok)?;
        let address = self.listener.register(number, secret, seed, plan.world_size());
        self.recorder.iter_mut().for_each(|recorder| recorder.enrol(number, address.seed));
        let roster = ProcessTable::new(number, address, memory, plan.size());
        let job = RunningJob::new(number, plan, roster, Some(start));
        let job = job.inspect_err(|_| self.listener.forget(number))?;
        Ok(self.jobs.entry(number).or_insert(job))
    }

    /// The jobs that are not over.
    fn running(&self) -> impl Iterator<Item = &RunningJob> {
        self.jobs.values().filter(|job| !job.is_over())
    }

    /// Whether every job is over, and its output is out.
    pub fn is_idle(&self) -> bool {
        self.running().next().is_none() && self.output.is_done()
    }

    pub fn first(&mut self) -> &mut RunningJob {
        self.jobs.get_mut(&FIRST).expect("the first job stays")
    }

    /// Runs all jobs to their end.
    pub fn run(mut self) -> Result<(), Failure> {
        self.tend(Instant::now());
        while !self.is_idle() && self.step(None) {}
        let first = &self.jobs[&FIRST];
        if let Some((terminal, rank)) = self.terminal.as_ref().zip(first.plan.settings.debug) {
            terminal.restore(first.table.entries[rank].pid);
        }
        let outcome = self.verdict().map_or(Ok(()), |failure| Err(self.output.make_way_for(failure)));
        let Some(mut recorder) = self.recorder.take() else { return outcome };
        self.jobs.values().for_each(|job| recorder.collect(job));
        recorder.conclude(outcome, &mut self.output, &self.events)
    }

    /// Waits once, but not past `wake`, and handles what has happened. False to give the jobs up.
    pub fn step(&mut self, wake: Option<Instant>) -> bool {
        match self.turn(wake) {
            Ok(goes_on) => goes_on,
            // A second error while the jobs are being stopped might repeat for ever.
            Err(_) if self.first().is_stopped() => false,
            Err(cause) => {
                self.break_down(format!("cannot run the job: {cause}"));
                true
            }
        }
    }

    fn turn(&mut self, wake: Option<Instant>) -> io::Result<bool> {
        let now = Instant::now();
        let others = [
            self.output.deadline(now),
            self.input.as_ref().and_then(|input| input.paused_until),
            wake,
            self.last_call,
            self.interruption.give_up,
            Some(self.next_look),
        ];
        let deadline = self.jobs.values().map(|job| job.deadline(now)).chain(others).flatten().min();
        let events = self.events.wait(deadline)?;
        let now = Instant::now();
        for (source, index) in events {
            match source {
                Source::Door => self.listener.accept(&self.events)?,
                Source::Tickets => self.return_tickets(),
                Source::Caller => self.admit(index)?,
                Source::Name => self.names.tell(index, &self.events),
                Source::Stream => self.output.arrived(index),
                Source::Sink => self.output.has_room(index, now),
                Source::Input => drop(self.input.take_if(|input| !input.pump(&self.events, now))),
                Source::Signals => self.forward_signal(now),
                // The agent serves it after each turn.
                Source::Channel => {}
                Source::Process | Source::Link | Source::Parent | Source::Partner | Source::Watcher => {
                    let (job, index) = apart(index);
                    if let Some(job) = self.jobs.get_mut(&job) {
                        job.handle(source, index, &self.events, now)?;
                    }
                }
            }
        }
        self.input.take_if(|input| !input.resume(&self.events, now));
        self.output.pump(&self.events, now);
        if let Some(why) = self.output.loss() {
            self.break_down(why);
        }
        for job in self.jobs.values_mut() {
            job.tick(&self.events, now)?;
        }
        if self.next_look <= now {
            self.look(now);
            self.next_look = Instant::now() + TICK;
        }
        if self.last_call.take_if(|due| *due <= now).is_some() {
            self.output.last_call();
        }
        self.tend(now);
        Ok(self.keeps_waiting(now))
    }

    /// Starts ranks, and draws the conclusions from what has become of each job.
    pub fn tend(&mut self, now: Instant) {
        for job in self.jobs.values_mut() {
            job.start_some(&mut self.output, &self.events);
        }
        self.begin_programs(now);
        if self.first().is_stopped() {
            self.jobs.values_mut().for_each(RunningJob::dismiss);
        }
        self.tell_findings(now);
        let ended = self.jobs.iter().filter(|(_, job)| job.has_ended() && !job.is_over());
        for number in ended.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.conclude(number, now);
        }
        self.share_cpus();
    }

    fn conclude(&mut self, number: usize, now: Instant) {
        let reader_left = self.output.reader_left();
        self.listener.forget(number);
        self.names.forget(number);
        let failure = self.jobs.get_mut(&number).and_then(|job| job.conclude(reader_left));
        if number != FIRST {
            let is_by_signal = self.jobs.get(&number).and_then(RunningJob::ending_signal).is_some();
            if let Some((job, recorder)) = self.jobs.remove(&number).zip(self.recorder.as_mut()) {
                recorder.collect(&job);
            }
            // The other jobs may go on for days, so this cannot wait for the end.
            if let Some(Failure { status, message, .. }) = failure {
                self.failed.get_or_insert((number, status));
                if !message.is_empty() && !is_by_signal {
                    self.output.say(&format!("rmpirun: {message}\n"), &self.events, now);
                }
            }
        }
        if self.running().next().is_none() {
            self.last_call = Some(now + LINGER);
        }
    }

    /// Tells the ranks by how many, with those of all jobs in sight, they outnumber the CPUs.
    fn share_cpus(&mut self) {
        let launcher = self.first().table.address.launcher;
        let partners = self.running().flat_map(|job| job.table.connected.partners());
        let foreign: BTreeMap<_, _> =
            partners.filter(|job| job.launcher != launcher).map(|job| (job.seed, job.size)).collect();
        let ranks = self.running().map(|job| job.plan.size()).chain(foreign.into_values()).sum::<usize>();
        for job in self.jobs.values_mut() {
            job.table.set_outnumbered(ranks.saturating_sub(job.plan.machine.capacity()));
        }
    }

    fn admit(&mut self, caller: usize) -> io::Result<()> {
        let Some((number, call)) = self.listener.hear(caller) else { return Ok(()) };
        let job = self.jobs.get_mut(&number).expect("the door knows only jobs that run");
        if matches!(call, Incoming::Visit(..)) {
            // Each name and each connected job takes descriptors, and nobody knows how many will come.
            self.limit.make_room(self.limit.hard)?;
        }
        match call {
            Incoming::JoinRequest(claim) => job.admit(claim, &self.events)?,
            Incoming::Visit(visitor, request) => match request {
                LauncherRequest::Attach => {
                    job.table.connected.serve(visitor, &job.table.memory, &self.events)?
                }
                LauncherRequest::Spawn(order) => self.spawn(number, order, visitor)?,
                LauncherRequest::Publish { service, port } => {
                    let room = self.limit.hard.saturating_sub(SPARE_FILES as u64);
                    visitor.answer(&self.names.publish(number, service, port, room, &self.events))
                }
                LauncherRequest::Unpublish { service, port } => {
                    visitor.answer(&self.names.unpublish(&service, &port))
                }
                LauncherRequest::Lookup { service } => visitor.answer(&self.names.lookup(&service)),
            },
        }
        Ok(())
    }

    fn spawn(&mut self, parent: usize, order: SpawnRequest, requester: Requester) -> nix::Result<()> {
        let number = self.spawned + 1;
        let plan = match self.interruption.has_deadline() {
            true => Err(Failure::new(1, "the launcher has been told to end")),
            false => spawned::plan(&order, &self.jobs[&parent].plan, self.loader),
        };
        self.events.watch(&requester.0, READABLE, Source::Parent, within(number, 0))?;
        match plan.and_then(|plan| self.add(number, plan, None, None).map_err(|cause| Failure::new(1, cause)))
        {
            Ok(job) => {
                requester.answer(&LauncherReply::Job(job.table.address));
                job.pending_spawn = Some(PendingSpawn::new(requester, order.parents, &job.plan.settings));
                self.spawned = number;
            }
            Err(failure) => requester.refuse(&failure.message),
        }
        Ok(())
    }

    pub fn break_down(&mut self, why: String) {
        self.first().fail(Cause::Launcher(Failure::new(1, why)));
        self.tend(Instant::now());
    }

    /// Why the jobs have failed, if they have.
    pub fn verdict(&self) -> Option<Failure> {
        let (first, reader_left) = (&self.jobs[&FIRST], self.output.reader_left());
        Some(match (first.failure(reader_left), self.failed) {
            (None, None) => Failure::new(1, self.findings.verdict()?),
            (Some(failure), Some((_, status))) if first.fell_with_partner() => Failure { status, ..failure },
            (Some(failure), _) => failure,
            (None, Some((_, status))) if reader_left => Failure::new(status, ""),
            (None, Some((job, status))) => Failure::new(status, format!("spawned job {job} has failed")),
        })
    }
}
