//! The local process that starts a node's agent: the agent itself, ssh or a scheduler's command. Starting waits for nothing.
//!
//! The remote command is always the one word `/bin/sh`, and the rest is a script on its stdin. So no login shell has
//! anything to expand, and it does not matter whether the remote shell joins words, as ssh does, or keeps them.

use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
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
use crate::base::{Result, Settings, error};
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
            command = shell_on(node, settings).map_err(Failure::usage)?;
            detach(&mut command);
            name = printable(command.get_program());
            let path = || env::current_exe().map_err(|cause| failed(format!("{OWN_FILE}: {cause}")));
            script = match file {
                Some(file) => script_for_bytes(file.len()),
                None => script_for_path(&path()?),
            };
        }
        let pipe = || pipe().map_err(Failure::cannot_start);
        let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
        let mut channel = AgentChannel::new(stdout.0, stdin.1).map_err(Failure::cannot_start)?;
        let child = command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1).spawn();
        let child =
            child.map_err(|cause| failed(format!("cannot run {:?}: {cause}", command.get_program())))?;
        channel.prepare(&script);
        let is_srun = matches!(node.method, StartMethod::Srun(_));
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

/// What the script prints when it waits for the file. A shell reads ahead, so the file must not come sooner.
pub const READY: &[u8] = b"rmpirun is awaited\n";

/// What `srun` takes from the environment, and would make other steps of than one plain task on a whole node.
const STEP_VARIABLES: &str = "SLURM_CPUS_PER_GPU SLURM_CPUS_PER_TASK SLURM_DISTRIBUTION SLURM_EXACT SLURM_EXCLUSIVE \
    SLURM_GPUS SLURM_GPUS_PER_SOCKET SLURM_GPU_BIND SLURM_TRES_BIND \
    SLURM_GPUS_PER_TASK SLURM_HOSTFILE SLURM_LABELIO SLURM_NTASKS_PER_CORE SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_NODE \
    SLURM_NTASKS_PER_SOCKET SLURM_STDERRMODE SLURM_STDINMODE SLURM_STDOUTMODE SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK";

/// The command whose stdio is that of a shell on the node.
fn shell_on(node: &Node, settings: &Settings) -> Result<Command> {
    let mut command;
    if let Some(text) = &settings.remote_shell {
        let words = shlex::split(text).filter(|words| !words.is_empty()).ok_or_else(|| {
            error!(Arg, "--remote-shell is {text:?}, but must be a command with no quote left open")
        })?;
        command = Command::new(&words[0]);
        command.args(&words[1..]).arg(&node.name);
    } else if let StartMethod::Srun(gpus) = node.method {
        command = Command::new("srun");
        command.args(["--nodes=1", "--ntasks=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none"]);
        command.args(["--unbuffered", "--quiet", "--export=ALL", "--job-name=rmpirun"]);
        command.arg(format!("--nodelist={}", node.name));
        command.args(
            gpus.map(|gpus| if gpus == 0 { "--gres=none".into() } else { format!("--gres=gpu:{gpus}") }),
        );
        STEP_VARIABLES.split(' ').for_each(|name| _ = command.env_remove(name));
    } else if node.method == StartMethod::Blaunch {
        command = Command::new("blaunch");
        command.arg(&node.name);
    } else if node.method == StartMethod::Qrsh {
        command = Command::new("qrsh");
        command.args(["-inherit", &node.name]);
    } else if let StartMethod::Flux(broker) = node.method {
        command = Command::new("flux");
        command.args(["exec", &format!("--rank={broker}")]);
    } else {
        command = Command::new("ssh");
        command.args(["-T", "-x", "-o", "BatchMode=yes"]);
        // Well within the launcher's own timeout, so that ssh gets to say why.
        let seconds = (settings.link_timeout / 3).as_secs_f64().ceil();
        if seconds > 0.0 {
            command.args(["-o", &format!("ConnectTimeout={seconds}")]);
        }
        command.arg(&node.name);
    }
    command.arg("/bin/sh");
    Ok(command)
}

/// The script that executes the file at `path`.
fn script_for_path(path: &Path) -> Vec<u8> {
    let missing = format!("there is no executable {path:?}; put rmpirun there, or give --send-self");
    let find =
        [b"file=", &quoted(path.as_os_str())[..], b"\n[ -x \"$file\" ] || fail ", &quoted(missing.as_ref())];
    script(&find.concat())
}

/// The script that executes the `len` bytes that follow it. Their file has lost its name before the first arrives.
fn script_for_bytes(len: usize) -> Vec<u8> {
    let receive = format!(
        r#"file=
        for folder in "${{TMPDIR:-/tmp}}" /dev/shm /var/tmp "$HOME"; do
            name=$(mktemp "$folder/rmpirun.XXXXXXXX" 2>/dev/null) || continue
            chmod 700 "$name" && [ -x "$name" ] && command exec 8>"$name" 9<"$name" && file=/proc/self/fd/9
            rm -f "$name"
            [ -z "$file" ] || break
        done
        [ -n "$file" ] || fail 'none of TMPDIR, /dev/shm, /var/tmp and HOME can hold an executable'
        printf 'rmpirun is %s\n' awaited
        head -c {len} >&8 || fail "cannot store rmpirun in $folder"
        exec 8>&-
        [ $(wc -c <"$file") = {len} ] || fail 'only a part of rmpirun has arrived'"#
    );
    script(receive.as_bytes())
}

/// In braces, so that the shell has read all of it before it runs any.
fn script(find_file: &[u8]) -> Vec<u8> {
    let start = format!(
        r#"{{
        fail() {{ printf '%s\n' "$1" >&2; exit 127; }}
        [ "$(uname -m)" = {ARCH} ] || fail "it is a machine of type $(uname -m), but this rmpirun is for {ARCH}"
        "#
    );
    [start.as_bytes(), find_file, b"\nexec \"$file\" ", AGENT.as_bytes(), b"\n}\n"].concat()
}

fn quoted(word: &OsStr) -> Vec<u8> {
    shlex::bytes::try_quote(word.as_bytes()).expect("paths and arguments hold no NUL").into_owned()
}
