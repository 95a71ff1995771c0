//! An agent's end of its channel.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::unistd::{dup2_stdin, dup2_stdout};

use super::channel::{AgentChannel, STDIN, pipe};
use super::protocol::{ToAgent, ToHead};
use crate::launch::events::Events;
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::report::monitor::TICK;

/// How long the head has to send the brief. It may have many nodes to start.
const FOR_BRIEF: Duration = Duration::from_secs(600);

pub struct Uplink {
    pub channel: AgentChannel<ToHead, ToAgent>,
    /// Those that have come before their time.
    pub orders: Vec<ToAgent>,
    pub patience: Duration,
    /// Whether the head has said that it is being suspended.
    excused: bool,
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
        let mut channel = AgentChannel::new(reader, writer, 0)?;
        channel.greet();
        Ok(Self {
            channel,
            orders: Vec::new(),
            patience: FOR_BRIEF,
            excused: false,
            next_tick: Instant::now() + TICK,
        })
    }

    /// Has the channel carry what is written to these pipes, each as the stream of its number.
    /// Gives the stdin for a rank, if one here reads the input.
    pub fn connect(
        &mut self,
        output: impl Iterator<Item = (usize, OwnedFd)>,
        plan: &JobPlan,
        events: &Events,
    ) -> io::Result<Option<OwnedFd>> {
        self.channel.watch(events)?;
        for (stream, ours) in output {
            self.channel.carry_from(stream, ours, events)?;
        }
        let Some(_) = plan.settings.stdin.and_then(|rank| plan.local(rank)) else { return Ok(None) };
        let (theirs, ours) = pipe()?;
        self.channel.carry_to(STDIN, ours, events)?;
        Ok(Some(theirs))
    }

    /// Reads the channel, and keeps its pulse.
    pub fn listen(&mut self) {
        for order in self.channel.receive() {
            self.excused = matches!(order, ToAgent::Signal(libc::SIGTSTP));
            self.orders.push(order);
        }
        if self.next_tick <= Instant::now() {
            self.channel.tick(if self.excused { Duration::ZERO } else { self.patience });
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

    /// The next order before the start. There is nobody yet to pass a signal to.
    pub fn next(&mut self) -> Option<ToAgent> {
        let counts = |order: &ToAgent| !matches!(order, ToAgent::Signal(_));
        self.wait(|uplink| uplink.orders.iter().any(counts));
        let at = self.orders.iter().position(counts)?;
        self.orders.drain(..=at).next_back()
    }

    /// Says something, and waits until all is on its way.
    pub fn deliver(&mut self, news: &ToHead) {
        self.channel.send(news);
        self.wait(|uplink| !uplink.channel.is_sending());
    }
}
