//! Starts this executable on a node. Nothing here waits for the node: the caller has the pipes, and the clock.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use memmap2::Mmap;
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpid, getppid, setsid};

use super::remote_shell;
use crate::base::Settings;
use crate::launch::failure::Failure;
use crate::launch::plan::job::{Node, StartMethod};

/// Not its name, which may be another build's by now.
const OWN_FILE: &str = "/proc/self/exe";

/// Runs this executable, with one argument, on any node.
pub struct Starter<'a> {
    settings: &'a Settings,
    argument: &'a str,
    /// With `--send-self`.
    file: Option<Rc<Mmap>>,
}

/// A process with pipes for its stdio. They become those of the executable on the node, once they have carried the
/// rest of this.
pub struct Started {
    pub child: Child,
    /// What messages call it.
    pub name: String,
    /// To be written first.
    pub script: Vec<u8>,
    /// To be written when [`READY`](crate::launch::plan::hosts::READY) has come.
    pub file: Option<Rc<Mmap>>,
}

impl<'a> Starter<'a> {
    pub fn new(settings: &'a Settings, argument: &'a str) -> io::Result<Self> {
        // SAFETY: the kernel lets nobody write to the file of a running program.
        let map = || unsafe { Mmap::map(&File::open(OWN_FILE)?) }.map(Rc::new);
        Ok(Self { settings, argument, file: settings.send_self.then(map).transpose()? })
    }

    /// The process leads a group, which signals from the terminal do not reach.
    pub fn start(&self, node: &Node) -> Result<Started, Failure> {
        let failed = |cause| Failure::new(1, format!("cannot start rmpirun on {}: {cause}", node.name));
        let (mut command, script, file);
        if node.method == StartMethod::Direct {
            (command, script, file) = (Command::new(OWN_FILE), Vec::new(), None);
            command.arg0("rmpirun").arg(self.argument).process_group(0);
        } else {
            command = remote_shell::shell_on(node, self.settings).map_err(Failure::usage)?;
            detach(&mut command);
            file = self.file.clone();
            script = match &file {
                Some(file) => remote_shell::script_for_bytes(file.len(), self.argument),
                None => {
                    let path = env::current_exe().map_err(|cause| failed(format!("{OWN_FILE}: {cause}")))?;
                    remote_shell::script_for_path(&path, self.argument)
                }
            };
        }
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child =
            child.map_err(|cause| failed(format!("cannot run {:?}: {cause}", command.get_program())))?;
        let name = match node.method {
            StartMethod::Direct => "the process that leads there".into(),
            _ => command.get_program().to_string_lossy().replace(char::is_control, "?"),
        };
        Ok(Started { child, name, script, file })
    }
}

/// Takes the terminal from a command, so that it cannot prompt, and has it end with the calling thread.
fn detach(command: &mut Command) {
    let parent = getpid();
    let detach = move || {
        setsid()?;
        set_pdeathsig(Signal::SIGTERM)?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: these are bare system calls, which may follow a fork.
    unsafe { command.pre_exec(detach) };
}

/// Ends and reaps the process that was started for a node, with its group.
pub fn end(node: &Node, child: &mut Child) {
    /// In this time `srun` cancels its step, which would outlive a sudden death.
    const FOR_SRUN: Duration = Duration::from_secs(1);
    let (group, limit) = (Pid::from_raw(child.id() as i32), Instant::now() + FOR_SRUN);
    // Until it is reaped, its number is no other group's.
    let mut runs = || matches!(child.try_wait(), Ok(None));
    if node.method == StartMethod::Srun && runs() {
        let _ = killpg(group, Signal::SIGTERM);
        while runs() && Instant::now() < limit {
            thread::sleep(Duration::from_millis(2));
        }
    }
    if runs() {
        let _ = killpg(group, Signal::SIGKILL);
        let _ = child.wait();
    }
}
