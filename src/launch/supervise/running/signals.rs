//! What a signal does to a job.
//!
//! A signal that asks for the end is only passed on. The job gets a deadline when a rank then fails, as by dying
//! of the signal, or when the launcher sets one.

use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::state::{Cause, RunningJob};
use crate::job::MpiStage;
use crate::launch::process::deferred::Deferred;
use crate::launch::{Deadline, Exit, Processes, Received, Response, ancestors, signal_status};

fn send(targets: impl IntoIterator<Item = Pid>, signal: Signal) {
    targets.into_iter().for_each(|pid| _ = kill(pid, signal));
}

impl RunningJob {
    /// The ranks that are not gone, each with the process that holds its link, or else the one that was started.
    fn programs(&self) -> impl Iterator<Item = (usize, Pid)> {
        (0..self.processes.started()).filter(|&rank| !self.gone[rank]).map(|rank| {
            let entry = &self.table.entries[rank];
            (rank, entry.pid.filter(|_| entry.is_linked()).unwrap_or(self.processes.pid(rank)))
        })
    }

    /// Signals the ranks themselves, and no wrapper around them.
    pub fn signal_ranks(&self, signal: Signal) {
        send(self.programs().map(|(_, pid)| pid), signal);
    }

    /// Whether a signal would do nothing: no rank runs, or all ignore it and no process of theirs handles it.
    pub fn ignores(&self, signal: Signal) -> bool {
        // A notebook's engine ignores SIGINT between two cells.
        let ignores = |pid| signal != Signal::SIGINT && Response::of(pid, signal) == Response::Nothing;
        let handles = |pid| Response::of(pid, signal) == Response::Handles;
        let is_handled = || self.processes.members(&Processes::read()).into_iter().any(handles);
        self.has_ended()
            || !self.is_singleton && self.programs().all(|(_, pid)| ignores(pid)) && !is_handled()
    }

    /// Passes on a signal that asks for the end.
    pub fn pass_on(&mut self, signal: Signal, now: Instant) {
        // A scheduler signals an agent too, which so gets the signal twice.
        if self.has_ended() || self.signal.is_some_and(|last| last.signal == signal && last.echoes(now)) {
            return;
        }
        (self.signal, self.script.signaled_turn) = (Some(Received { signal, at: now }), self.script.turn);
        self.processes.deferred = Deferred::default();
        let outlives_in_wrapper = |&(rank, pid): &(usize, Pid)| {
            pid != self.processes.pid(rank) && Response::of(pid, signal) != Response::Dies
        };
        match &Vec::from_iter(self.programs().filter(outlives_in_wrapper))[..] {
            [] => self.processes.signal(signal),
            programs => self.signal_sparing_wrappers(signal, programs),
        }
        // Ranks that have yet to start will not. A singleton is not the launcher's to signal.
        let dies = |pid| Response::of(pid, signal) == Response::Dies;
        if self.start.is_some() || self.is_singleton && self.table.entries[0].pid.is_none_or(dies) {
            self.end_by(signal, Deadline::After(self.plan.settings.time_to_end()));
        }
    }

    /// Passes a request to end on to a program that the ranks' scripts have started since, and that knows nothing
    /// of it. SIGINT concerns only what ran at the time. The scripts are spared no longer, or they might loop.
    pub(super) fn repeat_signal(&mut self) {
        let is_new = self.script.signaled_turn < self.script.turn;
        let Some(signal) = self.pending_signal().filter(|_| is_new) else { return };
        let spared = self.processes.deferred.remaining(&self.processes.members(&Processes::read()));
        if signal == Signal::SIGINT {
            (self.processes.deferred, self.script.signaled_turn) = (Deferred::default(), self.script.turn);
        } else {
            self.signal = None;
            self.pass_on(signal, Instant::now());
        }
        send(spared, signal);
    }

    /// Signals all processes but those around these ranks' programs that would die of it: a program needs its
    /// wrapper to pass on its status, and a `tee` to take its output. They get it when the program has ended.
    fn signal_sparing_wrappers(&mut self, signal: Signal, programs: &[(usize, Pid)]) {
        let processes = Processes::read();
        let mut targets = self.processes.members(&processes);
        for &(rank, program) in programs {
            let around = &processes.tree(self.processes.pid(rank)) - &processes.tree(program);
            let dies = |pid: &Pid| Response::of(*pid, signal) == Response::Dies;
            let spared = around.into_iter().filter(dies).filter(|pid| targets.remove(pid)).collect();
            self.processes.deferred.spare(rank, spared);
            targets.insert(program);
        }
        send(targets.iter().copied(), signal);
        self.processes.deferred.signaled = targets;
    }

    /// Signals the processes that were spared for a program that has ended. It is due a few times a second.
    pub fn deliver_deferred_signal(&mut self, now: Instant) {
        let Some(Received { signal, .. }) = self.signal else { return };
        if self.pending_signal().is_none() {
            self.processes.deferred.lapse();
        }
        // A next program gets the signal when it joins.
        let has_program =
            |rank: usize| self.table.entries[rank].is_linked() || self.script.waiting.contains_key(&rank);
        let ranks = self.processes.deferred.take_due(now, has_program);
        if !ranks.is_empty() {
            let processes = Processes::read();
            let targets =
                self.processes.deferred.targets(&ranks, &self.processes.members(&processes), &processes);
            // The scripts come first, so that none sees its command end and starts the next.
            let mut targets = Vec::from_iter(targets);
            targets.sort_by_cached_key(|&pid| ancestors(pid).count());
            send(targets, signal);
        }
    }

    /// Whether the process that was started for a rank was spared for its program's sake.
    pub(super) fn is_spared(&self, rank: usize) -> bool {
        self.processes.deferred.has_spared(rank, self.processes.pid(rank))
    }

    /// Has a signal end the job, whatever the ranks make of it.
    pub fn end_by(&mut self, signal: Signal, deadline: Deadline) {
        self.blame(Cause::Signal(signal));
        self.dumps.abandoned |= deadline == Deadline::Now;
        self.stop_after(deadline.time());
    }

    /// Whether a rank's program has ended after a signal, without finalizing.
    pub(super) fn has_left(&self, rank: usize) -> bool {
        let entry = &self.table.entries[rank];
        self.signal.is_some() && entry.is_inside() && !entry.is_linked()
    }

    pub fn has_any_left(&self) -> bool {
        self.signal.is_some() && (0..self.plan.size()).any(|rank| self.has_left(rank))
    }

    /// The signal, if this end of a rank's process is an orderly answer to one. It is no reason to hurry the others.
    pub(super) fn answered_signal(&self, rank: usize, exit: Exit) -> Option<Signal> {
        let (signal, entry) = (self.signal?.signal, &self.table.entries[rank]);
        let is_of_signal = exit == Exit::Signal(signal as i32);
        let tells_signal = exit == Exit::Code(signal_status(signal as i32));
        let answers = match entry.link.stage {
            MpiStage::Finalized => is_of_signal || tells_signal,
            // Only its wrapper has ended.
            MpiStage::Inside if entry.is_linked() => is_of_signal || tells_signal,
            MpiStage::Outside if self.awaits_all() => false,
            // Its program had left before the signal reached it.
            _ if is_of_signal && self.is_spared(rank) => self.crash_signal(rank).is_none(),
            _ => self.pending_signal().is_some() && (tells_signal || exit == Exit::Code(0)),
        };
        answers.then_some(signal)
    }
}
