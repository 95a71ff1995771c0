//! The threads of this process: those that rmpi starts, and all as a search for deadlocks needs to know them.

use std::thread::{Builder, JoinHandle};
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};

use super::procfs::ProcessStat;

/// The name of the threads that serve other ranks' requests.
const HELPER: &str = "rmpi-helper";
const STACK: usize = 256 << 10;

/// Starts such a thread.
pub fn spawn_helper(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    without_signals(|| Builder::new().name(HELPER.into()).stack_size(STACK).spawn(work))
}

/// Runs `start`. The threads and processes that it starts block all signals, so that the program's go to its own threads.
pub fn without_signals<T, E: From<Errno>>(start: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let started = start();
    mask.thread_set_mask()?;
    started
}

pub struct Threads {
    /// Those that are the program's.
    pub users: usize,
    /// Whether rmpi's own has work.
    pub serving: bool,
}

/// Counts them, if `/proc` is there.
pub fn count() -> Option<Threads> {
    let mut threads = Threads { users: 0, serving: false };
    for task in fs::read_dir("/proc/self/task").ok()? {
        // A thread may end at any time.
        let Some(stat) = ProcessStat::read(&task.ok()?.path()) else { continue };
        threads.serving |= stat.name == HELPER && stat.state != 'S';
        threads.users += usize::from(stat.name != HELPER && stat.state != 'Z');
    }
    Some(threads)
}
