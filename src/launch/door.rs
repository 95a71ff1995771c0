//! The socket at which ranks join and visitors ask. It admits only the launcher's own user, with the
//! secret of a running job.
//!
//! Whatever else connects is dropped, and the jobs go on.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::getpid;

use super::events::{Events, READABLE, Source};
use crate::job::socket::{self, Link};
use crate::job::ticket::Secret;
use crate::job::visit::{Address, Answer, Request, VISITOR};
use crate::job::wire::{self, Greeting, Hello};
use crate::job::{Ticket, ancestry, ticket};
use crate::topo::CpuSet;

/// So that a flood of connections does not keep the launcher from its other work.
pub const AT_ONCE: usize = 64;

/// A process that asks for a rank.
pub struct Claim {
    pub link: Link,
    pub rank: usize,
    /// Its CPUs, or its greeting if it is of another release.
    pub cpus: Result<CpuSet, Greeting>,
}

/// What a process that knows a job's secret wants.
pub enum Call {
    Claim(Claim),
    Visit(Visitor, Request),
}

/// The connection of one request.
pub struct Visitor(pub OwnedFd);

impl Visitor {
    /// A visitor that has died meanwhile needs no answer.
    pub fn answer(&self, answer: &Answer) {
        let _ = wire::send(self.0.as_fd(), [&wire::encode(answer), &[]], None);
    }

    pub fn refuse(&self, why: &str) {
        self.answer(&Answer::Refused(wire::shortened(why).into()));
    }
}

pub struct Door {
    listener: OwnedFd,
    /// Where processes that have lost their ticket ask for it.
    tickets: Option<OwnedFd>,
    launcher: u64,
    /// The running jobs, by number.
    jobs: BTreeMap<usize, Address>,
    /// Connections that have said nothing yet, by order of arrival.
    callers: BTreeMap<usize, Link>,
    arrivals: usize,
}

impl Door {
    pub fn open(events: &Events) -> io::Result<Self> {
        let launcher = ticket::random().map_err(io::Error::other)?;
        let listener = socket::listen(&Ticket { job: launcher, secret: [0; _], rank: 0 }.socket())?;
        events.watch(&listener, READABLE, Source::Door, 0)?;
        Ok(Self {
            listener,
            tickets: None,
            launcher,
            jobs: BTreeMap::new(),
            callers: BTreeMap::new(),
            arrivals: 0,
        })
    }

    /// Admits those who know a job's secret.
    pub fn register(&mut self, job: usize, secret: Secret, seed: u64, size: usize) -> Address {
        *self.jobs.entry(job).or_insert(Address { launcher: self.launcher, secret, seed, size })
    }

    pub fn forget(&mut self, job: usize) {
        self.jobs.remove(&job);
    }

    /// From now on [`Source::Tickets`] can come. A launcher in another PID namespace may have taken the name.
    pub fn offer_tickets(&mut self, events: &Events) -> nix::Result<()> {
        if self.tickets.is_none() {
            self.tickets = socket::listen(&ancestry::ticket_socket(getpid())).ok();
        }
        self.tickets.iter().try_for_each(|listener| events.watch(listener, READABLE, Source::Tickets, 0))
    }

    /// Handles an event of [`Source::Tickets`].
    pub fn ticket_requests(&self) -> impl Iterator<Item = Link> {
        (0..AT_ONCE).map_while(|_| socket::accept(self.tickets.as_ref()?.as_fd()).ok()).flatten()
    }

    /// Handles an event of [`Source::Door`].
    pub fn accept(&mut self, events: &Events) -> nix::Result<()> {
        for _ in 0..AT_ONCE {
            let link = match socket::accept(self.listener.as_fd()) {
                Ok(Some(link)) => link,
                Ok(None) => continue,
                Err(Errno::EAGAIN) => break,
                // With no room left, the connection that has been silent longest has to go.
                Err(Errno::EMFILE) if self.callers.pop_first().is_some() => break,
                Err(error) => return Err(error),
            };
            self.arrivals += 1;
            events.watch(&link.socket, READABLE, Source::Caller, self.arrivals)?;
            self.callers.insert(self.arrivals, link);
        }
        Ok(())
    }

    /// Handles an event of [`Source::Caller`]. Gives the number of the job that the call is about.
    pub fn hear(&mut self, caller: usize) -> Option<(usize, Call)> {
        let heard = wire::receive(self.callers.get(&caller)?.socket.as_fd());
        if matches!(heard, Err(Errno::EAGAIN)) {
            return None;
        }
        let (link, (packet, file)) = (self.callers.remove(&caller)?, heard.ok()?);
        let (hello, rest) = wire::split::<Hello>(&packet)?;
        // As one number, so that the time taken tells nothing of the first bytes.
        let secret = u128::from_ne_bytes(hello.secret);
        let (&job, address) = self.jobs.iter().find(|(_, job)| u128::from_ne_bytes(job.secret) == secret)?;
        let is_ours = hello.greeting == Greeting::ours();
        if hello.rank == VISITOR && is_ours {
            return Some((job, Call::Visit(Visitor(link.socket), Request::read(file?)?)));
        }
        let rank = Some(hello.rank as usize).filter(|&rank| rank < address.size)?;
        let cpus = if is_ours { wire::decode(rest) } else { None };
        Some((job, Call::Claim(Claim { link, rank, cpus: cpus.ok_or(hello.greeting) })))
    }
}
