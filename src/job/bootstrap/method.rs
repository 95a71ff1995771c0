//! The interface behind which each way of joining a job stands, and the steps of an abort that all share.

use std::io::{Write, stderr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{Signal, raise};

use crate::base::{Result, Settings, error};
use crate::job::control::message::aborted;
use crate::job::control::{link, packet};
use crate::job::{JobAddress, JobInfo, JobMemory, Notice, abort_status, flush_output};

/// Whether the launcher runs this process under gdb.
pub static IS_DEBUGGED: AtomicBool = AtomicBool::new(false);

/// What joining gives a process.
pub struct Joined {
    pub info: JobInfo,
    pub rank: usize,
    pub app: usize,
    pub memory: JobMemory,
    /// `None` unless an `rmpirun` serves the job.
    pub address: Option<JobAddress>,
}

/// A way of joining a job. It leaves the process with a [`link`] to a server, unless it is alone. Job fences and
/// finalizing are notices on that link, and so are the same for all methods.
pub trait Bootstrap: Sync {
    /// The rank for which this kind of launcher has started this process or an ancestor, if it has.
    fn offer(&self) -> Result<Option<usize>>;

    /// Takes that rank, and waits until all ranks have come. `None` if another process holds it.
    fn join(&self) -> Result<Option<Joined>>;

    /// Has an `rmpirun` serve a job that has none, so that it can reach other jobs.
    fn start_launcher(&self, _seed: u64, _: &Settings, _: &JobMemory) -> Result<JobAddress> {
        Err(error!(
            UnsupportedOperation,
            "only a job that rmpirun has started can spawn, connect to other jobs or publish names, and another \
             launcher has started this one"
        ))
    }

    /// Has all ranks killed, for a [`Notice::Abort`] or [`Notice::Quit`]. This process may not have joined. It calls
    /// `tell_user` unless the launcher prints the reason.
    fn end_job(&self, notice: &Notice, tell_user: &dyn Fn()) {
        if !link::notify(notice, None) {
            tell_user();
        }
    }
}

pub fn abort(method: &dyn Bootstrap, rank: usize, code: i32, why: &str) -> ! {
    flush_output();
    let why = packet::shortened(why);
    let say = |who: &str| _ = stderr().write_all(format!("rmpi: {who} {}\n", aborted(code, why)).as_bytes());
    if IS_DEBUGGED.load(Relaxed) && link::has_launcher() {
        say("this rank has");
        // gdb stops at this signal, and does not pass it on.
        let _ = raise(Signal::SIGTRAP);
    }
    method.end_job(&Notice::Abort(code, why.into()), &|| say(&format!("rank {rank}")));
    exit_at_once(abort_status(code))
}

pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: ends the process at once. Exit handlers might call MPI, or wait for other ranks.
    unsafe { libc::_exit(status.into()) }
}
