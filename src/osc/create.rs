//! Making a window. Each rank prepares its own part, and one small collective tells the others of it.
//!
//! A rank that fails still takes part, so that all fail alike.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::hints::{Hints, alignment};
use super::layout::{ControlLayout, WindowControl, region_directory, shared_offsets};
use super::remote::RemoteService;
use super::window::{Flavor, OwnPart, PartInfo, Target, Window};
use crate::base::error::{ensure, error};
use crate::base::{Error, ErrorClass, Info, Rank, Result};
use crate::coll::forms::Allgather;
use crate::coll::{Blocks, Team};
use crate::comm::Comm;
use crate::datatype::Buffer;
use crate::job::memory::commit::Commitment;
use crate::runtime::engine;
use crate::shm::heap::Mapped;
use crate::shm::{LINE_PAIR, page_size};
use crate::transport::rma::{Memory, expose, map};

/// What a rank can fail with, numbered from one in its [`PartInfo`].
const FAILURES: [ErrorClass; 5] =
    [ErrorClass::NoMem, ErrorClass::Size, ErrorClass::Disp, ErrorClass::InfoValue, ErrorClass::Arg];

/// Any rank's error may be the one that ends the job, so all name the causes.
const LACK_OF_MEMORY: &str =
    ": the machine, its control group (see --overcommit) or `ulimit -f -v` leaves no room";

/// What one rank asks of a new window.
pub struct WindowArgs<'a> {
    /// The same on all ranks.
    pub flavor: Flavor,
    /// For [`Flavor::Created`], the program's contiguous memory. Other ranks use it until the window is freed.
    pub memory: Buffer<'static>,
    /// In bytes, as the program gave it.
    pub size: i64,
    /// The bytes that a displacement of one stands for.
    pub unit: i64,
    pub hints: &'a Info,
}

impl WindowArgs<'_> {
    /// Makes what this rank brings, and describes it.
    fn prepare(&self, team: &Team, spans_nodes: bool, info: &mut PartInfo) -> Result<OwnPart> {
        let Self { flavor, size, unit, .. } = *self;
        ensure!(size >= 0, Size, "size is {size}, but must not be negative");
        ensure!(unit > 0, Disp, "disp_unit is {unit}, but must be positive");
        let (alignment, heap) = (alignment(self.hints)?, engine().job().heap());
        let layout = ControlLayout::new(team.size());
        let control = heap.zeroed(layout.bytes, LINE_PAIR)?;
        (info.control, info.alignment) = (control.view().shared_address(), alignment.ilog2() as u16);
        let mut own = OwnPart { remote: None, exposure: None, shared: None, data: None, control };
        let control = || WindowControl::new(own.control.view().clone());
        let memory = match flavor {
            Flavor::Allocated => {
                let data = own.data.insert(heap.zeroed(size as usize, alignment)?);
                Memory::Mapped(data.view().clone(), size as usize)
            }
            Flavor::Created => {
                let is_null = self.memory.as_contiguous().is_none_or(<*mut u8>::is_null);
                ensure!(size == 0 || !is_null, Arg, "base is a null pointer, but size is {size}");
                Memory::Buffer(self.memory.clone())
            }
            Flavor::Dynamic => Memory::Regions(region_directory(&control())),
            Flavor::Shared => return Ok(own),
        };
        info.key = own.exposure.insert(expose(memory, spans_nodes)?).key();
        own.remote = spans_nodes
            .then(|| RemoteService::new(control(), layout, team.group().clone()))
            .transpose()?
            .map(Box::new);
        Ok(own)
    }
}

impl Window {
    /// Makes a window. All ranks of the communicator call it, and all succeed or all fail.
    pub fn create(comm: &Comm, args: WindowArgs<'_>) -> Result<Self> {
        comm.require_intra()?;
        match Self::attempt(comm, &args) {
            Err(error) if error.class() == ErrorClass::NoMem => {
                // Another rank may not yet have freed its part of an earlier window. After this all have.
                agree(comm.team(), PartInfo::zeroed(), Ok(()))?;
                Self::attempt(comm, &args)
            }
            outcome => outcome,
        }
    }

    fn attempt(comm: &Comm, args: &WindowArgs<'_>) -> Result<Self> {
        let (team, layout, hints) = (comm.team(), ControlLayout::new(comm.size()), Hints::new(args.hints));
        let (mut info, peers, flavor) = (PartInfo::zeroed(), team.group().peers(), args.flavor);
        (info.key.len, info.unit) = (args.size as usize, args.unit as usize);
        (info.flavor, info.allows_gaps) = (flavor as u16, hints.allows_gaps().into());
        let spans_nodes = engine().job().spans_nodes() && peers.iter().any(|&peer| engine().is_remote(peer));
        let own = args.prepare(team, spans_nodes, &mut info);
        let (mut own, mut parts) = agree(team, info, own)?;
        if let Some(other) = parts.iter().position(|other| other.flavor != info.flavor) {
            return Err(error!(NotSame, "rank {other} is making another kind of window"));
        }
        if flavor == Flavor::Shared {
            let advice = "split the communicator with MPI_COMM_TYPE_SHARED first";
            ensure!(!spans_nodes, RmaShared, "the ranks are on several nodes: {advice}");
            parts = share(team, &parts, &mut own)?;
        }
        let targets: Box<[_]> =
            peers.iter().zip(parts).map(|(&peer, part)| Target::new(peer, part)).collect();
        targets[comm.rank().index()].control.get_or_init(|| WindowControl::new(own.control.view().clone()));
        let (epochs, needs_flush, rank, team) =
            (Default::default(), false.into(), comm.rank(), Arc::clone(team));
        Ok(Self { targets, epochs, needs_flush, rank, flavor, layout, hints: hints.into(), own, team })
    }
}

/// Has the first rank allocate all parts of a shared window as one block, and the others map it.
fn share(team: &Team, parts: &[PartInfo], own: &mut OwnPart) -> Result<Vec<PartInfo>> {
    let (me, first) = (team.rank().index(), Rank(0));
    let alignment = parts.iter().map(|part| 1 << part.alignment).fold(page_size(), usize::max);
    let spacing = if parts.iter().all(|part| part.allows_gaps != 0) { alignment } else { 1 };
    let asked: u128 = parts.iter().map(|part| part.key.len as u128).sum();
    let refused = |cause: Error| error!(NoMem, "a shared window of {asked} bytes cannot be made: {cause}");
    let offsets = shared_offsets(parts.iter().map(|part| part.key.len), spacing);
    let offsets = offsets.ok_or_else(|| refused(error!(NoMem, "that overflows an address")))?;

    let (mut info, heap) = (parts[me], engine().job().heap());
    let block =
        (team.rank() == first).then(|| heap.zeroed_for_all(offsets[parts.len()], alignment)).transpose();
    if let Ok(Some(block)) = &block {
        info.key.shared = block.view().shared_address();
    }
    let brought = block.and_then(|block| Ok((block, Commitment::new(engine().job(), info.key.len)?)));
    let ((block, commitment), parts) = agree(team, info, brought).map_err(refused)?;
    own.data = block;

    let (owner, address) = (team.group().peer(first), parts[first.index()].key.shared);
    let all = match &own.data {
        Some(block) => Ok(block.view().clone()),
        None if alignment > page_size() => {
            Mapped::open_aligned(engine().memory_of(owner).memory(), address, alignment)
        }
        None => map(owner, address),
    };
    let exposed = all.and_then(|all| {
        info.key =
            own.exposure.insert(expose(Memory::Mapped(all.after(offsets[me]), info.key.len), false)?).key();
        Ok(all)
    });
    let (all, parts) = agree(team, info, exposed).map_err(refused)?;
    all.keep_in_dumps();
    own.shared = Some((all, offsets, commitment));
    Ok(parts)
}

/// Gives all ranks' `info`, unless any rank's `outcome` is a failure. Then all fail with the class of the first.
fn agree<T>(team: &Team, mut info: PartInfo, outcome: Result<T>) -> Result<(T, Vec<PartInfo>)> {
    if let Err(error) = &outcome {
        info.failure = 1 + FAILURES.iter().position(|&class| class == error.class()).unwrap_or(0) as u16;
    }
    let mut parts = vec![PartInfo::zeroed(); team.size()];
    let (mine, all) = (Buffer::of_mut(std::slice::from_mut(&mut info)), Buffer::of_mut(&mut parts));
    team.run(&Allgather { mine: Some(mine), blocks: Blocks::split(&all, team.size()) })?;
    match parts.iter().position(|part| part.failure != 0) {
        Some(rank) if outcome.is_ok() || parts[rank].failure != info.failure => {
            let (class, size) = (FAILURES[usize::from(parts[rank].failure) - 1], parts[rank].key.len as i64);
            let hint = if class == ErrorClass::NoMem { LACK_OF_MEMORY } else { "" };
            let text = format_args!("rank {rank} failed, whose part of the window has {size} bytes{hint}");
            Err(Error::new(class, text))
        }
        _ => Ok((outcome?, parts)),
    }
}
