//! What the launcher does with the signals that it gets.

use std::time::Instant;

use nix::sys::signal::Signal;

use super::running::RunningJob;
use super::{FIRST, Supervisor};
use crate::base::settings::GRACE;
use crate::launch::process::signals::{Deadline, ENDING, LINGER, Signals};

impl Supervisor<'_> {
    pub(super) fn forward_signal(&mut self, now: Instant) {
        let Some((signal, sender)) = self.signals.as_ref().and_then(Signals::take) else { return };
        if !ENDING.contains(&signal) {
            self.pass_on(signal, now);
            if signal == Signal::SIGTSTP {
                self.signals.iter().for_each(Signals::suspend);
                self.pass_on(Signal::SIGCONT, now);
            }
            return;
        }
        // These keys are meant for gdb, which shares the launcher's process group.
        let is_for_gdb = matches!(signal, Signal::SIGINT | Signal::SIGQUIT) && self.first().has_debugger();
        if is_for_gdb || self.interruption.is_echo(now) {
            return;
        }
        let grace = self.jobs[&FIRST].plan.settings.grace;
        // Only the head knows whether the ranks of all nodes are deaf.
        let is_futile = self.first().is_stopped() || !self.has_head() && self.is_deaf_to(signal);
        let deadline = self.interruption.note(signal, sender, grace, now);
        self.pass_on(signal, now);
        if let Some(deadline) = deadline.or(is_futile.then_some(Deadline::After(GRACE))) {
            self.end_by(signal, deadline, now);
        }
    }

    /// Whether the signal would do nothing to any job.
    pub fn is_deaf_to(&self, signal: Signal) -> bool {
        self.running().all(|job| job.is_deaf_to(signal))
    }

    /// Passes a signal on to the jobs.
    pub fn pass_on(&mut self, signal: Signal, now: Instant) {
        match signal {
            _ if ENDING.contains(&signal) => self.jobs.values_mut().for_each(|job| job.pass_on(signal, now)),
            Signal::SIGTSTP | Signal::SIGCONT => {
                self.jobs.values().for_each(|job| job.processes.signal(signal))
            }
            // These mean something to the program, and would only kill a wrapper around it.
            _ => self.jobs.values().for_each(|job| job.signal_ranks(signal)),
        }
    }

    /// Has a signal that was passed on end the jobs. Ranks that outlast the deadline are killed.
    pub fn end_by(&mut self, signal: Signal, deadline: Deadline, now: Instant) {
        self.interruption.set(deadline, now);
        self.jobs.values_mut().for_each(|job| job.end_by(signal, deadline));
    }

    /// Whether to wait any longer for jobs that a signal ends. It is due at each turn.
    pub(super) fn keeps_waiting(&mut self, now: Instant) -> bool {
        if self.first().is_interrupted() && !self.interruption.has_deadline() {
            self.interruption.set(Deadline::After(GRACE), now);
        }
        if self.running().any(RunningJob::waits_for_dumps) {
            self.interruption.give_up = self.interruption.give_up.map(|due| due.max(now + 2 * LINGER));
        }
        self.interruption.give_up.is_none_or(|due| now < due)
    }
}
