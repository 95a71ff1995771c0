//! Runs one rank under gdb.
//!
//! gdb gets the launcher's own stdio and stays in its process group. So it has the terminal whenever the
//! shell gives that to the job, and can lend it to the rank, just as if the shell had started it.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use crate::launch::Failure;
use crate::launch::plan::executable;
use crate::launch::plan::job_plan::ExecImage;

/// The command that debugs a program.
pub fn around(program: &ExecImage) -> Result<ExecImage, Failure> {
    let found = executable::find(&["gdb".into()], std::env::var_os("PATH").as_deref(), None);
    let (file, _) =
        found.map_err(|failure| Failure::new(failure.status, format!("--debug {}", failure.message)))?;
    let words = [c"gdb", c"-q", c"--args", &program.file].map(CString::from);
    Ok(ExecImage {
        file: CString::new(file.into_os_string().into_vec()).map_err(Failure::usage)?,
        argv: words.into_iter().chain(program.argv[1..].iter().cloned()).collect(),
        ..program.clone()
    })
}

/// The terminal as the launcher found it. A gdb that is killed with its job cannot put that back.
pub struct Terminal(Termios);

impl Terminal {
    /// `None` unless stdin is a terminal, with the launcher in its foreground.
    pub fn save() -> Option<Self> {
        tcgetattr(io::stdin()).ok().filter(|_| tcgetpgrp(io::stdin()) == Ok(getpgrp())).map(Self)
    }

    /// Takes it back, also from the group of the debugged `rank`. After Ctrl-Z and `bg` it is another's, and stays so.
    pub fn restore(&self, rank: Option<Pid>) {
        let is_ours = |group| group == getpgrp() || Some(group) == rank || killpg(group, None).is_err();
        if tcgetpgrp(io::stdin()).is_ok_and(is_ours)
            && let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)
        {
            let _ = tcsetpgrp(io::stdin(), getpgrp()).and(tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0));
            let _ = mask.thread_set_mask();
        }
    }
}
