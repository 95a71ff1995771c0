//! What the head makes of the agents' messages, and how it samples the ranks of all nodes.

use std::time::Instant;

use super::state::{Head, HeadCause, HeadPhase};
use crate::base::settings::GRACE;
use crate::job::memory::profile_log;
use crate::launch::cluster::channel::Break;
use crate::launch::cluster::protocol::{ToAgent, ToHead};
use crate::launch::cluster::remote::Phase;
use crate::launch::{Deadline, Failure, Launcher, LogPiece, Sample, printable};

/// Transfers to or from a rank that has left never end. So once one has, those that have not moved for so many samples
/// count as lost.
const SAMPLES_TO_SETTLE: u32 = 12;

impl Head<'_> {
    /// An error ends the job.
    pub fn handle_message(&mut self, node: usize, message: ToHead, now: Instant) -> Result<(), Failure> {
        let (remote, facts, mut to_all) = (&mut self.remotes[node], &mut self.facts, None);
        match message {
            _ if remote.phase == Phase::Done => {}
            ToHead::Outcome(failure, stopped) if remote.phase > Phase::Starting => {
                let is_early = remote.phase < Phase::Idle;
                (remote.phase, remote.failure) = (Phase::Done, failure);
                remote.channel.give_up(Break::Closed);
                facts.stopped += stopped;
                if is_early {
                    self.stop_for(HeadCause::Node(node));
                }
            }
            ToHead::Ready(proof, bindings, needs_relay)
                if remote.phase == Phase::SettingUp && proof == self.setup.credentials.0 =>
            {
                (remote.phase, remote.bindings) = (Phase::Ready, bindings);
                facts.relayed = [0, 1].map(|stream| facts.relayed[stream] || needs_relay[stream]);
            }
            ToHead::Ready(..) | ToHead::Outcome(..) => remote.channel.give_up(Break::Garbled),
            _ if remote.phase < Phase::Running => remote.channel.give_up(Break::Garbled),
            ToHead::FirstJoined(turn, is_foreign) => to_all = self.gather.first_joined(turn, is_foreign)?,
            ToHead::AllJoined(own) => to_all = self.gather.all_joined(node, *own, &self.job.settings)?,
            ToHead::Fence(data) => to_all = self.gather.enter_fence(node, Some(data)),
            ToHead::Gone => to_all = self.gather.enter_fence(node, None),
            ToHead::Sample(sample) => self.add_sample(node, sample, now),
            ToHead::Finding(located) => self.front.tell_finding(located),
            ToHead::Unreachable(rank, peer, why) => {
                let Some(other) = self.gather.node_of(peer as usize) else { return Ok(()) };
                let (here, there) = (&self.remotes[node].node.name, &self.remotes[other].node.name);
                let why = why.replace(char::is_control, " ");
                let complaint = format!("rank {rank} on {here} cannot reach rank {peer} on {there}: {why}");
                self.remotes[other].send(&ToAgent::Examine(peer, complaint));
            }
            ToHead::Confirmed(rank, message) => {
                Err(Failure { status: 1, message, rank: Some(rank as usize) })?
            }
            ToHead::Clock(asked, read) => {
                self.profiles.iter_mut().for_each(|it| it.compare(node, asked, read))
            }
            ToHead::Log(piece) => self.keep_log(node, piece, now)?,
            ToHead::Left => facts.since_leaving = Some((0, 0)),
            ToHead::SignalIgnored => {
                facts.ignoring += 1;
                let is_futile =
                    facts.ignoring == self.remotes.len() && !self.front.interruption.has_deadline();
                if let Some(signal) = self.front.interruption.pending().filter(|_| is_futile) {
                    self.end_by(signal, Deadline::After(GRACE), now);
                }
            }
            ToHead::Stopped => self.stop_for(HeadCause::Node(node)),
            ToHead::Idle => remote.phase = Phase::Idle,
        }
        to_all.inspect(|message| self.broadcast(message));
        Ok(())
    }

    /// Asks the nodes for a sample, unless some have yet to send the last.
    pub fn tick(&mut self, now: Instant) {
        if self.facts.cause.is_some() || self.phase == HeadPhase::Finishing {
            return;
        }
        self.front.interruption.hint(now).inspect(|hint| self.front.say(hint));
        if self.is_running() && self.facts.samples.is_none() {
            self.compare_clocks();
            self.facts.samples = Some(self.remotes.iter().map(|_| None).collect());
            self.broadcast(&ToAgent::Sample(self.front.monitor.needs_details()));
        } else if let Some(text) = self.front.monitor.time_out_unseen(self.front.began.elapsed()) {
            self.time_out(text, now);
        }
    }

    /// The timeline needs one clock, which virtual nodes have.
    pub fn compare_clocks(&mut self) {
        if self.job.settings.trace.is_some() && self.job.settings.virtual_nodes.is_none() {
            self.broadcast(&ToAgent::Clock(profile_log::now()));
        }
    }

    fn add_sample(&mut self, node: usize, sample: Sample, now: Instant) {
        let Some(samples) = &mut self.facts.samples else { return };
        samples[node] = Some(sample);
        let samples = self.facts.samples.take_if(|samples| samples.iter().all(Option::is_some));
        let Some(samples) = samples.filter(|_| self.is_running()) else { return };
        let mut sample = Sample::together(samples.into_iter().flatten());
        if let Some((activity, count)) = &mut self.facts.since_leaving {
            *count =
                if std::mem::replace(activity, sample.activity) == sample.activity { *count + 1 } else { 0 };
            if *count >= SAMPLES_TO_SETTLE {
                sample.in_flight = 0;
            }
        }
        let has_left = self.facts.since_leaving.is_some();
        self.examine(&printable(&self.job.programs[0].argv[0]), sample, has_left, now);
    }

    fn keep_log(&mut self, node: usize, piece: LogPiece, now: Instant) -> Result<(), Failure> {
        // After a signal too, the head stays for as long as these come.
        self.front.interruption.postpone(now);
        let rank = piece.0.rank;
        let profiles = self.profiles.as_mut().filter(|_| self.gather.node_of(rank) == Some(node));
        let kept = profiles.map_or(Ok(()), |profiles| profiles.add(node, piece, &self.job.settings));
        kept.map_err(|cause| Failure::new(1, format!("cannot keep what rank {rank} has recorded: {cause}")))
    }
}
