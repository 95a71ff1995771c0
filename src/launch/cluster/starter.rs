//! The local process that starts a node's agent: the agent itself, ssh or `srun`. Starting waits for nothing.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use memmap2::Mmap;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpid, getppid, read, setsid};

use super::channel::AgentChannel;
use super::protocol::{AGENT, ToAgent, ToHead};
use super::remote_shell;
use crate::base::Settings;
use crate::job::retry;
use crate::launch::{ARRIVAL, Events, Exit, Failure, Node, Source, StartMethod, pipe, printable, unblock};

/// Not its name, which may be another build's by now.
const OWN_FILE: &str = "/proc/self/exe";

pub type HeadEnd = AgentChannel<ToAgent, ToHead>;

/// So much is kept of the end of what a remote shell prints.
pub const KEPT: usize = 2 << 10;

/// This executable, for `--send-self`.
pub fn own_file() -> io::Result<Mmap> {
    // SAFETY: the kernel lets nobody write to the file of a running program.
    unsafe { Mmap::map(&File::open(OWN_FILE)?) }
}

/// It leads a process group, which signals from the terminal do not reach. Dropping it ends that group.
pub struct Starter {
    child: Child,
    is_srun: bool,
    /// What messages call it.
    pub name: String,
    stderr: OwnedFd,
    pub printed: Vec<u8>,
}

impl Starter {
    /// Also gives the channel over its stdin and stdout. A remote shell is told to await the `file`, if there is one.
    pub fn spawn(node: &Node, settings: &Settings, file: Option<&Mmap>) -> Result<(Self, HeadEnd), Failure> {
        let failed = |cause| Failure::new(1, format!("cannot start rmpirun on {}: {cause}", node.name));
        let (mut command, name, script);
        if node.method == StartMethod::Direct {
            (command, name, script) =
                (Command::new(OWN_FILE), "the process that leads there".into(), Vec::new());
            command.arg0("rmpirun").arg(AGENT).process_group(0);
        } else {
            command = remote_shell::shell_on(node, settings).map_err(Failure::usage)?;
            detach(&mut command);
            name = printable(command.get_program());
            let path = || env::current_exe().map_err(|cause| failed(format!("{OWN_FILE}: {cause}")));
            script = match file {
                Some(file) => remote_shell::script_for_bytes(file.len()),
                None => remote_shell::script_for_path(&path()?),
            };
        }
        let pipe = || pipe().map_err(Failure::cannot_start);
        let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
        let mut channel = AgentChannel::new(stdout.0, stdin.1).map_err(Failure::cannot_start)?;
        let child = command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1).spawn();
        let child =
            child.map_err(|cause| failed(format!("cannot run {:?}: {cause}", command.get_program())))?;
        channel.prepare(&script);
        let is_srun = node.method == StartMethod::Srun;
        Ok((Self { child, is_srun, name, stderr: stderr.0, printed: Vec::new() }, channel))
    }

    /// Has events of [`Source::Channel`] with this index announce what it prints.
    pub fn watch(&self, events: &Events, index: usize) -> nix::Result<()> {
        unblock(&self.stderr).and(events.watch(&self.stderr, ARRIVAL, Source::Channel, index))
    }

    /// Reads what it has printed. One that never stops is read on at the next tick.
    pub fn read_stderr(&mut self) {
        let mut buffer = [0; 16 << 10];
        for _ in 0..16 {
            let Ok(len @ 1..) = retry(|| read(&self.stderr, &mut buffer)) else { return };
            self.printed.extend_from_slice(&buffer[..len]);
            self.printed.drain(..self.printed.len().saturating_sub(KEPT));
        }
    }

    pub fn await_exit(&mut self, deadline: Instant) -> Option<Exit> {
        let mut pause = Duration::from_micros(100);
        while self.runs() && Instant::now() < deadline {
            thread::sleep(pause);
            pause = Duration::from_millis(10).min(pause * 2);
        }
        let status = self.child.try_wait().ok()??;
        status.code().map(|code| Exit::Code(code as u8)).or(status.signal().map(Exit::Signal))
    }

    /// While it does, it is not reaped, so its number is no other group's.
    fn runs(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

/// Takes the terminal from a command, so that it cannot prompt, and has it end with the calling thread.
fn detach(command: &mut Command) {
    let parent = getpid();
    let detach = move || {
        setsid().and(set_pdeathsig(Signal::SIGTERM))?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: these are bare system calls, which may follow a fork.
    unsafe { command.pre_exec(detach) };
}

impl Drop for Starter {
    fn drop(&mut self) {
        let group = Pid::from_raw(self.child.id() as i32);
        if self.is_srun && self.runs() {
            // It needs a moment to cancel its step, which would outlive a sudden death.
            let _ = killpg(group, Signal::SIGTERM);
            self.await_exit(Instant::now() + Duration::from_secs(1));
        }
        if self.runs() {
            let _ = killpg(group, Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
