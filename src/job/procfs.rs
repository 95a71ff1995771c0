//! What the kernel shows of a process: its parent, its state, its environment and its signal handlers.

use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::Path;
use std::{fs, iter, mem, ptr};

use nix::errno::Errno;
use nix::unistd::Pid;

/// A descriptor that becomes readable when a process ends. Old kernels and some sandboxes have none.
pub fn pidfd(pid: Pid) -> nix::Result<OwnedFd> {
    let pid = pid.as_raw();
    // SAFETY: the call takes two integers, and returns a new descriptor or -1.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as i32)) }
}

/// The first fields of a `stat` file.
pub struct ProcessStat {
    pub name: String,
    /// The letter that `ps` shows.
    pub state: char,
    pub parent: Pid,
    pub group: Pid,
}

impl ProcessStat {
    pub fn of(pid: Pid) -> Option<Self> {
        Self::read(format!("/proc/{pid}").as_ref())
    }

    /// From the directory of a process or a thread.
    pub fn read(directory: &Path) -> Option<Self> {
        let stat = text(directory.join("stat"));
        // The name is in parentheses, and may hold anything.
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = fields.split_whitespace();
        let state = fields.next()?.chars().next()?;
        let mut pid = || fields.next()?.parse().ok().map(Pid::from_raw);
        Some(Self { name: name.into(), state, parent: pid()?, group: pid()? })
    }
}

/// The text of one of the kernel's files. It is empty if the file cannot be read.
pub fn text(file: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// The rest of the line that starts with `name`, trimmed.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// The numbers among the names in a directory: processes in `/proc`, or descriptors in `/proc/self/fd`.
pub fn numbers_in(directory: &Path) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn processes() -> impl Iterator<Item = (Pid, ProcessStat)> {
    numbers_in("/proc".as_ref()).map(Pid::from_raw).filter_map(|pid| Some((pid, ProcessStat::of(pid)?)))
}

/// A process and its ancestors, nearest first.
pub fn lineage(pid: Pid) -> impl Iterator<Item = Pid> {
    iter::successors(Some(pid), |&pid| Some(ProcessStat::of(pid)?.parent).filter(|pid| pid.as_raw() > 0))
}

/// This process, by the number that `/proc` has for it. In a PID namespace that may differ from `getpid`.
pub fn own_pid() -> Option<Pid> {
    fs::read_link("/proc/self").ok()?.to_str()?.parse().ok().map(Pid::from_raw)
}

/// The environment that a process started with.
pub struct InitialEnvironment(Vec<u8>);

impl InitialEnvironment {
    pub fn of(pid: Pid) -> Option<Self> {
        fs::read(format!("/proc/{pid}/environ")).ok().map(Self)
    }

    pub fn value(&self, name: &str) -> Option<&[u8]> {
        let mut entries = self.0.split(|&byte| byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

/// What this process does on a signal: `SIG_DFL`, `SIG_IGN` or a handler's address.
pub fn disposition(signal: c_int) -> libc::sighandler_t {
    // SAFETY: zeroes are a valid `sigaction` and mean the default. With no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}
