//! Why a job failed, as one line and an exit status.

use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::job::control::message::aborted;
use crate::job::{UNFINALIZED, VersionTag, abort_status};
use crate::launch::plan::executable::{MISSING, UNUSABLE};
use crate::launch::{Exit, Failure};

/// The exit status when the time is up, as that of `timeout`.
pub const TIMED_OUT: u8 = 124;

/// The text for a job whose ranks do not all use rmpi.
pub const MIXED: &str = "some ranks run on this rmpi, and others on another MPI or release that their program \
    carries; rebuild that program with `rmpirun cc`";

/// The remedy for a program that was not meant to join.
pub const ALONE: &str = "to run a program as a job of one, start it with `env RMPI_TICKET=`";
const REBUILD: &str = "rebuild it with `rmpirun cc`";

/// What a rank did that ends the job.
pub enum Fault {
    /// Its process died of a signal, or exited with a status other than 0.
    Ended(Exit),
    /// It ended while it was using MPI, with status 0 or behind a wrapper that kept the status.
    Unfinalized,
    /// It ended without joining, and others cannot go on without it. It had run so many MPI programs before.
    NeverJoined(usize),
    /// It has started an MPI program while another was running.
    Overlap,
    /// Its program has started one on another MPI, which has come through PMI.
    ForeignChild,
    /// It does not run on the same MPI as the ranks before it.
    Mixed,
    /// It runs on another MPI, which has made this request through PMI.
    Unserved(String),
    /// It runs on another MPI, in this file, which cannot join.
    CannotJoin(String),
    Aborted(i32, String),
    /// It says that the job has done its work. That is no failure.
    Quit,
    /// It carries another release of rmpi.
    Mismatch(VersionTag),
}

impl Fault {
    pub fn status(&self) -> u8 {
        match self {
            Self::Ended(Exit::Code(code)) => *code,
            Self::Ended(Exit::Signal(signal)) => signal_status(*signal),
            Self::Aborted(code, _) => abort_status(*code),
            Self::Quit => 0,
            _ => 1,
        }
    }

    /// The text after "rank N". `call` is the MPI function that the rank was in.
    pub fn describe(&self, call: Option<&str>) -> String {
        match self {
            Self::Ended(Exit::Code(code)) => format!("exited with status {code}"),
            Self::Ended(Exit::Signal(number)) => {
                let name =
                    Signal::try_from(*number).map_or(format!("signal {number}"), |signal| signal.to_string());
                format!("died of {name}{}", call.map(|call| format!(" in {call}")).unwrap_or_default())
            }
            Self::Unfinalized => UNFINALIZED.into(),
            Self::NeverJoined(0) => {
                "exited without calling MPI_Init or shmem_init, where other ranks wait for it".into()
            }
            Self::NeverJoined(programs) => format!(
                "exited after {programs} MPI program{}, and other ranks wait for it in one more; {ALONE}",
                if *programs == 1 { "" } else { "s" }
            ),
            Self::Overlap => format!(
                "started an MPI program while another was running, and a rank is in one job at a time; {ALONE}"
            ),
            Self::ForeignChild => format!(
                "has started a program on another MPI, which took the inherited PMI_FD for its own; {REBUILD}, or \
                 start it as a job of one with `env -u PMI_FD -u PMI_RANK -u PMI_SIZE RMPI_TICKET=`"
            ),
            Self::Mixed => format!("cannot join: {MIXED}"),
            Self::Unserved(request) => format!(
                "runs on another MPI, whose request rmpirun's PMI 1.1 does not serve: {request}; {REBUILD}"
            ),
            Self::CannotJoin(file) => format!(
                "runs on another MPI ({file}) that cannot join the job, so each rank is a job of one: {REBUILD}; \
                 {ALONE}"
            ),
            Self::Aborted(code, why) => aborted(*code, why).replace(char::is_control, " "),
            Self::Quit => "ended the job".into(),
            Self::Mismatch(version) => version.mismatch(VersionTag::ours()),
        }
    }
}

/// The exit status that a shell gives for death by a signal.
pub fn signal_status(signal: i32) -> u8 {
    128 + signal as u8
}

/// The failure of a job whose launcher has got a signal.
pub fn ended_by(signal: Signal, job: &str) -> Failure {
    Failure::new(signal_status(signal as i32), format!("{job} was ended by {signal}"))
}

/// The failure of a deadlocked job. A signal that some ranks have acted on may have left the others waiting.
pub fn deadlocked(report: String, signal: Option<Signal>) -> Failure {
    match signal.map(|signal| ended_by(signal, "the job")) {
        Some(Failure { status, message, .. }) => Failure::new(status, format!("{message}, in a {report}")),
        None => Failure::new(1, report),
    }
}

/// The end of the line about a rank's fault.
pub fn others_stopped(count: usize) -> String {
    match count {
        0 => String::new(),
        1 => "; stopped the other one".into(),
        count => format!("; stopped the other {count}"),
    }
}

/// The exit status and the text for a process that could not be started.
pub fn spawn_failure(error: Errno) -> (u8, &'static str) {
    match error {
        // The file itself was there a moment ago.
        Errno::ENOENT => (MISSING, "its interpreter or dynamic loader is missing"),
        Errno::ENOEXEC => (UNUSABLE, "it is not a program for this machine"),
        Errno::EAGAIN => (1, "no more processes are allowed (see `ulimit -u`)"),
        Errno::EMFILE | Errno::ENFILE => (1, "no more open files are allowed (see `ulimit -n`)"),
        other => (UNUSABLE, other.desc()),
    }
}
