//! Starts a rank's process, at a cost that grows neither with the launcher's memory nor with the job.
//!
//! The child borrows the launcher's memory until it executes, as after `vfork`. In that time it only
//! makes system calls: it allocates nothing, takes no lock and runs no signal handler.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::{io, ptr};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, getpid};

use crate::job::procfs::disposition;
use crate::job::threads::without_signals;
use crate::job::{close_from, procfs};
use crate::launch::ExecImage;
use crate::topo::{CpuSet, affinity};

const STACK_BYTES: usize = 64 << 10;

/// From this many ranks on, copying the launcher's descriptors into each child costs more than [`Shortcut`].
const MANY_RANKS: usize = 48;

/// What differs from one rank's process to the next.
pub struct Process<'a> {
    pub image: &'a ExecImage,
    pub variables: &'a [CString],
    /// Its stdin, stdout and stderr. The first must be older than the [`Spawner`].
    pub stdio: [BorrowedFd<'a>; 3],
    /// More descriptors that it keeps, under their numbers. They too must be older than the [`Spawner`].
    pub inherited: &'a [RawFd],
    pub cpus: Option<&'a CpuSet>,
    /// The process group to join, or none to found one.
    pub group: Option<Pid>,
    /// Whether it stays in the launcher's group instead, to use the terminal.
    pub is_debugger: bool,
}

/// Descriptors that the launcher needs besides those for each rank and each spawned job.
pub const SPARE_FILES: usize = 32;

/// The limits on open descriptors, as the launcher found them.
#[derive(Clone, Copy)]
pub struct FileLimit {
    soft: u64,
    pub hard: u64,
}

impl FileLimit {
    pub fn current() -> nix::Result<Self> {
        getrlimit(Resource::RLIMIT_NOFILE).map(|(soft, hard)| Self { soft, hard })
    }

    /// Makes room for `wanted` more descriptors, as far as the hard limit allows.
    pub fn make_room(self, wanted: u64) -> nix::Result<()> {
        /// Room for those that the process has already.
        const USUAL: u64 = 768;
        let is_enough = self.soft >= wanted + USUAL;
        if is_enough { Ok(()) } else { setrlimit(Resource::RLIMIT_NOFILE, self.hard, self.hard) }
    }
}

/// Lets a child copy only the descriptors that were open before the first rank started.
struct Shortcut {
    highest: RawFd,
    /// Low numbers through which a rank's stdout and stderr pass.
    slots: [OwnedFd; 2],
}

impl Shortcut {
    fn new(any: BorrowedFd<'_>) -> Option<Self> {
        // SAFETY: no descriptor has this number. The call only shows whether the kernel has it.
        unsafe { close_from(c_int::MAX, 0) }.ok()?;
        let slots = [any.try_clone_to_owned().ok()?, any.try_clone_to_owned().ok()?];
        Some(Self { highest: procfs::numbers_in("/proc/self/fd".as_ref()).max()?, slots })
    }
}

/// Starts the processes of one job. They are killed when the thread that started them ends.
pub struct Spawner {
    stack: Box<[MaybeUninit<u128>]>,
    limit: FileLimit,
    /// The signals that have a handler in this process.
    handled: Vec<c_int>,
    shortcut: Option<Shortcut>,
}

impl Spawner {
    /// `any` is any open descriptor.
    pub fn new(ranks: usize, limit: FileLimit, any: BorrowedFd<'_>) -> Self {
        let has_handler = |&signal: &c_int| !matches!(disposition(signal), libc::SIG_DFL | libc::SIG_IGN);
        Self {
            stack: Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()),
            limit,
            handled: (1..=libc::SIGRTMAX()).filter(has_handler).collect(),
            shortcut: (ranks >= MANY_RANKS).then(|| Shortcut::new(any)).flatten(),
        }
    }

    /// Returns once the process has executed its program.
    pub fn spawn(&mut self, process: &Process<'_>) -> nix::Result<Pid> {
        let mut stdio = process.stdio.map(|file| file.as_raw_fd());
        let mut flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        if let Some(shortcut) = &self.shortcut {
            flags |= libc::CLONE_FILES;
            for (file, slot) in stdio[1..].iter_mut().zip(&shortcut.slots) {
                // SAFETY: the slot is this spawner's own, and stays open.
                *file = Errno::result(unsafe { libc::dup3(*file, slot.as_raw_fd(), libc::O_CLOEXEC) })?;
            }
        }
        let argv = pointers(process.image.argv.iter());
        let environment = pointers(process.image.environment.iter().chain(process.variables));
        let top = self.stack.as_mut_ptr_range().end;
        let (limit, handled, parent) = (self.limit, &self.handled, getpid());
        let highest = self.shortcut.as_ref().map(|shortcut| shortcut.highest);
        let mut child =
            Child { process, stdio, argv, environment, highest, limit, handled, parent, error: None };
        let child_ptr = (&raw mut child).cast();
        // SAFETY: this thread stands still until the child has executed or exited, so the child alone
        // uses the stack and `child` meanwhile. All signals are blocked.
        let clone = || Errno::result(unsafe { libc::clone(run_child, top.cast(), flags, child_ptr) });
        let pid = Pid::from_raw(without_signals(clone)?);
        if let Some(error) = child.error {
            let _ = nix::sys::wait::waitpid(pid, None);
            return Err(error);
        }
        Ok(pid)
    }
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

struct Child<'a> {
    process: &'a Process<'a>,
    stdio: [RawFd; 3],
    argv: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    highest: Option<RawFd>,
    limit: FileLimit,
    handled: &'a [c_int],
    parent: Pid,
    error: Option<Errno>,
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed its `Child`, and waits.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    let Err(error) = child.execute();
    child.error = Some(error);
    1
}

impl Child<'_> {
    fn execute(&self) -> nix::Result<std::convert::Infallible> {
        let Process { image, cpus, group, is_debugger, .. } = self.process;
        if let Some(highest) = self.highest {
            // SAFETY: it closes them in this child's own copy of the table, which needs none of them.
            unsafe { close_from(highest + 1, libc::CLOSE_RANGE_UNSHARE) }?;
        }
        if let Some(cpus) = cpus {
            affinity::bind(cpus)
                .map_err(|cause: io::Error| Errno::from_raw(cause.raw_os_error().unwrap_or(0)))?;
        }
        // SAFETY: each is a bare system call on this child's own state. The strings end in NUL, the lists
        // in null, and `spawn` keeps them alive.
        unsafe {
            Errno::result(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong))?;
            if libc::getppid() != self.parent.as_raw() {
                return Err(Errno::ESRCH);
            }
            if !is_debugger {
                Errno::result(libc::setpgid(0, group.map_or(0, Pid::as_raw)))?;
                // The job's group is never the terminal's foreground. A rank that reads /dev/tty is to get an
                // error, rather than be stopped with nobody told.
                for signal in [libc::SIGTTIN, libc::SIGTTOU] {
                    libc::signal(signal, libc::SIG_IGN);
                }
            }
            for (target, file) in (0..).zip(self.stdio) {
                Errno::result(libc::dup2(file, target))?;
            }
            for &file in self.process.inherited {
                Errno::result(libc::fcntl(file, libc::F_SETFD, 0))?;
            }
            if let Some(wdir) = &image.wdir {
                Errno::result(libc::chdir(wdir.as_ptr()))?;
            }
            setrlimit(Resource::RLIMIT_NOFILE, self.limit.soft, self.limit.hard)?;
            // Rust ignores SIGPIPE, and a program would inherit that.
            for &signal in self.handled.iter().chain(&[libc::SIGPIPE]) {
                libc::signal(signal, libc::SIG_DFL);
            }
            SigSet::empty().thread_set_mask()?;
            libc::execve(image.file.as_ptr(), self.argv.as_ptr(), self.environment.as_ptr());
        }
        Err(Errno::last())
    }
}
