//! The socket at which ranks join and visitors ask. It admits only the launcher's own user, with the
//! secret of a running job.
//!
//! Whatever else connects is dropped, and the jobs go on.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::getpid;

use crate::job::RankTicket;
use crate::job::bootstrap::ancestry;
use crate::job::control::codec::{self, Hello, VersionTag};
use crate::job::control::request::{JobAddress, LauncherReply, LauncherRequest, NO_RANK};
use crate::job::control::socket::{self, PeerSocket};
use crate::job::control::ticket;
use crate::job::control::ticket::Secret;
use crate::launch::events::{Events, READABLE, Source};
use crate::topo::CpuSet;

/// So that a flood of connections does not keep the launcher from its other work.
pub const AT_ONCE: usize = 64;

/// A process that asks for a rank.
pub struct JoinRequest {
    pub link: PeerSocket,
    pub rank: usize,
    /// Its CPUs, or its greeting if it is of another release.
    pub cpus: Result<CpuSet, VersionTag>,
}

/// What a process that knows a job's secret wants.
pub enum Incoming {
    JoinRequest(JoinRequest),
    Visit(Requester, LauncherRequest),
}

/// The connection of one request.
pub struct Requester(pub OwnedFd);

impl Requester {
    /// A visitor that has died meanwhile needs no answer.
    pub fn answer(&self, answer: &LauncherReply) {
        let _ = codec::send(self.0.as_fd(), [&codec::encode(answer), &[]], None);
    }

    pub fn refuse(&self, why: &str) {
        self.answer(&LauncherReply::Refused(codec::shortened(why).into()));
    }
}

pub struct Listener {
    listener: OwnedFd,
    /// Where processes that have lost their ticket ask for it.
    tickets: Option<OwnedFd>,
    launcher: u64,
    /// The running jobs, by number.
    jobs: BTreeMap<usize, JobAddress>,
    /// Connections that have said nothing yet, by order of arrival.
    callers: BTreeMap<usize, PeerSocket>,
    arrivals: usize,
}

impl Listener {
    pub fn open(events: &Events) -> io::Result<Self> {
        let launcher = ticket::random().map_err(io::Error::other)?;
        let listener = socket::listen(&RankTicket { job: launcher, secret: [0; _], rank: 0 }.socket())?;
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
    pub fn register(&mut self, job: usize, secret: Secret, seed: u64, size: usize) -> JobAddress {
        *self.jobs.entry(job).or_insert(JobAddress { launcher: self.launcher, secret, seed, size })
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
    pub fn ticket_requests(&self) -> impl Iterator<Item = PeerSocket> {
        (0..AT_ONCE).map_while(|_| socket::accept(self.tickets.as_ref()?.as_fd()).ok()).flatten()
    }

    /// Handles an event of [`Source::Listener`].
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
    pub fn hear(&mut self, caller: usize) -> Option<(usize, Incoming)> {
        let heard = codec::receive(self.callers.get(&caller)?.socket.as_fd());
        if matches!(heard, Err(Errno::EAGAIN)) {
            return None;
        }
        let (link, (packet, file)) = (self.callers.remove(&caller)?, heard.ok()?);
        let (hello, rest) = codec::split::<Hello>(&packet)?;
        // As one number, so that the time taken tells nothing of the first bytes.
        let secret = u128::from_ne_bytes(hello.secret);
        let (&job, address) = self.jobs.iter().find(|(_, job)| u128::from_ne_bytes(job.secret) == secret)?;
        let is_ours = hello.version == VersionTag::ours();
        if hello.rank == NO_RANK && is_ours {
            return Some((job, Incoming::Visit(Requester(link.socket), LauncherRequest::read(file?)?)));
        }
        let rank = Some(hello.rank as usize).filter(|&rank| rank < address.size)?;
        let cpus = if is_ours { codec::decode(rest) } else { None };
        Some((job, Incoming::JoinRequest(JoinRequest { link, rank, cpus: cpus.ok_or(hello.version) })))
    }
}
