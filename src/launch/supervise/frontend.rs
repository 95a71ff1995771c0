//! The side of a launcher that faces the user: stdio, signals, the time limit and reports. It is the same whether the
//! ranks are the launcher's own children or on other nodes.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::base::Settings;
use crate::base::settings::GRACE;
use crate::launch::report::fault::deadlocked;
use crate::launch::stdio::fanout::Fanout;
use crate::launch::stdio::input::Input;
use crate::launch::{
    Deadline, Diagnosis, ENDING, Events, Failure, Findings, Interruption, JobOutput, LocatedFinding, Monitor,
    ProbeCommand, Recorder, Sample, SignalPolicy, Signals, Source, TICK, TIMED_OUT,
};

pub struct Frontend {
    pub events: Events,
    pub output: JobOutput,
    input: Option<Input>,
    fanout: Option<Fanout>,
    signals: Option<Signals>,
    pub interruption: Interruption,
    pub monitor: Monitor,
    pub findings: Findings,
    pub recorder: Option<Recorder>,
    pub began: Instant,
    /// When the next [`TICK`] is due.
    pub next_tick: Instant,
    grace: Option<Duration>,
    time_to_end: Duration,
}

impl Frontend {
    pub fn new(settings: &Settings, output: JobOutput) -> io::Result<Self> {
        Ok(Self {
            events: Events::new()?,
            output,
            input: None,
            fanout: None,
            signals: None,
            interruption: Interruption::default(),
            monitor: Monitor::new(settings),
            findings: Findings::default(),
            recorder: None,
            began: Instant::now(),
            next_tick: Instant::now() + TICK,
            grace: settings.grace,
            time_to_end: settings.time_to_end(),
        })
    }

    /// From now on this thread's signals are blocked, and come as events.
    pub fn take_signals(&mut self, policy: SignalPolicy) -> nix::Result<()> {
        self.signals = (policy == SignalPolicy::Forward).then(|| Signals::new(&self.events)).transpose()?;
        Ok(())
    }

    /// The stdin for the rank that reads the input.
    pub fn take_stdin(&mut self) -> io::Result<OwnedFd> {
        let stdin;
        (self.input, stdin) = Input::or_inherited(&self.events)?;
        Ok(stdin)
    }

    /// A stdin for each of so many readers of one input.
    pub fn share(&mut self, input: OwnedFd, readers: usize) -> io::Result<Vec<OwnedFd>> {
        if readers == 1 {
            return Ok(vec![input]);
        }
        let (fanout, ends) = Fanout::new(input, readers)?;
        self.fanout.insert(fanout).pump(&self.events);
        Ok(ends)
    }

    /// Waits for events, but not past its own deadlines or the `other`.
    pub fn wait(&self, other: Option<Instant>) -> nix::Result<Vec<(Source, usize)>> {
        let input = self.input.as_ref().and_then(|input| input.paused_until);
        let own = [self.output.deadline(Instant::now()), input, Some(self.next_tick)];
        self.events.wait(own.into_iter().chain([other]).flatten().min())
    }

    /// Puts a message among the ranks' lines on stderr.
    pub fn say(&mut self, text: &str) {
        self.output.say(&format!("rmpirun: {text}\n"), &self.events, Instant::now());
    }

    pub fn tell_finding(&mut self, located: LocatedFinding) {
        self.findings.tell(located).inspect(|text| self.say(text));
    }

    /// The launcher's result. It writes the profile and the trace: to lose one fails a job that has otherwise gone well.
    pub fn conclude(&mut self, failure: Option<Failure>) -> Result<(), Failure> {
        let mut failure = failure.or_else(|| Some(Failure::new(1, self.findings.verdict()?)));
        let is_unread = |failure: &&mut Failure| !failure.message.is_empty() && !self.output.make_way();
        failure.iter_mut().filter(is_unread).for_each(|failure| failure.message.clear());
        for line in self.recorder.take().map_or(Vec::new(), |recorder| recorder.finish(failure.as_ref())) {
            failure = failure.or(line.is_err().then(|| Failure::new(1, "")));
            self.output.make_way();
            self.say(&line.unwrap_or_else(|line| line));
        }
        failure.map_or(Ok(()), Err)
    }
}

/// What a [`Frontend`] does to the ranks: directly on one node, or through the agents of several.
pub trait Launcher {
    fn frontend(&mut self) -> &mut Frontend;

    fn pass_on(&mut self, signal: Signal, now: Instant);

    /// Whether a signal that asks for the end is known to do nothing that would be worth waiting for.
    fn is_futile(&mut self, signal: Signal) -> bool;

    /// Kills the ranks that outlast the deadline. The signal is the job's cause of failure, unless it has one.
    fn set_deadline(&mut self, signal: Signal, deadline: Deadline);

    /// Notes the job's cause of failure, if it is the first.
    fn blame(&mut self, failure: Failure);

    /// The same, and stops the job.
    fn fail(&mut self, failure: Failure);

    fn probe(&mut self, command: ProbeCommand);

    /// Whether gdb runs in the launcher's process group.
    fn has_debugger(&mut self) -> bool {
        false
    }

    /// Handles an event of the frontend's own.
    fn handle(&mut self, source: Source, index: usize, now: Instant) {
        let Frontend { events, output, input, signals, .. } = self.frontend();
        match source {
            Source::Stream => output.arrived(index),
            Source::Sink => output.has_room(index, now),
            Source::Input => drop(input.take_if(|input| !input.pump(events, now))),
            // It moves after each round of events.
            Source::Fanout => {}
            Source::Signals => {
                _ = signals.as_ref().and_then(Signals::take).map(|it| self.forward(it.0, it.1, now))
            }
            _ => unreachable!("{source:?} is not the frontend's"),
        }
    }

    /// Moves the input and the output. It is due after each round of events.
    fn pump(&mut self, now: Instant) {
        let Frontend { events, output, input, fanout, .. } = self.frontend();
        fanout.take_if(|fanout| !fanout.pump(events));
        input.take_if(|input| !input.resume(events, now));
        output.pump(events, now);
        if let Some(why) = output.loss() {
            self.fail(Failure::new(1, why));
        }
    }

    fn forward(&mut self, signal: Signal, is_typed: bool, now: Instant) {
        if !ENDING.contains(&signal) {
            self.pass_on(signal, now);
            if signal == Signal::SIGTSTP {
                self.frontend().signals.iter().for_each(Signals::suspend);
                self.pass_on(Signal::SIGCONT, now);
            }
            return;
        }
        let is_for_gdb = matches!(signal, Signal::SIGINT | Signal::SIGQUIT) && self.has_debugger();
        if is_for_gdb || self.frontend().interruption.last.is_some_and(|last| last.echoes(now)) {
            return;
        }
        let if_futile = self.is_futile(signal).then_some(Deadline::After(GRACE));
        let Frontend { interruption, grace, .. } = self.frontend();
        let deadline = interruption.note(signal, is_typed, *grace).or(if_futile);
        self.pass_on(signal, now);
        deadline.inspect(|&deadline| self.end_by(signal, deadline, now));
    }

    /// Has a signal that was passed on end the job, whatever the ranks make of it.
    fn end_by(&mut self, signal: Signal, deadline: Deadline, now: Instant) {
        self.frontend().interruption.set(deadline, now);
        self.set_deadline(signal, deadline);
    }

    /// Shows the monitor a sample of all ranks, and acts on its diagnosis. `has_left` is whether a rank has ended on a
    /// signal without finalizing.
    fn examine(&mut self, program: &str, sample: Sample, has_left: bool, now: Instant) {
        let front = self.frontend();
        let signal = front.interruption.pending();
        front.monitor.is_signaled = signal.is_some() || has_left;
        let diagnosis = front.monitor.tick(program, front.began.elapsed(), sample);
        std::mem::take(&mut front.monitor.commands).into_iter().for_each(|command| self.probe(command));
        match diagnosis {
            None => {}
            Some(Diagnosis::Warning(text)) => self.frontend().say(&text),
            Some(Diagnosis::Release(number, report)) => self.frontend().findings.note_release(number, report),
            Some(Diagnosis::Deadlock(text)) => self.fail(deadlocked(text, signal)),
            Some(Diagnosis::Timeout(text)) => self.time_out(text, now),
        }
    }

    fn time_out(&mut self, text: String, now: Instant) {
        let deadline = Deadline::After(self.frontend().time_to_end);
        self.blame(Failure::new(TIMED_OUT, text));
        self.pass_on(Signal::SIGTERM, now);
        self.end_by(Signal::SIGTERM, deadline, now);
    }
}
