//! An agent's end of its channel.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::unistd::{dup2_stdin, dup2_stdout};

use super::channel::AgentChannel;
use super::protocol::{ToAgent, ToHead};
use crate::launch::TICK;

/// How long the head has to send the setup. It may have many nodes to start.
const FOR_SETUP: Duration = Duration::from_secs(600);

pub struct Uplink {
    pub channel: AgentChannel<ToHead, ToAgent>,
    /// Those that have come before their time.
    pub inbox: Vec<ToAgent>,
    pub timeout: Duration,
    /// Whether the head has said that it is being suspended.
    is_head_suspended: bool,
    pub next_tick: Instant,
}

impl Uplink {
    pub fn open() -> io::Result<Self> {
        let (reader, writer) =
            (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        if io::IsTerminal::is_terminal(&reader) {
            return Err(io::Error::other("its input is a terminal, which would change the bytes"));
        }
        // Nothing else is to get at the channel, nor keep it open.
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&nothing).and(dup2_stdout(&nothing))?;
        let mut channel = AgentChannel::new(reader, writer)?;
        channel.greet();
        let next_tick = Instant::now() + TICK;
        Ok(Self { channel, inbox: Vec::new(), timeout: FOR_SETUP, is_head_suspended: false, next_tick })
    }

    /// Reads the channel, and sends its heartbeat.
    pub fn listen(&mut self) {
        for message in self.channel.receive() {
            self.is_head_suspended = matches!(message, ToAgent::Signal(libc::SIGTSTP));
            self.inbox.push(message);
        }
        if self.next_tick <= Instant::now() {
            self.channel.tick(if self.is_head_suspended { Duration::ZERO } else { self.timeout });
            self.next_tick = Instant::now() + TICK;
        }
    }

    /// Serves the channel alone until a condition holds, or it breaks.
    fn wait(&mut self, until: impl Fn(&Self) -> bool) {
        loop {
            self.channel.flush();
            if until(self) || self.channel.broken.is_some() {
                return;
            }
            self.channel.wait(self.next_tick);
            self.listen();
        }
    }

    /// The next message before the start. There is nobody yet to pass a signal to.
    pub fn next(&mut self) -> Option<ToAgent> {
        let counts = |message: &ToAgent| !matches!(message, ToAgent::Signal(_));
        self.wait(|uplink| uplink.inbox.iter().any(counts));
        let at = self.inbox.iter().position(counts)?;
        self.inbox.drain(..=at).next_back()
    }

    /// Says something, and waits until all is on its way.
    pub fn deliver(&mut self, message: &ToHead) {
        self.channel.send(message);
        self.wait(|uplink| !uplink.channel.is_sending());
    }
}
