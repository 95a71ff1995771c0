//! What a window holds, and how it comes to know its targets.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytemuck::{Pod, Zeroable};

use super::desk::Desk;
use super::epoch::Epochs;
use super::hints::Hints;
use super::layout::{ControlLayout, WindowControl};
use super::regions::{Attached, RegionCache};
use super::remote::{Address, Courier, Envoy, Exposure, Porter};
use crate::base::error::ensure;
use crate::base::lock::Lock;
use crate::base::{Error, Info, Peer, Rank, Result};
use crate::coll::{Group, Team};
use crate::job::memory::commit::Commitment;
use crate::p2p::JobRefs;
use crate::runtime::engine;
use crate::shm::Wakeup;
use crate::shm::heap::{HeapBlock, Mapped, SharedAddress};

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
pub struct PartInfo {
    pub size: usize,
    pub unit: usize,
    /// Where the part is in the rank's own process.
    pub address: usize,
    /// Nowhere if the part is private.
    pub data: SharedAddress,
    pub control: SharedAddress,
    pub desk: SharedAddress,
    /// Nonzero if the rank cannot take part.
    pub failure: u16,
    pub flavor: u16,
    /// The logarithm of the alignment that it asks for.
    pub alignment: u16,
    pub allows_gaps: u16,
}

/// The start of a shared window, and the offset of each part.
pub type Whole = (Mapped, Vec<usize>);

/// A window. All its ranks must [`free`](Self::free) it before any drops it.
pub struct Window {
    /// By rank.
    pub targets: Box<[Target]>,
    pub epochs: Epochs,
    /// Set once any target has a courier or an envoy.
    pub indirect: AtomicBool,
    pub rank: Rank,
    pub flavor: Flavor,
    pub layout: ControlLayout,
    pub hints: Mutex<Hints>,
    pub attached: Mutex<Attached>,
    pub whole: Option<Whole>,
    /// In a window that spans nodes. It goes before the control block, which gives it its name.
    pub porter: Option<Porter>,
    /// This rank's control block, and any data that it allocated.
    pub _blocks: (HeapBlock, Option<HeapBlock>),
    /// For this rank's part of a shared window.
    pub _commitment: Option<Commitment>,
    pub _exposure: Option<Exposure>,
    /// Keeps the ranks' jobs in reach after the communicator is freed. No collective runs on it.
    pub team: Arc<Team>,
}

/// A rank of a window. Its memory is mapped on first use.
pub struct Target {
    /// This process's epoch towards it.
    pub epoch: AtomicU8,
    pub link: OnceLock<Link>,
    /// Never set for one on another node.
    pub control: OnceLock<WindowControl>,
    pub part: PartInfo,
    pub peer: Peer,
    pub wakeup: &'static Wakeup,
}

/// The way to a target's data.
pub struct Link {
    pub base: *mut u8,
    /// The bytes that are mapped at `base`: all of the part, or none.
    pub reach: usize,
    /// For a target on another node this process's own, of which no latch is taken.
    pub desk: Desk,
    /// For memory that cannot be mapped.
    pub courier: Option<Arc<Courier>>,
    /// For a target on another node.
    pub envoy: Option<Arc<Envoy>>,
    pub known: Option<Box<Lock<RegionCache>>>,
    _view: Option<Mapped>,
}

// SAFETY: `base` points to window memory, whose use from several threads the epochs and latches order.
unsafe impl Send for Link {}
// SAFETY: as above.
unsafe impl Sync for Link {}

impl Target {
    pub fn new(peer: Peer, card: PartInfo) -> Self {
        let (hold, link, control) = Default::default();
        Self { epoch: hold, link, control, part: card, peer, wakeup: engine().wakeup(peer) }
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
        let map = || {
            Mapped::open(engine().memory_of(self.peer).memory(), self.part.control)
                .map_or_else(|error| out_of_reach(&error), WindowControl)
        };
        (!engine().is_remote(self.peer)).then(|| self.control.get_or_init(map))
    }
}

/// Ends the job. Other ranks are waiting for this one, so an error would only make them hang.
pub fn out_of_reach(error: &Error) -> ! {
    engine().job().abort(1, &format!("a window's control state is out of reach: {error}"))
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Window {
    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Its ranks.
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

    /// This process's own part.
    pub fn own_part(&self) -> Part {
        let PartInfo { address, size, unit, .. } = self.me().part;
        Part { base: ptr::with_exposed_provenance_mut(address), size, unit }
    }

    /// The bytes and the unit that a rank gave.
    pub fn shape(&self, rank: Rank) -> (usize, usize) {
        let card = &self.targets[rank.index()].part;
        (card.size, card.unit)
    }

    /// What this process can load and store of a rank's part: all of it, or no bytes.
    pub fn part(&self, rank: Rank) -> Result<Part> {
        ensure!(self.flavor != Flavor::Dynamic, RmaFlavor, "a dynamic window has no parts to share");
        let (link, card) = (self.link(rank)?, &self.targets[rank.index()].part);
        // A part of no bytes has an address only between its neighbours in a contiguous window.
        let has_address = link.reach > 0 || (self.flavor == Flavor::Shared && card.allows_gaps == 0);
        Ok(Part {
            base: if has_address { link.base } else { ptr::null_mut() },
            size: link.reach,
            unit: card.unit,
        })
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// Other ranks may read and write it until it is detached or the window is freed.
    pub unsafe fn attach(&self, start: *mut u8, len: usize) -> Result<()> {
        self.attached()?.attach(&self.me().control().header().regions, start.expose_provenance(), len)
    }

    /// Takes memory out of a dynamic window.
    pub fn detach(&self, start: *mut u8) -> Result<()> {
        self.attached()?.detach(&self.me().control().header().regions, start.addr())?;
        self.porter.as_ref().inspect(|porter| porter.retract(start.addr(), |rank| self.address_of(rank)));
        Ok(())
    }

    fn attached(&self) -> Result<MutexGuard<'_, Attached>> {
        ensure!(
            self.flavor == Flavor::Dynamic,
            RmaFlavor,
            "the window was not made by MPI_Win_create_dynamic"
        );
        Ok(lock(&self.attached))
    }

    #[inline(always)]
    pub fn me(&self) -> &Target {
        &self.targets[self.rank.index()]
    }

    #[inline]
    pub fn link(&self, rank: Rank) -> Result<&Link> {
        let link = &self.targets[rank.index()].link;
        match link.get() {
            Some(link) => Ok(link),
            None => self.connect(rank).map(|new| link.get_or_init(|| new)),
        }
    }

    /// That of a rank on another node.
    pub fn address_of(&self, rank: Rank) -> Address {
        let Target { peer, part: card, .. } = &self.targets[rank.index()];
        Address { peer: *peer, rank, window: card.control.id(), sender: self.rank }
    }

    /// That to a rank on another node.
    pub fn envoy(&self, rank: Rank) -> &Arc<Envoy> {
        self.link(rank).ok().and_then(|link| link.envoy.as_ref()).expect("a far rank needs no mapping")
    }

    #[cold]
    fn connect(&self, rank: Rank) -> Result<Link> {
        let Target { peer, part: card, .. } = self.targets[rank.index()];
        if engine().is_remote(peer) {
            self.indirect.store(true, Relaxed);
            let (desk, envoy) = (Desk::own()?.clone(), Some(Envoy::new(self.address_of(rank))));
            return Ok(Link {
                base: ptr::null_mut(),
                reach: 0,
                desk,
                courier: None,
                envoy,
                known: None,
                _view: None,
            });
        }
        let (is_me, is_dynamic) = (rank == self.rank, self.flavor == Flavor::Dynamic);
        let desk = if is_me { Desk::own()?.clone() } else { Desk::open(peer, card.desk)? };
        let view = match &self.whole {
            Some((whole, offsets)) => Some(whole.after(offsets[rank.index()])),
            None if card.data.is_shared() && !is_me => {
                Some(Mapped::open(engine().memory_of(peer).memory(), card.data)?)
            }
            None => None,
        };
        let (base, reach) = match &view {
            Some(view) => (view.start(), card.size),
            None if is_me => (self.own_part().base, card.size),
            None => (ptr::null_mut(), 0),
        };
        let is_private = reach < card.size || (is_dynamic && !is_me);
        if is_private {
            self.indirect.store(true, Relaxed);
        }
        let courier = is_private.then(|| Courier::new(desk.clone(), peer));
        // SAFETY: the faces let two threads use a window only once threads are allowed.
        let known = is_dynamic.then(|| Box::new(unsafe { Lock::new(RegionCache::default()) }));
        Ok(Link { base, reach, desk, courier, envoy: None, known, _view: view })
    }
}
