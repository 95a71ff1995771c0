//! Carries what is typed at a terminal to the rank that reads the input. Any other stdin is simply that rank's own.
//!
//! The ranks are not the terminal's foreground group, so they cannot read it. The launcher reads it only
//! while it is in the foreground itself: otherwise the kernel would stop it. Under `--debug`, gdb gets the launcher's own
//! stdio and stays in its process group, and so can lend the terminal to the rank, as if the shell had started it.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, pipe2, read, tcgetpgrp, tcsetpgrp, write};

use super::sink::reopen;
use crate::launch::{Events, READABLE_ONCE, Source, WRITABLE_ONCE, unblock};

/// How often a job in the background looks whether it still is, since `fg` sends no signal to a running job.
const RETRY_AFTER: Duration = Duration::from_millis(200);

pub struct Input {
    terminal: OwnedFd,
    pipe: OwnedFd,
    /// Read, and not yet written.
    typed: Vec<u8>,
    /// When to watch the terminal again.
    pub paused_until: Option<Instant>,
}

impl Input {
    /// The rank's stdin, after a relay if the launcher's is a terminal.
    pub fn or_inherited(events: &Events) -> io::Result<(Option<Self>, OwnedFd)> {
        let stdin = io::stdin();
        if !stdin.is_terminal() {
            return Ok((None, stdin.as_fd().try_clone_to_owned()?));
        }
        // Another reader of the terminal, such as a pager, may take what an event announced.
        let terminal = reopen(stdin.as_fd(), false).map_or_else(|| stdin.as_fd().try_clone_to_owned(), Ok)?;
        let (theirs, pipe) = pipe2(OFlag::O_CLOEXEC)?;
        unblock(&pipe)?;
        events.watch(&terminal, READABLE_ONCE, Source::Input, 0)?;
        Ok((Some(Self { terminal, pipe, typed: Vec::new(), paused_until: None }), theirs))
    }

    /// Handles an event of [`Source::Input`]. False when either side has ended.
    pub fn pump(&mut self, events: &Events, now: Instant) -> bool {
        if self.typed.is_empty() {
            if tcgetpgrp(&self.terminal).is_ok_and(|foreground| foreground != getpgrp()) {
                self.paused_until = Some(now + RETRY_AFTER);
                return true;
            }
            let mut buffer = [0; libc::PIPE_BUF];
            match read(&self.terminal, &mut buffer) {
                Ok(len @ 1..) => self.typed.extend_from_slice(&buffer[..len]),
                Err(Errno::EAGAIN | Errno::EINTR) => return self.listen(events),
                _ => return false,
            }
        }
        // A pipe takes this little either whole or not at all.
        match write(&self.pipe, &self.typed) {
            Ok(_) => {
                self.typed.clear();
                self.listen(events)
            }
            Err(Errno::EAGAIN) => events.watch(&self.pipe, WRITABLE_ONCE, Source::Input, 0).is_ok(),
            Err(_) => false,
        }
    }

    /// Ends a pause that is over. False if that cannot be done.
    pub fn resume(&mut self, events: &Events, now: Instant) -> bool {
        self.paused_until.is_none_or(|until| now < until) || self.listen(events)
    }

    /// Watches the terminal for one event. False if that cannot be done.
    fn listen(&mut self, events: &Events) -> bool {
        self.paused_until = None;
        events.watch(&self.terminal, READABLE_ONCE, Source::Input, 0).is_ok()
    }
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
