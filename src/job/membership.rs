//! A process that has joined its job, and what it tells its launcher from then on.

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::bootstrap::pmi::pmix;
use super::bootstrap::{self, Joined};
use super::control::link::{self, has_launcher, notify};
use super::control::packet::shortened;
use super::tuning::Tuning;
use super::{Finding, IntercommSide, JobAddress, JobInfo, JobMemory, MAX_ADDRESS, Notice};
use crate::base::{Peer, Result, Settings, ensure};
use crate::shm::kernel_copy::KernelCopy;
use crate::topo::Locality;

/// A process's place in its job. All but `rank` and `app` is the same on every rank of a node.
pub struct Membership {
    /// Its rank in the world.
    pub rank: usize,
    pub size: usize,
    /// Its `MPI_APPNUM`.
    pub app: usize,
    /// Identifies the job. It is random.
    pub seed: u64,
    pub memory: JobMemory,
    pub settings: Settings,
    /// The machine, and every rank's binding.
    pub locality: Locality,
    /// The rules for choosing how collectives run.
    pub tuning: Tuning,
    /// `MPI_UNIVERSE_SIZE`.
    pub universe: usize,
    /// The group that spawned the job.
    pub parents: Option<IntercommSide>,
    /// `None` while no `rmpirun` serves the job.
    address: Mutex<Option<JobAddress>>,
}

/// Joins the job that this process was started for, and waits until all its ranks have.
pub fn join() -> Result<Membership> {
    let Joined { info, rank, app, memory, address } = bootstrap::join()?;
    let (JobInfo { size, seed, universe, parents, settings, locality, tuning }, address) =
        (info, address.into());
    Ok(Membership { rank, size, app, seed, memory, settings, locality, tuning, universe, parents, address })
}

impl Membership {
    /// That of one of several ranks in a test's own process.
    #[cfg(test)]
    pub fn in_test(rank: usize, memory: JobMemory, settings: Settings, locality: Locality) -> Self {
        let (size, (app, seed, tuning, parents, address)) = (locality.peers().len(), Default::default());
        Self { rank, size, app, seed, memory, settings, locality, tuning, universe: size, parents, address }
    }

    /// How other processes reach this job. A singleton starts a launcher for that.
    pub fn address(&self) -> Result<JobAddress> {
        let mut address = self.address.lock().unwrap_or_else(PoisonError::into_inner);
        let start = || bootstrap::method().start_launcher(self.seed, &self.settings, &self.memory);
        let known = address.map_or_else(start, Ok)?;
        Ok(*address.insert(known))
    }

    /// The same, if the job has a launcher already.
    pub fn known_address(&self) -> Option<JobAddress> {
        *self.address.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The right to reach other ranks' private memory, and to let them reach this one's, unless the user denies it.
    pub fn kernel_copy(&self) -> Option<KernelCopy> {
        (!self.settings.no_kernel_copy).then_some(KernelCopy { launcher: link::launcher_pid })
    }

    /// From now on this job fails if the `other` does. The launcher learns that from `job_end`.
    pub fn note_connected(&self, other: JobAddress, job_end: BorrowedFd<'_>) {
        notify(&Notice::Connected(other), Some(job_end));
    }

    /// Takes [`note_connected`](Self::note_connected) back, as far as this rank goes.
    pub fn note_disconnected(&self, other: &JobAddress) {
        notify(&Notice::Disconnected(other.seed), None);
    }

    /// Lets the parents of a spawned job go on, as far as this rank goes.
    pub fn release_parents(&self) {
        notify(&Notice::Ready, None);
    }

    /// From now on this process may exit without ending the job.
    pub fn leave(&self) {
        link::set_finalized(true);
    }

    /// Does now what the launcher would otherwise hear of as this process exits, since it may skip its exit handlers.
    pub fn prepare_exit(&self) {
        if link::is_finalized() {
            pmix::disconnect();
        }
    }

    /// Takes [`leave`](Self::leave) back, for a later MPI session.
    pub fn rejoin(&self) -> Result<()> {
        // Open MPI's launcher hangs in the fences of ranks that have connected again.
        ensure!(
            !self.spans_nodes() || !pmix::has_disconnected(),
            Other,
            "under PMIx a job on several nodes cannot start MPI again after MPI_Finalize: start the session earlier, \
             or the job with rmpirun or `srun --mpi=pmi2`"
        );
        link::set_finalized(false);
        Ok(())
    }

    /// Tells the user what `--check` has found. A singleton starts a launcher if it can, since only a launcher reads
    /// debug information.
    pub fn report(&self, finding: Finding) {
        let addresses: Vec<_> = finding.calls.iter().map(|call| call.address()).collect();
        let line = format!("rmpi: {}\n", finding.describe(&addresses));
        if self.address().is_err() || !notify(&Notice::Finding(finding), None) {
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    /// Ends the whole job. See [`bootstrap::abort`].
    pub fn abort(&self, code: i32, why: &str) -> ! {
        bootstrap::abort(code, why)
    }

    pub fn spans_nodes(&self) -> bool {
        self.locality.nodes() > 1
    }

    /// Enters a *job fence*: a barrier of all nodes' ranks that needs no network, like `PMIx_Fence`. There are some to
    /// exchange network addresses, and one before the ranks finalize. Gives a test of whether all have entered. When they
    /// have, the server calls [`JobMemory::complete_fence`], which wakes the rank.
    pub fn enter_fence(&self) -> impl Fn() -> bool {
        self.enter(false)
    }

    fn enter(&self, has_address: bool) -> impl Fn() -> bool {
        let before = self.memory.fences();
        notify(&Notice::Fence(has_address), None);
        move || self.memory.fences() != before
    }

    /// Publishes this rank's network address, and waits until this node has everybody's.
    pub fn exchange_addresses(&self, address: &[u8]) -> Result<()> {
        let (len, limit) = (address.len(), MAX_ADDRESS);
        ensure!(len <= limit, Other, "the network's addresses have {len} bytes, and the limit is {limit}");
        self.memory.addresses()[self.rank].set(address);
        self.sleep_until(self.enter(true));
        Ok(())
    }

    /// Passes a job fence before the network runs.
    pub fn fence(&self) {
        self.sleep_until(self.enter_fence());
    }

    fn sleep_until(&self, is_complete: impl Fn() -> bool) {
        let wakeup = &self.memory.control_blocks()[self.rank].wakeup;
        loop {
            let armed = wakeup.arm();
            if is_complete() {
                return;
            }
            wakeup.sleep(armed, Duration::from_millis(250));
        }
    }

    /// Reports that a rank on another node has not answered for `--link-timeout`, or that the way to it has
    /// failed. It may be called again and again. The launcher ends the job, unless that rank is only stopped.
    pub fn report_unreachable(&self, peer: Peer, why: &str) {
        let notice = Notice::Unreachable(peer.0, shortened(why).into());
        if !(has_launcher() && notify(&notice, None)) {
            let host = self.locality.host(self.locality.node(peer));
            self.abort(1, &format!("cannot reach rank {} on {host}: {why}", peer.0));
        }
    }
}
