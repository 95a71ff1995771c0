//! The supervisor's loop: it hands out the events, and decides when all is over.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Instant;

use super::frontend::{Frontend, Launcher};
use super::starting::credentials;
use super::supervisor::Supervisor;
use crate::base::settings::GRACE;
use crate::base::settings::Readers;
use crate::launch::events::apart;
use crate::launch::stdio::input::Terminal;
use crate::launch::{
    Cause, Deadline, Embedded, FIRST, Failure, Job, JobOutput, JobPlan, LINGER, Loader, Recorder, RunningJob,
    Sample, SignalPolicy, Source, SpawnHandshake, TICK,
};

impl Job {
    /// Runs the job on this machine as one node, whatever the settings say.
    pub(crate) fn run_here(&self, signals: SignalPolicy, embedded: Option<&Embedded>) -> Result<(), Failure> {
        let (settings, failed) = (&self.settings, Failure::cannot_start);
        let loader = embedded.map(Loader::new).transpose().map_err(failed)?;
        let plan = JobPlan::new(self, loader.as_ref(), None)?;
        if settings.report_bindings {
            let _ = io::stderr().write_all(plan.describe_bindings().as_bytes());
        }
        if settings.debug.is_some() && signals == SignalPolicy::Leave {
            return Err(Failure::usage("--debug and RMPI_DEBUG need the job to be started by rmpirun"));
        }
        let (recorder, output) = (Recorder::new(self)?, JobOutput::new(settings).map_err(failed)?);
        output.redirection.prepare(FIRST, 0..plan.size(), plan.size()).map_err(Failure::usage)?;
        let mut front = Frontend::new(settings, output).map_err(failed)?;
        front.recorder = recorder;
        if let Some(rank) = settings.debug {
            front.say(&format!("rank {rank} is under gdb, and the others wait for it: type `run`"));
        }
        let mut supervisor = Supervisor::new(front, loader.as_ref(), signals).map_err(failed)?;
        let reads_input = settings.stdin != Readers::None && settings.debug.is_none();
        let stdin = reads_input.then(|| supervisor.front.take_stdin()).transpose().map_err(failed)?;
        supervisor.add(FIRST, plan, stdin, credentials().map_err(failed)?).map_err(failed)?;
        supervisor.run()
    }
}

impl Supervisor<'_> {
    pub(super) fn run(mut self) -> Result<(), Failure> {
        let debugged = self.first().plan.settings.debug.and_then(|rank| Some((rank, Terminal::save()?)));
        self.advance(Instant::now());
        while !self.is_idle() && self.step(None) {}
        debugged.inspect(|(rank, terminal)| terminal.restore(self.first().table.entries[*rank].pid));
        self.jobs.values().for_each(|job| job.record(&mut self.front.recorder));
        self.front.conclude(self.failure())
    }

    /// Waits once, but not past `wake`, and handles what has happened. False to give the jobs up.
    pub fn step(&mut self, wake: Option<Instant>) -> bool {
        self.try_step(wake).unwrap_or_else(|cause| {
            // A second error while the jobs are being stopped might repeat for ever.
            let is_first = !self.first().is_stopped();
            if is_first {
                self.fail(Failure::cannot_run(cause));
                self.advance(Instant::now());
            }
            is_first
        })
    }

    fn try_step(&mut self, wake: Option<Instant>) -> io::Result<bool> {
        let now = Instant::now();
        let own = [wake, self.final_read, self.front.interruption.give_up];
        let deadlines = self.jobs.values().map(|job| job.deadline(now)).chain(own);
        let (events, now) = (self.front.wait(deadlines.flatten().min())?, Instant::now());
        for (source, index) in events {
            match source {
                Source::Listener => self.accept()?,
                Source::Tickets => self.return_tickets(),
                Source::Caller => self.serve_caller(index)?,
                Source::Name => self.names.tell(index, &self.front.events),
                Source::Stream | Source::Sink | Source::Input | Source::Fanout | Source::Signals => {
                    self.handle(source, index, now)
                }
                // The agent serves it after each step.
                Source::Channel => {}
                Source::Process | Source::Link | Source::Parent | Source::Connected | Source::Attached => {
                    let (job, index) = apart(index);
                    let Some(job) = self.jobs.get_mut(&job) else { continue };
                    job.handle(source, index, &self.front.events, now)?;
                }
            }
        }
        self.pump(now);
        self.jobs.values_mut().try_for_each(|job| job.tick(&self.front.events, now))?;
        if self.front.next_tick <= now {
            self.tick(now);
            self.front.next_tick = Instant::now() + TICK;
        }
        if self.final_read.take_if(|due| *due <= now).is_some() {
            self.front.output.final_read();
        }
        self.advance(now);
        Ok(self.keeps_waiting(now))
    }

    /// Starts ranks, and draws the conclusions from what has become of each job.
    pub fn advance(&mut self, now: Instant) {
        self.jobs.values_mut().for_each(|job| job.start_some(&mut self.front));
        self.begin_programs(now);
        if self.first().is_stopped() {
            self.jobs.values_mut().for_each(RunningJob::cancel);
        }
        self.tell_findings();
        let ended = self.jobs.values().filter(|job| job.has_ended() && !job.is_over()).map(|job| job.number);
        Vec::from_iter(ended).into_iter().for_each(|number| self.conclude(number, now));
        self.share_cpus();
    }

    fn conclude(&mut self, number: usize, now: Instant) {
        self.listener.jobs.remove(&number);
        self.names.forget(number);
        let failure =
            self.jobs.get_mut(&number).and_then(|job| job.conclude(self.front.output.reader_left()));
        if number != FIRST
            && let Some(job) = self.jobs.remove(&number)
        {
            job.record(&mut self.front.recorder);
            // The other jobs may go on for days, so this cannot wait for the end.
            if let Some(Failure { status, message, .. }) = failure {
                self.reports.failed.get_or_insert((number, status));
                if !message.is_empty() && job.ending_signal().is_none() {
                    self.front.say(&message);
                }
            }
        }
        if self.running().next().is_none() {
            self.final_read = Some(now + LINGER);
        }
    }

    /// Tells the ranks by how many, with those of all connected jobs, they outnumber the CPUs.
    fn share_cpus(&mut self) {
        let connected = self.running().flat_map(|job| job.table.connected.addresses());
        let others: BTreeMap<_, _> =
            connected.filter(|job| job.launcher != self.id).map(|job| (job.seed, job.size)).collect();
        let ranks = self.running().map(|job| job.plan.size()).chain(others.into_values()).sum::<usize>();
        for job in self.jobs.values_mut() {
            job.table.set_outnumbered(ranks.saturating_sub(job.plan.machine.capacity()));
        }
    }

    /// Whether to wait any longer for jobs that a signal ends.
    fn keeps_waiting(&mut self, now: Instant) -> bool {
        if self.first().interrupted && !self.front.interruption.has_deadline() {
            self.front.interruption.set(Deadline::After(GRACE), now);
        }
        if self.running().any(RunningJob::waits_for_dumps) {
            self.front.interruption.postpone(now + 2 * LINGER);
        }
        self.front.interruption.give_up.is_none_or(|due| now < due)
    }

    pub fn failure(&self) -> Option<Failure> {
        let (first, reader_left) = (&self.jobs[&FIRST], self.front.output.reader_left());
        let failure = first.failure(reader_left);
        let Some((job, status)) = self.reports.failed else { return failure };
        // If the first job was stopped only because a connected one had failed, that one's status counts.
        let is_collateral = matches!(first.cause, Some(Cause::Connected(_)));
        Some(match failure {
            Some(failure) if is_collateral => Failure { status, ..failure },
            Some(failure) => failure,
            None if reader_left => Failure::new(status, ""),
            None => Failure::new(status, format!("spawned job {job} has failed")),
        })
    }

    /// Does what is due at every [`TICK`].
    fn tick(&mut self, now: Instant) {
        self.jobs.values_mut().filter_map(|job| job.dump_notice(now)).for_each(|line| self.front.say(&line));
        self.jobs.values_mut().filter(|job| !job.is_over()).for_each(|job| job.deliver_deferred_signal(now));
        let is_ending = self.front.interruption.has_deadline() || self.first().is_stopped();
        if is_ending || self.running().next().is_none() {
            return;
        }
        self.front.interruption.hint(now).inspect(|hint| self.front.say(hint));
        // A job that is connected to a failed one is about to end for that better reason.
        if self.running().any(|job| job.table.connected.deadline().is_some()) {
            return;
        }
        for (number, job) in &mut self.jobs {
            if let Some(time) = job.pending_spawn.as_mut().and_then(SpawnHandshake::overdue) {
                let (name, seconds) = (&job.plan.image(0).name, time.as_secs_f64());
                self.front.say(&format!(
                    "after {seconds} s, the parents of spawned job {number} ({name}) still wait for all its ranks to \
                     call MPI_Init"
                ));
            }
        }
        if !self.has_head() {
            let sample = Sample::of(&self.ranks(), self.front.monitor.needs_details());
            let (program, has_left) = (self.first().plan.image(0).name.clone(), self.first().has_any_left());
            self.examine(&program, sample, has_left, now);
        }
    }

    fn tell_findings(&mut self) {
        for (&number, job) in &mut self.jobs {
            let findings = job.table.news.findings.drain(..);
            self.reports.findings.extend(findings.map(|finding| self.front.findings.locate(number, finding)));
        }
        if !self.has_head() {
            self.reports.findings.drain(..).for_each(|located| self.front.tell_finding(located));
        }
    }
}
