//! The timeline, in the JSON form of the Trace Event Format. It is written as jobs end, and none of it is held.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::io::{self, Write};

use serde_json::json;

use super::rank::{RankLog, RunSummary, TimedCall, label};
use crate::base::calls;
use crate::job::{FlowKind, ProfileWord, TraceEvent};
use crate::launch::stdio::destination::Draft;

/// Raised when a field that `docs/profiling.md` describes changes its meaning, or goes.
const VERSION: u32 = 1;

pub struct TraceFile {
    draft: Draft,
    /// The reading of the clock that is time zero.
    origin: u64,
    /// The processes in it so far.
    pids: HashSet<i32>,
    is_empty: bool,
    left_out: u64,
    /// Looking up one of OpenSHMEM's is slow.
    names: HashMap<u32, &'static str>,
    /// After an error nothing more is written.
    outcome: io::Result<()>,
}

/// Nanoseconds, shown as the format's microseconds.
struct Micro(u64);

impl fmt::Display for Micro {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl TraceFile {
    pub fn new(draft: Draft, origin: u64) -> Self {
        let (pids, names) = Default::default();
        Self { draft, origin, pids, is_empty: true, left_out: 0, names, outcome: Ok(()) }
    }

    pub(super) fn add(&mut self, rank: &RankLog<'_>) {
        if self.outcome.is_ok() {
            self.outcome = self.write_rank(rank);
        }
    }

    fn event(&mut self, event: impl fmt::Display) -> io::Result<()> {
        let before = if std::mem::take(&mut self.is_empty) { "{\"traceEvents\":[" } else { "," };
        write!(self.draft.file, "{before}\n{event}")
    }

    /// `more` is further arguments, each after a comma.
    fn call(&mut self, pid: i32, origin: u64, call: &TimedCall, more: &str) -> io::Result<()> {
        let name = *self.names.entry(call.number).or_insert_with(|| calls::name(call.number).unwrap_or("?"));
        let (ts, dur) =
            (Micro(call.began.saturating_sub(origin)), Micro(call.ended.saturating_sub(call.began)));
        let (tid, waited, bytes) = (call.thread, Micro(call.waited), call.bytes);
        self.event(format_args!(
            r#"{{"name":"{name}","ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"args":{{"waited_us":{waited},"bytes":{bytes}{more}}}}}"#
        ))
    }

    fn write_rank(&mut self, rank: &RankLog<'_>) -> io::Result<()> {
        /// No process has this number, or a higher one.
        const SPARE: i32 = 1 << 22;
        // Processes on two nodes may have one number.
        let pid = if self.pids.contains(&rank.pid) { SPARE + self.pids.len() as i32 } else { rank.pid };
        self.pids.insert(pid);
        let (origin, (job, number)) = (self.origin.saturating_add_signed(rank.ahead), rank.id);
        let about = |name, args| json!({ "name": name, "ph": "M", "pid": pid, "args": args });
        self.event(about("process_name", json!({ "name": format!("rank {}", label(rank.id)) })))?;
        self.event(about("process_sort_index", json!({ "sort_index": job << 14 | number })))?;

        let ([first, last], mut threads) = (rank.log.kept(), BTreeSet::new());
        let left_out = last.start - first.end;
        self.left_out = self.left_out.saturating_add(left_out);
        for (number, event) in first.clone().chain(last).filter_map(|at| Some((at, rank.log.event(at)?))) {
            let TraceEvent { call, thread, began, ended, waited, bytes, .. } = event;
            let [call, thread, began, ended, waited, bytes] =
                [call, thread, began, ended, waited, bytes].map(ProfileWord::get);
            let call = TimedCall { number: call as u32, thread, began, ended, waited, bytes };
            let flow = rank.flows().get((event.flow.get() as usize).wrapping_sub(1));
            let more = match (flow.and_then(|flow| rank.kind_and_peer(flow)), event.tests.get()) {
                (Some((FlowKind::Get, peer)), _) => format!(r#","from":"{}""#, label(peer)),
                (Some((_, peer)), _) => format!(r#","to":"{}""#, label(peer)),
                (None, 0) => String::new(),
                (None, tests) => format!(r#","tests":{tests}"#),
            };
            self.call(pid, origin, &call, &more)?;
            threads.insert(call.thread);
            if left_out != 0 && number + 1 == first.end {
                let (tid, ts) = (call.thread, Micro(call.ended.saturating_sub(origin)));
                self.event(format_args!(
                    r#"{{"name":"calls left out","ph":"i","s":"t","pid":{pid},"tid":{tid},"ts":{ts},"args":{{"calls":{left_out}}}}}"#
                ))?;
            }
        }
        for call in rank.unfinished() {
            self.call(pid, origin, &call, r#","unfinished":true"#)?;
            threads.insert(call.thread);
        }
        for tid in threads {
            let name = if tid == rank.pid as u64 { "main" } else { "thread" };
            let args = json!({ "name": name });
            self.event(json!({ "name": "thread_name", "ph": "M", "pid": pid, "tid": tid, "args": args }))?;
        }
        Ok(())
    }

    /// Gives the number of calls that found no room. A rank must have been added.
    pub(super) fn finish(mut self, about: &RunSummary) -> io::Result<u64> {
        self.outcome?;
        let mut other = json!(about);
        other["format"] = "rmpi-trace".into();
        other["version"] = VERSION.into();
        other["calls_left_out"] = self.left_out.into();
        writeln!(self.draft.file, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{other}}}")?;
        self.draft.commit().map(|()| self.left_out)
    }
}
