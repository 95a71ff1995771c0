//! Turns the signals that the launcher passes on into events. It installs no handler.

use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::{Deserialize, Serialize};

use crate::job::procfs::disposition;
use crate::launch::{Events, READABLE, Source};

/// These ask for the end of the job.
pub const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const OTHERS: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGTSTP, Signal::SIGCONT];

/// How long output is awaited from processes that the ranks left running.
pub const LINGER: Duration = Duration::from_secs(1);
/// A signal this soon after the first is its echo: `timeout` signals both its child and its group.
const ECHO: Duration = Duration::from_millis(250);

/// Ranks that outlive a SIGINT for this long have gone back to work, as a notebook's engines do.
const LAPSE: Duration = Duration::from_secs(10);

/// When ranks that have been sent a signal are killed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deadline {
    After(Duration),
    /// The user has asked twice, so not even a core dump is waited for.
    Now,
}

impl Deadline {
    pub fn time(self) -> Duration {
        if let Self::After(time) = self { time } else { Duration::ZERO }
    }
}

/// A signal that asks for the end, and when it came.
#[derive(Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    pub at: Instant,
}

impl Received {
    /// Whether a signal that comes now only repeats this one.
    pub fn echoes(self, now: Instant) -> bool {
        now < self.at + ECHO
    }

    /// The signal, unless it has lapsed.
    pub fn pending(self) -> Option<Signal> {
        Some(self.signal).filter(|&signal| signal != Signal::SIGINT || self.at.elapsed() < LAPSE)
    }
}

/// Whether a launcher has been asked to end, and how urgently.
#[derive(Default)]
pub struct Interruption {
    pub last: Option<Received>,
    /// When to tell the user at the terminal that the ranks go on.
    hint_due: Option<Instant>,
    /// When it waits no longer. It is set once the jobs have a deadline.
    pub give_up: Option<Instant>,
}

impl Interruption {
    pub fn has_deadline(&self) -> bool {
        self.give_up.is_some()
    }

    /// The signal that the ranks may still be acting on.
    pub fn pending(&self) -> Option<Signal> {
        self.last.and_then(Received::pending)
    }

    /// Notes a signal that is no echo. Gives the ranks' deadline, if it is a second one or `--grace` sets one.
    pub fn note(&mut self, signal: Signal, is_typed: bool, grace: Option<Duration>) -> Option<Deadline> {
        let now = Instant::now();
        let is_second = self.pending().is_some() || self.last.is_some() && (is_typed || self.has_deadline());
        self.last = Some(Received { signal, at: now });
        self.hint_due = (is_typed && signal == Signal::SIGINT).then_some(now + LINGER);
        if is_second { Some(Deadline::Now) } else { grace.map(Deadline::After) }
    }

    pub fn set(&mut self, deadline: Deadline, now: Instant) {
        // Neither a reader that takes nothing nor a process that cannot die is to keep the launcher.
        let due = now + deadline.time() + 2 * LINGER;
        self.give_up = Some(self.give_up.map_or(due, |set| set.min(due)));
    }

    /// Waits at least until then, if it has a deadline at all.
    pub fn postpone(&mut self, until: Instant) {
        self.give_up = self.give_up.map(|due| due.max(until));
    }

    /// A line for the user, once, if Ctrl-C has not ended the job.
    pub fn hint(&mut self, now: Instant) -> Option<&'static str> {
        self.hint_due.take_if(|due| *due <= now && self.give_up.is_none())?;
        Some("the ranks go on after SIGINT; press Ctrl-C again to kill them")
    }
}

/// Holds the signals back from this thread for as long as it lives.
pub struct Signals {
    file: SignalFd,
    mask_before: SigSet,
}

impl Signals {
    pub fn new(events: &Events) -> nix::Result<Self> {
        // SAFETY: no handler is installed. Where SIGCHLD is ignored, the kernel discards exit statuses.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // What `nohup` or a shell has set to be ignored stays so.
        let is_heeded = |&signal: &Signal| disposition(signal as i32) != libc::SIG_IGN;
        let set: SigSet = ENDING.into_iter().chain(OTHERS).filter(is_heeded).collect();
        let file = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        events.watch(&file, READABLE, Source::Signals, 0)?;
        Ok(Self { file, mask_before: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    /// The next signal that has arrived, and whether it was typed at the terminal.
    pub fn take(&self) -> Option<(Signal, bool)> {
        let info = self.file.read_signal().ok()??;
        Some((Signal::try_from(info.ssi_signo as i32).ok()?, info.ssi_code == libc::SI_KERNEL))
    }

    /// Lets SIGTSTP do to the launcher what it would have. Returns when the launcher runs again.
    pub fn suspend(&self) {
        let stop = SigSet::from(Signal::SIGTSTP);
        let _ = nix::sys::signal::raise(Signal::SIGTSTP).and(stop.thread_unblock()).and(stop.thread_block());
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        while self.take().is_some() {}
        let _ = self.mask_before.thread_set_mask();
    }
}
