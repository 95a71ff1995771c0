//! Turns the ranks' logbooks into the files of `--profile` and `--trace`.
//!
//! A job's logbooks are read when it is over, however it ended. The calls that its ranks were in then count too.

mod page;
mod trace;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use self::page::Page;
use self::trace::Trace;
use crate::job::memory::profile_log::{self, Flow, FlowKind, ProfileLog};
use crate::launch::events::Events;
use crate::launch::stdio::destination::Draft;
use crate::launch::stdio::output::Output;
use crate::launch::supervise::FIRST;
use crate::launch::supervise::running::RunningJob;
use crate::launch::{Failure, Job};

/// A rank, after the number of its job.
type Who = (usize, usize);

fn label((job, rank): Who) -> String {
    if job == FIRST { rank.to_string() } else { format!("{job}.{rank}") }
}

/// A call as its rank has measured it. Times are in nanoseconds.
struct Call {
    number: u32,
    thread: u64,
    began: u64,
    ended: u64,
    waited: u64,
    bytes: u64,
}

/// What the launcher adds to a rank's logbook.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct LogSource {
    /// The number of its job, or of its program if that is not its script's first.
    pub job: usize,
    pub rank: usize,
    pid: i32,
    /// When its job ended.
    over: u64,
}

/// The logbooks of a job that is over, as far as its ranks on this node have made them.
fn logbooks(job: &RunningJob) -> impl Iterator<Item = (LogSource, ProfileLog)> {
    let over = job.ended_at.unwrap_or_else(profile_log::now);
    job.table.entries.iter().enumerate().filter_map(move |(rank, member)| {
        let rank = job.plan.world(rank);
        let pid = member.pid.map_or(rank as i32 + 1, |pid| pid.as_raw());
        Some((
            LogSource { job: job.recorded_as, rank, pid, over },
            ProfileLog::open(&job.table.memory, &job.plan.settings, rank)?,
        ))
    })
}

/// The same in pieces that can travel, each after its distance from the start.
pub fn pieces(job: &RunningJob) -> impl Iterator<Item = (LogSource, usize, Vec<u8>)> {
    logbooks(job).flat_map(|(cover, logbook)| {
        Vec::from_iter(logbook.pieces(&job.table.memory).map(|(at, bytes)| (cover, at, bytes)))
    })
}

/// A rank whose logbook can be read.
struct Rank<'a> {
    who: Who,
    pid: i32,
    logbook: ProfileLog,
    /// When it left its job, or else when that ended.
    ended: u64,
    /// How far its node's clock is ahead of the launcher's.
    ahead: i64,
    jobs: &'a HashMap<u64, usize>,
}

/// The part of a list that is in use.
fn filled<'a, T>(list: &'a [T], len: &profile_log::ProfileWord) -> &'a [T] {
    &list[..list.len().min(len.get() as usize)]
}

impl Rank<'_> {
    /// The calls that it never finished.
    fn unfinished(&self) -> impl Iterator<Item = Call> {
        let used = self.logbook.active_calls().iter().take_while(|visit| visit.began.get() != 0);
        used.filter(|visit| visit.call.load(Relaxed) != 0).map(|visit| {
            let paused =
                if visit.pausing.get() != 0 { self.ended.saturating_sub(visit.mark.get()) } else { 0 };
            Call {
                number: visit.call.load(Relaxed) as u32,
                thread: visit.thread.get(),
                began: visit.began.get(),
                ended: self.ended,
                waited: visit.waited.get().saturating_add(paused),
                bytes: visit.bytes.get(),
            }
        })
    }

    fn flows(&self) -> &[Flow] {
        filled(self.logbook.flows(), &self.logbook.header().flows)
    }

    /// The way and the peer of a flow, unless that is under another launcher.
    fn course(&self, flow: &Flow) -> Option<(FlowKind, Who)> {
        let peer = (*self.jobs.get(&flow.job.get())?, flow.rank.get() as usize);
        Some((*FlowKind::ALL.get(flow.kind.get() as usize)?, peer))
    }
}

/// What both files say about the run.
#[derive(serde::Serialize)]
struct About {
    command: String,
    host: String,
    /// The launcher's report, if the job failed.
    failure: Option<String>,
}

pub struct Recorder {
    page: Option<(OsString, Draft, Page)>,
    trace: Option<(OsString, Trace)>,
    command: String,
    /// The number of each job, by its seed.
    jobs: HashMap<u64, usize>,
    has_data: bool,
}

fn cannot_write(what: &str, path: &OsString, cause: io::Error) -> String {
    format!("cannot write the {what} to {path:?}: {cause}")
}

impl Recorder {
    /// `None` if the job asks for neither file.
    pub fn new(job: &Job) -> Result<Option<Self>, Failure> {
        let draft = |what, path: &Option<OsString>| {
            let Some(path) = path else { return Ok(None) };
            let draft = Draft::new(Path::new(path))
                .map_err(|cause| Failure::usage(cannot_write(what, path, cause)))?;
            Ok::<_, Failure>(Some((path.clone(), draft)))
        };
        let (page, trace) = (draft("profile", &job.settings.profile)?, draft("trace", &job.settings.trace)?);
        match (&page, &trace) {
            (None, None) => return Ok(None),
            (Some((path, one)), Some((_, other))) if one.target.is_some() && one.target == other.target => {
                return Err(Failure::usage(format!("--profile and --trace both name {path:?}")));
            }
            _ => {}
        }
        let quoted = |word: &OsString| {
            let word = word.to_string_lossy();
            shlex::try_quote(&word).map_or_else(|_| word.to_string(), String::from)
        };
        let programs =
            job.programs.iter().map(|program| Vec::from_iter(program.argv.iter().map(quoted)).join(" "));
        Ok(Some(Self {
            page: page.map(|(path, draft)| (path, draft, Page::default())),
            trace: trace.map(|(path, draft)| (path, Trace::new(draft, profile_log::now()))),
            command: Vec::from_iter(programs).join(" : "),
            jobs: HashMap::new(),
            has_data: false,
        }))
    }

    /// Makes a new job known.
    pub fn enrol(&mut self, number: usize, seed: u64) {
        self.jobs.insert(seed, number);
    }

    /// Reads the logbooks of a job that is over.
    pub fn collect(&mut self, job: &RunningJob) {
        logbooks(job).for_each(|(cover, logbook)| self.add(cover, logbook, 0));
    }

    /// Reads a logbook from a node whose clock is so many nanoseconds `ahead` of this one.
    pub fn add(&mut self, cover: LogSource, logbook: ProfileLog, ahead: i64) {
        let ended = Some(logbook.header().ended.get()).filter(|&ended| ended != 0).unwrap_or(cover.over);
        let rank =
            Rank { who: (cover.job, cover.rank), pid: cover.pid, logbook, ended, ahead, jobs: &self.jobs };
        self.page.iter_mut().for_each(|(_, _, page)| page.add(&rank));
        self.trace.iter_mut().for_each(|(_, trace)| trace.add(&rank));
        self.has_data = true;
    }

    /// Writes the profile and the trace. To lose one fails a job that has otherwise gone well.
    pub fn conclude(
        self,
        mut outcome: Result<(), Failure>,
        output: &mut Output,
        events: &Events,
    ) -> Result<(), Failure> {
        for line in self.finish(outcome.as_ref().err()) {
            if line.is_err() {
                outcome = outcome.and(Err(Failure::new(1, "")));
            }
            let (Ok(line) | Err(line)) = line;
            output.make_way();
            output.say(&format!("rmpirun: {line}\n"), events, Instant::now());
        }
        outcome
    }

    /// Writes the files, and gives lines for the user, as errors where a file is lost.
    fn finish(self, failure: Option<&Failure>) -> Vec<Result<String, String>> {
        if !self.has_data {
            let line = "no rank got through MPI_Init or shmem_init, so no profile or trace is written";
            return vec![Ok(line.into())];
        }
        let failure = failure.map(|failure| failure.message.clone()).filter(|message| !message.is_empty());
        let (about, mut lines) =
            (About { command: self.command, host: crate::launch::host(), failure }, Vec::new());
        if let Some((path, mut draft, page)) = self.page
            && let Err(cause) = page.write(&about, &mut draft.file).and_then(|()| draft.commit())
        {
            lines.push(Err(cannot_write("profile", &path, cause)));
        }
        if let Some((path, trace)) = self.trace {
            match trace.finish(&about) {
                Ok(0) => {}
                Ok(left_out) => lines.push(Ok(format!(
                    "the trace leaves out {left_out} calls from the middle of the run; --trace-limit keeps more"
                ))),
                Err(cause) => lines.push(Err(cannot_write("trace", &path, cause))),
            }
        }
        lines
    }
}
