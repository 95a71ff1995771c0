//! The terminal under `--debug`.
//!
//! gdb gets the launcher's own stdio and stays in its process group. So it has the terminal whenever the shell gives that
//! to the job, and can lend it to the rank, just as if the shell had started it.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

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
