//! Turns the ranks' logs into the files of `--profile` and `--trace`.
//!
//! A job's logs are read when it is over, however it ended. The calls that its ranks were in then count too.
//! [`rank`] reads one log, [`page`] writes the profile, and [`trace`] the timeline.

mod page;
mod rank;
mod trace;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use self::page::ProfilePage;
use self::rank::{RankLog, RunSummary};
use self::trace::TraceFile;
use crate::job::ProfileLog;
use crate::job::memory::profile_log;
use crate::launch::stdio::destination::Draft;
use crate::launch::{Failure, Job, this_host};

/// What the launcher adds to a rank's log.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct LogSource {
    /// The number of its job, or of its program if that is not its script's first.
    pub job: usize,
    pub rank: usize,
    pub pid: i32,
    /// When its job ended.
    pub over: u64,
}

/// A part of a log on its way to the head, after its distance from the start.
pub type LogPiece = (LogSource, usize, Vec<u8>);

pub struct Recorder {
    page: Option<(OsString, Draft, ProfilePage)>,
    trace: Option<(OsString, TraceFile)>,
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
            #[cfg(feature = "cli")]
            let word = shlex::try_quote(&word).unwrap_or(word[..].into());
            word.into_owned()
        };
        let programs =
            job.programs.iter().map(|program| Vec::from_iter(program.argv.iter().map(quoted)).join(" "));
        Ok(Some(Self {
            page: page.map(|(path, draft)| (path, draft, ProfilePage::default())),
            trace: trace.map(|(path, draft)| (path, TraceFile::new(draft, profile_log::now()))),
            command: Vec::from_iter(programs).join(" : "),
            jobs: HashMap::new(),
            has_data: false,
        }))
    }

    pub fn enroll(&mut self, number: usize, seed: u64) {
        self.jobs.insert(seed, number);
    }

    /// Reads a log from a node whose clock is so many nanoseconds `ahead` of this one.
    pub fn add(&mut self, source: LogSource, log: ProfileLog, ahead: i64) {
        let ended = Some(log.header().ended.get()).filter(|&ended| ended != 0).unwrap_or(source.over);
        let rank =
            RankLog { id: (source.job, source.rank), pid: source.pid, log, ended, ahead, jobs: &self.jobs };
        self.page.iter_mut().for_each(|(_, _, page)| page.add(&rank));
        self.trace.iter_mut().for_each(|(_, trace)| trace.add(&rank));
        self.has_data = true;
    }

    /// Writes the files, and gives lines for the user, as errors where a file is lost.
    pub fn finish(self, failure: Option<&Failure>) -> Vec<Result<String, String>> {
        if !self.has_data {
            let line = "no rank got through MPI_Init or shmem_init, so no profile or trace is written";
            return vec![Ok(line.into())];
        }
        let failure = failure.map(|failure| failure.message.clone()).filter(|message| !message.is_empty());
        let (about, mut lines) =
            (RunSummary { command: self.command, host: this_host(), failure }, Vec::new());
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
