//! Which process holds each of a job's ranks on this node, and what it has told the launcher.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::unistd::{Pid, getppid};

use super::connected::ConnectedJobs;
use crate::job::control::socket::PeerSocket;
use crate::job::control::{admission, socket};
use crate::job::procfs::pidfd;
use crate::job::{Finding, JobAddress, JobEnd, JobInfo, JobMemory, JoinRequest, MpiStage, Notice, RankLink};
use crate::launch::{Events, FIRST, Fault, JobPlan, READABLE, Source, within};
use crate::topo::{CpuSet, Locality};

#[derive(Default)]
pub struct RankEntry {
    pub link: RankLink,
    /// The process that has joined as the rank. Behind a wrapper it is not the launcher's child.
    pub pid: Option<Pid>,
    /// In place of the link's socket, while it runs on another MPI. It holds the process's pidfd, where there are such.
    pub foreign: Option<Option<OwnedFd>>,
}

impl RankEntry {
    /// Whether that process still lives, as far as its link shows.
    pub fn is_linked(&self) -> bool {
        self.link.socket.is_some() || self.foreign.is_some()
    }

    pub fn is_inside(&self) -> bool {
        self.link.stage == MpiStage::Inside
    }

    /// Whether its program has finalized, and is gone.
    pub fn has_ended(&self) -> bool {
        self.link.stage == MpiStage::Finalized && !self.is_linked()
    }
}

/// A program that has come to its `MPI_Init`.
pub enum Claimant {
    Rmpi(JoinRequest),
    /// It runs on another MPI, and has come through PMI.
    Foreign(Pid),
}

pub struct ProcessTable {
    job: usize,
    pub address: JobAddress,
    pub memory: JobMemory,
    /// Its entries' numbers in the job. Each other control block that is touched costs the node a page.
    ranks: Vec<usize>,
    pub entries: Vec<RankEntry>,
    /// How many ranks have joined.
    pub joined: usize,
    pub welcomed: bool,
    /// Whether they run on another MPI.
    pub is_foreign: bool,
    pub connected: ConnectedJobs,
    pub news: RankNews,
    /// By how many the ranks outnumber their CPUs: its own, and those of all jobs together.
    surplus: [usize; 2],
}

/// What the ranks' notices have brought for the launcher.
#[derive(Default)]
pub struct RankNews {
    /// How many ranks of a spawned job have attached to their parents' jobs.
    pub ready: usize,
    /// What `--check` has found, and the user has not been told.
    pub findings: Vec<Finding>,
    /// Ranks that cannot reach a rank of another node: both numbers in the job, and the reason.
    pub unreachable: Vec<(u32, u32, String)>,
}

/// The seed of the program that ranks' scripts run so many programs later.
pub fn later_seed(seed: u64, programs: usize) -> u64 {
    seed.wrapping_add(programs as u64)
}

impl ProcessTable {
    pub fn new(job: usize, address: JobAddress, memory: JobMemory, ranks: Vec<usize>) -> Self {
        let entries = ranks.iter().map(|_| RankEntry::default()).collect();
        let (connected, (joined, welcomed, is_foreign, news, surplus)) =
            (ConnectedJobs::new(job), Default::default());
        Self { job, address, memory, ranks, entries, joined, welcomed, is_foreign, connected, news, surplus }
    }

    /// That of the launcher's parent, which is inside MPI already.
    pub fn of_singleton(address: JobAddress, memory: JobMemory, socket: OwnedFd) -> Self {
        let link = RankLink::new(socket, CpuSet::default());
        let entries = vec![RankEntry { link, pid: Some(getppid()), foreign: None }];
        Self { entries, joined: 1, welcomed: true, ..Self::new(FIRST, address, memory, vec![0]) }
    }

    /// Ends a program, and starts again for the next. Every node derives the same seed for that.
    pub fn renew(&mut self, memory: JobMemory) {
        self.memory.set_over();
        self.connected.end(&JobEnd::Harmless);
        let address = JobAddress { seed: later_seed(self.address.seed, 1), ..self.address };
        let news = RankNews { unreachable: Vec::new(), ..std::mem::take(&mut self.news) };
        *self = Self { news, ..Self::new(self.job, address, memory, self.ranks.clone()) };
    }

    /// Gives a free rank to a process.
    pub fn admit(&mut self, rank: usize, claimant: Claimant, events: &Events) -> nix::Result<Option<Fault>> {
        let watch = |file: &OwnedFd| events.watch(file, READABLE, Source::Link, within(self.job, rank));
        let (Claimant::Rmpi(JoinRequest { peer: PeerSocket { pid, .. }, .. }) | Claimant::Foreign(pid)) =
            claimant;
        let (entry, is_foreign) = (&mut self.entries[rank], matches!(claimant, Claimant::Foreign(_)));
        entry.pid = Some(pid).filter(|pid| pid.as_raw() > 0);
        match claimant {
            Claimant::Rmpi(request @ JoinRequest { cpus: Err(version), .. }) => {
                return request.refuse(false).map(|()| Some(Fault::Mismatch(version)));
            }
            _ if self.joined > 0 && is_foreign != self.is_foreign => return Ok(Some(Fault::Mixed)),
            Claimant::Rmpi(JoinRequest { peer, cpus: Ok(cpus), .. }) => {
                watch(&peer.socket)?;
                entry.link = RankLink::new(peer.socket, cpus);
            }
            Claimant::Foreign(_) => {
                // A wrapper keeps the PMI socket open, so only this tells of the program's death.
                let end = match pidfd(pid) {
                    Err(Errno::ESRCH) => return Ok(Some(Fault::Unfinalized)),
                    end => end.ok(),
                };
                end.iter().try_for_each(watch)?;
                (entry.link.stage, entry.foreign) = (MpiStage::Inside, Some(end));
            }
        }
        (self.joined, self.is_foreign) = (self.joined + 1, is_foreign);
        Ok(None)
    }

    pub fn awaits_welcome(&self) -> bool {
        self.joined == self.entries.len() && !self.welcomed
    }

    /// Where this node's ranks run, once all have joined. It can be had only once.
    pub fn locality(&mut self, plan: &JobPlan) -> Locality {
        let bindings = self.entries.iter_mut().zip(&plan.bindings).map(|(entry, planned)| {
            let reported = std::mem::take(&mut entry.link.cpus);
            if plan.machine.is_synthetic() || reported.is_empty() { planned.clone() } else { reported }
        });
        Locality::new(plan.machine.clone(), bindings).crowded_if(plan.crowded)
    }

    /// Lets all ranks go on. `group` is their process group.
    pub fn welcome(&mut self, plan: &JobPlan, info: &JobInfo, group: Option<Pid>) -> io::Result<()> {
        (self.welcomed, self.surplus[0]) = (true, info.locality.surplus());
        self.publish_oversubscription();
        let links = self.entries.iter().enumerate().map(|(rank, entry)| (&entry.link, plan.image(rank).app));
        admission::welcome(links, info, &self.memory, group.map(Pid::as_raw))
    }

    /// The network addresses of this node's ranks for a fence that carries them.
    pub fn addresses(&self) -> Vec<Vec<u8>> {
        let ranks = self.ranks.iter().filter(|_| self.entries[0].link.has_address);
        ranks.map(|&rank| self.memory.addresses()[rank].get()).collect()
    }

    /// Completes a fence, to which the ranks of all nodes have brought these addresses.
    pub fn complete_fence(&mut self, addresses: &[Vec<u8>]) {
        self.memory.addresses().iter().zip(addresses).for_each(|(slot, address)| slot.set(address));
        self.entries.iter_mut().for_each(|entry| entry.link.in_fence = false);
        self.memory.complete_fence(self.ranks.iter().copied());
    }

    /// Notes by how many the ranks of all jobs together outnumber the CPUs.
    pub fn set_outnumbered(&mut self, outnumbered: usize) {
        if std::mem::replace(&mut self.surplus[1], outnumbered) != outnumbered {
            self.publish_oversubscription();
        }
    }

    fn publish_oversubscription(&self) {
        self.memory.set_oversubscription(self.ranks.iter().copied(), self.surplus[0].max(self.surplus[1]));
    }

    /// Reads all that a rank has sent, up to an abort.
    pub fn listen(&mut self, rank: usize, events: &Events) -> nix::Result<Option<Fault>> {
        let has_ended = |end: &OwnedFd| socket::await_readable(end, Some(Instant::now())).is_ok();
        self.entries[rank].foreign.take_if(|end| end.as_ref().is_some_and(has_ended));
        let (news, world) = (&mut self.news, self.ranks[rank] as u32);
        while let Some((notice, file)) = self.entries[rank].link.receive()? {
            match notice {
                Notice::Abort(code, why) => return Ok(Some(Fault::Aborted(code, why))),
                Notice::Quit => return Ok(Some(Fault::Quit)),
                Notice::Ready => news.ready += 1,
                Notice::Connected(job) => {
                    self.connected.add(rank, job, file.ok_or(Errno::EBADMSG)?, events)?
                }
                Notice::Disconnected(seed) => self.connected.remove(rank, seed),
                Notice::Unreachable(peer, why) => news.unreachable.push((world, peer, why)),
                Notice::Finding(finding) => news.findings.push(finding),
                Notice::ParentDeathPipe
                | Notice::Leave
                | Notice::Rejoin
                | Notice::Fence(_)
                | Notice::Exit => {}
            }
        }
        Ok(None)
    }

    /// Stops listening to a rank. One with a parent-death pipe dies of it.
    pub fn close(&mut self, rank: usize) {
        self.entries[rank].foreign = None;
        // What one rank has found often explains why another has aborted.
        for notice in self.entries[rank].link.close() {
            if let Notice::Finding(finding) = notice {
                self.news.findings.push(finding);
            }
        }
    }
}
