//! Who has joined the job: the launcher's side of each rank's link.
//!
//! No rank is welcomed until all have claimed their place, because the welcome tells every rank's CPUs.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::unistd::Pid;

use super::connected::ConnectedJobs;
use super::listener::JoinRequest;
use crate::job::JobMemory;
use crate::job::control::codec::{self, HelloReply, JobInfo, Notice, RankInfo, VersionTag};
use crate::job::control::finding::Finding;
use crate::job::control::request::{IntercommSide, JobAddress, JobEnd};
use crate::job::control::socket::{PeerSocket, await_ready};
use crate::launch::events::{Events, READABLE, Source, within};
use crate::launch::plan::job_plan::JobPlan;
use crate::launch::process::procfs;
use crate::launch::report::fault::Fault;
use crate::launch::supervise::FIRST;
use crate::topo::{CpuSet, Locality};

/// Where a rank stands with MPI.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum MpiStage {
    #[default]
    Outside,
    Inside,
    Finalized,
}

#[derive(Default)]
pub struct RankEntry {
    pub stage: MpiStage,
    /// The process that claimed the rank. Behind a wrapper it is not the launcher's child.
    pub pid: Option<Pid>,
    /// Whether it has started the launcher, and waits for that to end.
    pub exiting: bool,
    /// Whether it waits for the ranks of all nodes to assemble.
    pub in_fence: bool,
    link: Option<OwnedFd>,
    /// In place of the link, while it runs on another MPI. It holds the process's pidfd, where there are such.
    foreign: Option<Option<OwnedFd>>,
    tether: Option<OwnedFd>,
    cpus: CpuSet,
}

impl RankEntry {
    /// Whether the process that claimed the rank still lives, as far as its link shows.
    pub fn is_linked(&self) -> bool {
        self.link.is_some() || self.foreign.is_some()
    }

    /// Whether its program has finalized, and is gone.
    pub fn has_ended(&self) -> bool {
        self.stage == MpiStage::Finalized && !self.is_linked()
    }

    /// Notes that its program speaks PMI no more, if it did.
    pub fn forget_foreign(&mut self) {
        self.foreign = None;
    }
}

pub struct ProcessTable {
    job: usize,
    pub address: JobAddress,
    pub entries: Vec<RankEntry>,
    pub memory: JobMemory,
    /// How many ranks have been claimed.
    pub claimed: usize,
    pub welcomed: bool,
    /// Whether the ranks run on another MPI, and have come through PMI.
    pub is_foreign: bool,
    /// How many ranks of a spawned job have attached to their parents' jobs.
    pub ready: usize,
    pub connected: ConnectedJobs,
    /// What `--check` has found, and the user has not been told.
    pub findings: Vec<Finding>,
    /// Ranks that cannot reach a rank of another node, with its number in the job and the reason.
    pub complaints: Vec<(usize, u32, String)>,
    /// Its members' numbers in the job. Each other station that is touched costs the node a page.
    ranks: Vec<usize>,
    /// By how many its own ranks outnumber their CPUs.
    surplus: usize,
    /// The same with those of other jobs.
    outnumbered: usize,
}

/// The seed of the program that ranks' scripts run so many programs later.
pub fn later_seed(seed: u64, programs: usize) -> u64 {
    seed.wrapping_add(programs as u64)
}

fn reply(link: &OwnedFd, taken: bool, rest: &[u8], memory: Option<&JobMemory>) -> nix::Result<()> {
    let reply = HelloReply { version: VersionTag::ours(), taken: taken.into() };
    match codec::send(
        link.as_fd(),
        [bytemuck::bytes_of(&reply), rest],
        memory.map(|memory| memory.memory().as_fd()),
    ) {
        // It has died meanwhile, which its own events will tell.
        Err(Errno::EPIPE | Errno::ECONNRESET) => Ok(()),
        result => result,
    }
}

/// Tells a process that another holds the rank, which makes it a job of one.
pub fn turn_away(claim: &JoinRequest) -> nix::Result<()> {
    reply(&claim.link.socket, true, &[], None)
}

impl ProcessTable {
    pub fn new(job: usize, address: JobAddress, memory: JobMemory, ranks: usize) -> Self {
        let members = std::iter::repeat_with(RankEntry::default).take(ranks).collect();
        let (claimed, welcomed, ready, findings, surplus, outnumbered) = Default::default();
        let bonds = ConnectedJobs::new(job);
        Self {
            job,
            address,
            entries: members,
            memory,
            claimed,
            welcomed,
            is_foreign: false,
            ready,
            connected: bonds,
            findings,
            complaints: Vec::new(),
            ranks: (0..ranks).collect(),
            surplus,
            outnumbered,
        }
    }

    /// That of a first job whose one rank is inside MPI already.
    pub fn adopted(
        address: JobAddress,
        memory: JobMemory,
        link: PeerSocket,
        events: &Events,
    ) -> nix::Result<Self> {
        let mut roster = Self { welcomed: true, ..Self::new(FIRST, address, memory, 1) };
        roster.admit(JoinRequest { link, rank: 0, cpus: Ok(CpuSet::default()) }, events)?;
        roster.entries[0].pid.get_or_insert(Pid::from_raw(0));
        Ok(roster)
    }

    /// Ends a program, and starts again for the next. Every node derives the same seed for that.
    pub fn renew(&mut self, memory: JobMemory) {
        self.memory.set_over();
        self.connected.end(&JobEnd::Harmless);
        let address = JobAddress { seed: later_seed(self.address.seed, 1), ..self.address };
        let (ready, findings) = (self.ready, std::mem::take(&mut self.findings));
        *self = Self { ready, findings, ..Self::new(self.job, address, memory, self.entries.len()) };
    }

    /// Gives a free rank to a process that runs on another MPI.
    pub fn admit_foreign(&mut self, rank: usize, pid: Pid, events: &Events) -> nix::Result<Option<Fault>> {
        let member = &mut self.entries[rank];
        member.pid = Some(pid).filter(|pid| pid.as_raw() > 0);
        if self.claimed > 0 && !self.is_foreign {
            return Ok(Some(Fault::Mixed));
        }
        // A wrapper keeps the socket open, so only this tells of the program's death.
        let end = match procfs::pidfd(pid) {
            Err(Errno::ESRCH) => return Ok(Some(Fault::Unfinalized)),
            end => end.ok(),
        };
        end.iter().try_for_each(|end| events.watch(end, READABLE, Source::Link, within(self.job, rank)))?;
        (member.stage, member.foreign, self.is_foreign) = (MpiStage::Inside, Some(end), true);
        self.claimed += 1;
        Ok(None)
    }

    /// Gives a free rank to a process that claims it.
    pub fn admit(&mut self, claim: JoinRequest, events: &Events) -> nix::Result<Option<Fault>> {
        let JoinRequest { link: PeerSocket { socket, pid }, rank, cpus } = claim;
        let member = &mut self.entries[rank];
        member.pid = Some(pid).filter(|pid| pid.as_raw() > 0);
        match cpus {
            Ok(_) if self.is_foreign => return Ok(Some(Fault::Mixed)),
            Ok(cpus) => member.cpus = cpus,
            Err(greeting) => {
                return reply(&socket, false, &[], None).map(|()| Some(Fault::Mismatch(greeting)));
            }
        }
        events.watch(&socket, READABLE, Source::Link, within(self.job, rank))?;
        (member.stage, member.link) = (MpiStage::Inside, Some(socket));
        self.claimed += 1;
        Ok(None)
    }

    /// Whether all ranks have been claimed, and wait.
    pub fn awaits_welcome(&self) -> bool {
        self.claimed == self.entries.len() && !self.welcomed
    }

    /// Where this node's ranks run, once all have been claimed. It can be had only once.
    pub fn locality(&mut self, plan: &JobPlan) -> Locality {
        let bindings = self.entries.iter_mut().zip(&plan.bindings).map(|(member, planned)| {
            let reported = std::mem::take(&mut member.cpus);
            if plan.machine.is_synthetic() || reported.is_empty() { planned.clone() } else { reported }
        });
        Locality::new(plan.machine.clone(), bindings).crowded_if(plan.crowded)
    }

    /// Lets all ranks go on. What they are told alike is written once, into the job's memory.
    pub fn welcome(
        &mut self,
        plan: &JobPlan,
        locality: Locality,
        universe: usize,
        group: Option<Pid>,
        parents: Option<&IntercommSide>,
    ) -> io::Result<()> {
        (self.welcomed, self.surplus) = (true, locality.surplus());
        self.ranks = (0..plan.size()).map(|rank| plan.world(rank)).collect();
        self.tell_crowding();
        let charter = codec::encode(&JobInfo {
            size: plan.world_size(),
            seed: self.address.seed,
            universe,
            parents: parents.cloned(),
            settings: plan.settings.clone(),
            locality,
            tuning: plan.tuning.clone(),
        });
        let charter_offset = self.memory.allocate(charter.len()).map_err(io::Error::other)?.extent().offset;
        File::from(self.memory.memory().as_fd().try_clone_to_owned()?)
            .write_all_at(&charter, charter_offset)?;
        for (rank, member) in self.entries.iter().enumerate() {
            let app = plan.image(rank).app;
            let welcome = RankInfo {
                app,
                group: group.map_or(-1, Pid::as_raw),
                job_offset: charter_offset,
                job_len: charter.len(),
            };
            if let Some(link) = &member.link {
                reply(link, false, &codec::encode(&welcome), Some(&self.memory))?;
            }
        }
        Ok(())
    }

    /// The network addresses of this node's ranks for the first assembly, and none for a later one.
    pub fn addresses(&self, plan: &JobPlan) -> Vec<Vec<u8>> {
        let ranks = (0..plan.size()).filter(|_| self.memory.fences() == 0);
        ranks.map(|rank| self.memory.addresses()[plan.world(rank)].get()).collect()
    }

    /// Completes an assembly, for which the ranks of all nodes have brought these cards.
    pub fn complete_fence(&mut self, plan: &JobPlan, cards: &[Vec<u8>]) {
        self.memory.addresses().iter().zip(cards).for_each(|(card, address)| card.set(address));
        self.entries.iter_mut().for_each(|member| member.in_fence = false);
        self.memory.complete_fence((0..plan.size()).map(|rank| plan.world(rank)));
    }

    /// Notes by how many the ranks of all jobs together outnumber the CPUs.
    pub fn set_outnumbered(&mut self, outnumbered: usize) {
        if std::mem::replace(&mut self.outnumbered, outnumbered) != outnumbered {
            self.tell_crowding();
        }
    }

    fn tell_crowding(&self) {
        for &rank in &self.ranks {
            self.memory.control_blocks()[rank].rx.set_oversubscription(self.surplus.max(self.outnumbered));
        }
    }

    /// Reads all that a rank has sent, up to an abort.
    pub fn listen(&mut self, rank: usize, events: &Events) -> nix::Result<Option<Fault>> {
        let member = &mut self.entries[rank];
        let has_ended =
            |end: &OwnedFd| await_ready(end.as_fd(), PollFlags::POLLIN, Some(Instant::now())).is_ok();
        member.foreign.take_if(|end| end.as_ref().is_some_and(has_ended));
        while let Some(link) = &member.link {
            let (packet, file) = match codec::receive(link.as_fd()) {
                Err(Errno::EAGAIN) => break,
                Err(Errno::ECONNRESET) => Default::default(),
                heard => heard?,
            };
            match codec::decode(&packet) {
                Some(Notice::ParentDeathPipe) => member.tether = file,
                Some(Notice::Leave) => member.stage = MpiStage::Finalized,
                Some(Notice::Rejoin) => member.stage = MpiStage::Inside,
                Some(Notice::Abort { code, why }) => return Ok(Some(Fault::Aborted(code, why))),
                Some(Notice::Quit) => return Ok(Some(Fault::Quit)),
                Some(Notice::Ready) => self.ready += 1,
                Some(Notice::Connected(job)) => {
                    self.connected.bind(rank, job, file.ok_or(Errno::EBADMSG)?, events)?
                }
                Some(Notice::Disconnected(seed)) => self.connected.unbind(rank, seed),
                Some(Notice::Fence) => member.in_fence = true,
                Some(Notice::Unreachable { peer, why }) => self.complaints.push((rank, peer, why)),
                Some(Notice::Exit) => member.exiting = true,
                Some(Notice::Finding(finding)) => self.findings.push(finding),
                None => member.link = None,
            }
        }
        Ok(None)
    }

    /// Stops listening to a rank. One that is tethered dies of it.
    pub fn cut(&mut self, rank: usize) {
        // What one rank has found often explains why another has aborted.
        while let Some(link) = &self.entries[rank].link
            && let Some(notice) = codec::receive(link.as_fd()).ok().and_then(|heard| codec::decode(&heard.0))
        {
            if let Notice::Finding(finding) = notice {
                self.findings.push(finding);
            }
        }
        let member = &mut self.entries[rank];
        (member.link, member.foreign, member.tether) = (None, None, None);
    }
}
