//! What a window holds, and how it comes to know its targets.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};

use super::epoch::Epochs;
use super::hints::Hints;
use super::layout::{ControlLayout, WindowControl, out_of_reach};
use super::remote::{RemoteRank, RemoteService};
use crate::base::error::{ensure, error};
use crate::base::lock::lock;
use crate::base::{Info, Peer, Rank, Result};
use crate::coll::{Group, Team};
use crate::datatype::Buffer;
use crate::job::memory::commit::Commitment;
use crate::p2p::JobRefs;
use crate::runtime::engine;
use crate::shm::Wakeup;
use crate::shm::heap::{HeapBlock, Mapped, SharedAddress};
use crate::transport::AmFailure;
use crate::transport::rma::{Attached, ClientHeader, Exposure, Key, OpenKey, Outcome, RemoteQueue, map};

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program gave it.
    Created,
    /// Each rank allocated its own part.
    Allocated,
    /// The program attaches it later.
    Dynamic,
    /// All parts are one block.
    Shared,
}

/// A rank's part of a window, as this process sees it.
#[derive(Clone, Copy)]
pub struct Part {
    pub base: *mut u8,
    pub size: usize,
    /// The bytes that a displacement of one stands for.
    pub unit: usize,
}

/// What a rank tells the others about its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PartInfo {
    pub key: Key,
    pub unit: usize,
    pub control: SharedAddress,
    /// Nonzero if the rank cannot take part.
    pub failure: u16,
    pub flavor: u16,
    /// The logarithm of the alignment that it asks for.
    pub alignment: u16,
    pub allows_gaps: u16,
}

/// A window. All its ranks must [`free`](Self::free) it before any drops it.
pub struct Window {
    /// By rank.
    pub(super) targets: Box<[Target]>,
    pub(super) epochs: Epochs,
    /// Set once the operations towards any target need a flush.
    pub(super) needs_flush: AtomicBool,
    pub(super) rank: Rank,
    pub(super) flavor: Flavor,
    pub(super) layout: ControlLayout,
    pub(super) hints: Mutex<Hints>,
    pub(super) own: OwnPart,
    /// Keeps the ranks' jobs in reach after the communicator is freed. No collective runs on it.
    pub(super) team: Arc<Team>,
}

/// What this rank brings to a window. It stops serving others before the memory goes.
pub(super) struct OwnPart {
    /// In a window that spans nodes.
    pub remote: Option<Box<RemoteService>>,
    /// `None` only while a shared window is being made.
    pub exposure: Option<Exposure>,
    /// For a shared window: its start, the offset of each part, and the room for this rank's.
    pub shared: Option<(Mapped, Vec<usize>, Commitment)>,
    pub data: Option<HeapBlock>,
    pub control: HeapBlock,
}

/// A rank of a window. Its memory is mapped on first use.
pub(super) struct Target {
    /// This process's epoch towards it.
    pub epoch: AtomicU8,
    pub key: OnceLock<OpenKey>,
    /// Never set for one on another node.
    pub control: OnceLock<WindowControl>,
    pub part: PartInfo,
    pub peer: Peer,
    pub wakeup: &'static Wakeup,
}

impl Target {
    #[inline(always)]
    pub fn new(peer: Peer, part: PartInfo) -> Self {
        let (key, control, wakeup) = (OnceLock::new(), OnceLock::new(), engine().wakeup(peer));
        Self { epoch: AtomicU8::new(0), key, control, part, peer, wakeup }
    }

    /// Its control block, unless it is on another node.
    #[inline(always)]
    pub fn local_control(&self) -> Option<&WindowControl> {
        self.control.get().or_else(|| self.map_control())
    }

    /// That of one that is known to be on this node.
    #[inline(always)]
    pub fn control(&self) -> &WindowControl {
        self.local_control().expect("the rank is on this node")
    }

    #[cold]
    #[inline(never)]
    fn map_control(&self) -> Option<&WindowControl> {
        let open = || map(self.peer, self.part.control).unwrap_or_else(|error| out_of_reach(&error));
        (!engine().is_remote(self.peer)).then(|| self.control.get_or_init(|| WindowControl::new(open())))
    }
}

/// Ends the job if operations have failed. Their calls have returned, and their target may be waiting for them.
#[inline(always)]
pub(super) fn or_abort<T>(outcome: Outcome<T>) -> T {
    #[cold]
    fn abort(failure: AmFailure) -> ! {
        engine().job().abort(1, &format!("an operation on a window has failed: {failure}"))
    }
    outcome.unwrap_or_else(|failure| abort(failure))
}

impl Window {
    pub fn rank(&self) -> Rank {
        self.rank
    }

    #[inline(always)]
    pub fn group(&self) -> &Group {
        self.team.group()
    }

    /// The other jobs that it connects this one to.
    pub fn others(&self) -> &JobRefs {
        self.team.foreign_jobs()
    }

    /// The rank with a number, if it has one.
    #[inline(always)]
    pub fn rank_at(&self, number: usize) -> Option<Rank> {
        (number < self.targets.len()).then(|| Rank::at(number))
    }

    /// The hints in force, defaults included.
    pub fn hints(&self) -> Info {
        lock(&self.hints).report()
    }

    /// Takes up those hints that it knows. The others keep their values.
    pub fn set_hints(&self, info: &Info) {
        lock(&self.hints).update(info);
    }

    pub fn own_part(&self) -> Part {
        let PartInfo { key, unit, .. } = self.me().part;
        Part { base: ptr::with_exposed_provenance_mut(key.address), size: key.len, unit }
    }

    /// The bytes and the unit that a rank gave.
    pub fn shape(&self, rank: Rank) -> (usize, usize) {
        let part = &self.targets[rank.index()].part;
        (part.key.len, part.unit)
    }

    /// What this process can load and store of a rank's part: all of it, or no bytes.
    pub fn part(&self, rank: Rank) -> Result<Part> {
        ensure!(self.flavor != Flavor::Dynamic, RmaFlavor, "a dynamic window has no parts to share");
        let ((base, size), part) = (self.key(rank)?.mapped(), &self.targets[rank.index()].part);
        // A part of no bytes has an address only between its neighbors in a contiguous window.
        let has_address = size > 0 || (self.flavor == Flavor::Shared && part.allows_gaps == 0);
        Ok(Part { base: if has_address { base } else { ptr::null_mut() }, size, unit: part.unit })
    }

    /// Adds contiguous memory to a dynamic window, until it is detached or the window is freed.
    pub fn attach(&self, memory: &Buffer<'static>) -> Result<()> {
        lock(self.attached()?).attach(memory)
    }

    /// Takes memory out of a dynamic window.
    pub fn detach(&self, start: *mut u8) -> Result<()> {
        lock(self.attached()?).detach(start.addr())?;
        self.own.remote.iter().for_each(|it| it.withdraw_region(start.addr(), |rank| self.remote_rank(rank)));
        Ok(())
    }

    fn attached(&self) -> Result<&Mutex<Attached>> {
        let refusal = || error!(RmaFlavor, "the window was not made by MPI_Win_create_dynamic");
        self.own.exposure.as_ref().and_then(|exposure| exposure.attached.as_deref()).ok_or_else(refusal)
    }

    #[inline(always)]
    pub(super) fn me(&self) -> &Target {
        &self.targets[self.rank.index()]
    }

    /// The way to a rank's part.
    #[inline]
    pub(super) fn key(&self, rank: Rank) -> Result<&OpenKey> {
        self.targets[rank.index()].key.get().map_or_else(|| self.open_key(rank), Ok)
    }

    #[cold]
    fn open_key(&self, rank: Rank) -> Result<&OpenKey> {
        let Target { peer, part, key, .. } = &self.targets[rank.index()];
        let open = if rank == self.rank {
            self.own.exposure.as_ref().expect("the window has been made").open()
        } else if engine().is_remote(*peer) {
            part.key.open_remote(*peer, self.remote_rank(rank).client())
        } else if self.flavor == Flavor::Dynamic {
            part.key.open_regions(*peer)
        } else {
            let shared = self.own.shared.as_ref();
            part.key.open(*peer, shared.map(|(all, offsets, _)| all.after(offsets[rank.index()])))
        }?;
        if open.needs_flush() {
            self.needs_flush.store(true, Relaxed);
        }
        Ok(key.get_or_init(|| open))
    }

    /// For a rank on another node.
    pub(super) fn remote_rank(&self, rank: Rank) -> RemoteRank {
        let Target { peer, part, .. } = &self.targets[rank.index()];
        let header =
            ClientHeader { object: part.control.id(), sender: self.rank.0, ..ClientHeader::default() };
        RemoteRank { peer: *peer, rank, header }
    }

    /// The operations towards a rank on another node.
    pub(super) fn remote_queue(&self, rank: Rank) -> &RemoteQueue {
        self.key(rank).ok().and_then(OpenKey::remote).expect("a remote rank needs no mapping")
    }
}
