//! What a signal does to a job.
//!
//! A signal that asks for the end is only passed on. The job gets a deadline when a rank then fails, as by dying
//! of the signal, or when the launcher sets one.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Cause, Run, Timer};
use crate::launch::family::Exit;
use crate::launch::processes::{Processes, Response};
use crate::launch::roster::Stage;
use crate::launch::signals::{Deadline, Received};
use crate::launch::verdict::signal_status;

impl Run {
    /// The ranks that are not gone, each with the process that holds its link, or else the one that was started.
    fn programs(&self) -> impl Iterator<Item = (usize, Pid)> {
        (0..self.family.started()).filter(|&rank| !self.gone[rank]).map(|rank| {
            let member = &self.roster.members[rank];
            (rank, member.pid.filter(|_| member.is_linked()).unwrap_or(self.family.pid(rank)))
        })
    }

    /// Signals the ranks themselves, and no wrapper around them.
    pub fn signal_ranks(&self, signal: Signal) {
        for (_, pid) in self.programs() {
            let _ = kill(pid, signal);
        }
    }

    /// Whether a signal would do nothing: no rank runs, or all ignore it and no process of theirs handles it.
    pub fn is_deaf_to(&self, signal: Signal) -> bool {
        // A notebook's engine ignores SIGINT between two cells.
        let ignores = |pid| signal != Signal::SIGINT && Response::of(pid, signal) == Response::Nothing;
        let handles = |pid| Response::of(pid, signal) == Response::Handles;
        let is_handled = || self.family.members(&Processes::read()).into_iter().any(handles);
        self.has_ended() || !self.adopted && self.programs().all(|(_, pid)| ignores(pid)) && !is_handled()
    }

    /// Passes on a signal that asks for the end.
    pub fn pass_on(&mut self, signal: Signal, now: Instant) {
        // A scheduler signals an agent too, which so gets the signal twice.
        if self.has_ended() || self.signal.is_some_and(|last| last.signal == signal && last.echoes(now)) {
            return;
        }
        (self.signal, self.signalled_turn) = (Some(Received { signal, at: now }), self.turn);
        let outlives_in_wrapper = |&(rank, pid): &(usize, Pid)| {
            pid != self.family.pid(rank) && Response::of(pid, signal) != Response::Dies
        };
        match &Vec::from_iter(self.programs().filter(outlives_in_wrapper))[..] {
            [] => self.family.signal(signal),
            programs => self.signal_sparing_wrappers(signal, programs),
        }
        // Ranks that have yet to start will not. An adopted rank is not the launcher's to signal.
        let dies = |pid| Response::of(pid, signal) == Response::Dies;
        if self.start.is_some() || self.adopted && self.roster.members[0].pid.is_none_or(dies) {
            self.end_by(signal, Deadline::After(self.plan.settings.time_to_end()));
        }
    }

    /// Passes a request to end on to a program that the ranks' scripts have started since, and that knows nothing
    /// of it. SIGINT concerns only what ran at the time.
    pub(super) fn repeat_signal(&mut self) {
        let is_missed =
            |last: &mut Received| last.signal != Signal::SIGINT && self.signalled_turn < self.turn;
        if let Some(last) = self.signal.take_if(is_missed) {
            self.pass_on(last.signal, Instant::now());
        }
    }

    /// Signals all processes but those around these ranks' programs that would die of it: a program needs its
    /// wrapper to pass on its status, and a `tee` to take its output.
    fn signal_sparing_wrappers(&self, signal: Signal, programs: &[(usize, Pid)]) {
        let processes = Processes::read();
        let mut targets: HashSet<_> = self.family.members(&processes);
        for &(rank, program) in programs {
            for &pid in processes.tree(self.family.pid(rank)).difference(&processes.tree(program)) {
                if Response::of(pid, signal) == Response::Dies {
                    targets.remove(&pid);
                }
            }
            targets.insert(program);
        }
        for pid in targets {
            let _ = kill(pid, signal);
        }
    }

    /// Has a signal end the job, whatever the ranks make of it.
    pub fn end_by(&mut self, signal: Signal, deadline: Deadline) {
        self.blame(Cause::Signal(signal));
        self.dumps.abandoned |= deadline == Deadline::Now;
        self.stop_after(deadline.time());
    }

    /// Kills what outlasts `time`. A failure no longer shortens that.
    pub(super) fn stop_after(&mut self, time: Duration) {
        (self.interrupted, self.start) = (true, None);
        self.set(Timer::Stop, if self.running == 0 { Duration::ZERO } else { time });
    }

    /// Whether it has a deadline because of a signal.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted
    }

    /// The signal that the ranks may still be acting on.
    pub(super) fn pending_signal(&self) -> Option<Signal> {
        self.signal.and_then(Received::pending)
    }

    /// The signal, if this end of a rank's process is an orderly answer to one. It is no reason to hurry the others.
    pub(super) fn answered_signal(&self, rank: usize, exit: Exit) -> Option<Signal> {
        let (signal, member) = (self.signal?.signal, &self.roster.members[rank]);
        let is_of_signal = exit == Exit::Signal(signal as i32);
        let tells_signal = exit == Exit::Code(signal_status(signal as i32));
        let answers = match member.stage {
            Stage::Finalized => is_of_signal || tells_signal,
            // Only its wrapper has ended.
            Stage::Inside if member.is_linked() => is_of_signal || tells_signal,
            Stage::Outside if self.awaits_all() => false,
            _ => self.pending_signal().is_some() && (tells_signal || exit == Exit::Code(0)),
        };
        answers.then_some(signal)
    }
}
