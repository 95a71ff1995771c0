//! One rank's log as the profile and the trace read it.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use crate::job::{Flow, FlowKind, ProfileLog, ProfileWord};
use crate::launch::FIRST;

/// A rank, after the number of its job.
pub type JobRank = (usize, usize);

pub fn label((job, rank): JobRank) -> String {
    if job == FIRST { rank.to_string() } else { format!("{job}.{rank}") }
}

/// A call as its rank has measured it. Times are in nanoseconds.
pub struct TimedCall {
    pub number: u32,
    pub thread: u64,
    pub began: u64,
    pub ended: u64,
    pub waited: u64,
    pub bytes: u64,
}

/// A rank whose log can be read.
pub struct RankLog<'a> {
    pub id: JobRank,
    pub pid: i32,
    pub log: ProfileLog,
    /// When it left its job, or else when that ended.
    pub ended: u64,
    /// How far its node's clock is ahead of the launcher's.
    pub ahead: i64,
    pub jobs: &'a HashMap<u64, usize>,
}

/// The part of a list that is in use.
pub fn filled<'a, T>(list: &'a [T], len: &ProfileWord) -> &'a [T] {
    &list[..list.len().min(len.get() as usize)]
}

impl RankLog<'_> {
    pub fn unfinished(&self) -> impl Iterator<Item = TimedCall> {
        let used = self.log.active_calls().iter().take_while(|active| active.began.get() != 0);
        used.filter(|active| active.call.load(Relaxed) != 0).map(|active| {
            let paused =
                if active.pausing.get() != 0 { self.ended.saturating_sub(active.mark.get()) } else { 0 };
            let (number, waited) =
                (active.call.load(Relaxed) as u32, active.waited.get().saturating_add(paused));
            let [thread, began, bytes] = [&active.thread, &active.began, &active.bytes].map(ProfileWord::get);
            TimedCall { number, thread, began, ended: self.ended, waited, bytes }
        })
    }

    pub fn flows(&self) -> &[Flow] {
        filled(self.log.flows(), &self.log.header().flows)
    }

    /// The kind and the peer of a flow, unless that is under another launcher.
    pub fn kind_and_peer(&self, flow: &Flow) -> Option<(FlowKind, JobRank)> {
        let peer = (*self.jobs.get(&flow.job.get())?, flow.rank.get() as usize);
        Some((*FlowKind::ALL.get(flow.kind.get() as usize)?, peer))
    }
}

/// What both files say about the run.
#[derive(serde::Serialize)]
pub struct RunSummary {
    pub command: String,
    pub host: String,
    /// The launcher's report, if the job failed.
    pub failure: Option<String>,
}
