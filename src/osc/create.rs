//! Making a window. Each rank prepares its own part, and one small collective tells the others of it.
//!
//! A rank that fails still takes part, so that all fail alike.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::desk::Desk;
use super::hints::{Hints, alignment};
use super::layout::{ControlLayout, WindowControl, shared_offsets};
use super::remote::{Exposure, Porter};
use super::window::{Flavor, PartInfo, Target, Whole, Window};
use crate::base::error::{ensure, error};
use crate::base::{Error, ErrorClass, Info, Rank, Result};
use crate::coll::forms::Allgather;
use crate::coll::{Blocks, Team};
use crate::comm::Comm;
use crate::datatype::Buffer;
use crate::job::memory::commit::Commitment;
use crate::runtime::engine;
use crate::shm::heap::{HeapBlock, Mapped};
use crate::shm::{LINE_PAIR, page_size};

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
    /// The program's memory, for [`Flavor::Created`].
    pub base: *mut u8,
    /// In bytes.
    pub size: i64,
    /// The bytes that a displacement of one stands for.
    pub unit: i64,
    pub hints: &'a Info,
}

impl WindowArgs<'_> {
    /// Makes what this rank brings, and describes it.
    fn prepare(
        &self,
        card: &mut PartInfo,
        layout: &ControlLayout,
    ) -> Result<(HeapBlock, Option<HeapBlock>, Option<Exposure>)> {
        let Self { flavor, base, size, unit, .. } = *self;
        ensure!(size >= 0, Size, "size is {size}, but must not be negative");
        ensure!(unit > 0, Disp, "disp_unit is {unit}, but must be positive");
        let (alignment, control) =
            (alignment(self.hints)?, engine().job().heap().zeroed(layout.bytes, LINE_PAIR)?);
        (card.control, card.desk) = (control.view().shared_address(), Desk::own()?.place());
        card.alignment = alignment.ilog2() as u16;
        match flavor {
            Flavor::Allocated => {
                let data = engine().job().heap().zeroed(card.size, alignment)?;
                (card.address, card.data) =
                    (data.view().start().expose_provenance(), data.view().shared_address());
                Ok((control, Some(data), None))
            }
            Flavor::Created => {
                ensure!(size == 0 || !base.is_null(), Arg, "base is a null pointer, but size is {size}");
                card.address = base.expose_provenance();
                if size > 0 {
                    card.data = engine().job().heap().find_shared(card.address, card.size);
                }
                let is_private = size > 0 && !card.data.is_shared();
                Ok((control, None, is_private.then(Exposure::new).transpose()?))
            }
            Flavor::Dynamic | Flavor::Shared => Ok((control, None, None)),
        }
    }
}

impl Window {
    /// Makes a window. All ranks of the communicator call it, and all succeed or all fail.
    ///
    /// # Safety
    /// Memory of the program's may be read and written by other ranks until the window is freed.
    pub unsafe fn create(comm: &Comm, wish: WindowArgs<'_>) -> Result<Self> {
        comm.require_intra()?;
        // SAFETY: the caller's promise.
        let attempt = || unsafe { Self::attempt(comm, &wish) };
        let mut outcome = attempt();
        if outcome.as_ref().is_err_and(|error| error.class() == ErrorClass::NoMem) {
            // Another rank may not yet have freed its part of an earlier window. After this all have.
            agree(comm.team(), PartInfo::zeroed(), Ok(()))?;
            outcome = attempt();
        }
        outcome
    }

    /// # Safety
    /// As for [`Self::create`].
    unsafe fn attempt(comm: &Comm, wish: &WindowArgs<'_>) -> Result<Self> {
        let (team, layout, hints) = (comm.team(), ControlLayout::new(comm.size()), Hints::new(wish.hints));
        let mut card = PartInfo::zeroed();
        (card.size, card.unit) = (wish.size as usize, wish.unit as usize);
        (card.flavor, card.allows_gaps) = (wish.flavor as u16, hints.allows_gaps().into());
        let spans_nodes = team.group().peers().iter().any(|&peer| engine().is_remote(peer));
        let prepared = wish.prepare(&mut card, &layout).and_then(|(control, data, exposure)| {
            let porter = || Porter::new(WindowControl(control.view().clone()), layout, team.group().clone());
            Ok((spans_nodes.then(porter).transpose()?, (control, data, exposure)))
        });
        // In these orders a failure drops the porter before the block that names it.
        let ((porter, blocks), mut cards) = agree(team, card, prepared)?;
        let ((control, mut data, exposure), porter) = (blocks, porter);
        if let Some(other) = cards.iter().position(|other| other.flavor != card.flavor) {
            return Err(error!(NotSame, "rank {other} is making another kind of window"));
        }
        if spans_nodes && wish.flavor == Flavor::Shared {
            return Err(error!(
                RmaShared,
                "the ranks are on several nodes: split the communicator with MPI_COMM_TYPE_SHARED first"
            ));
        }
        let shared =
            (wish.flavor == Flavor::Shared).then(|| share(team, &mut cards, &mut data)).transpose()?;
        let (whole, _commitment) = shared.unzip();
        let peers = team.group().peers().iter();
        let targets: Box<[_]> = peers.zip(cards).map(|(&peer, card)| Target::new(peer, card)).collect();
        targets[comm.rank().index()].control.get_or_init(|| WindowControl(control.view().clone()));
        Ok(Self {
            targets,
            epochs: Default::default(),
            indirect: false.into(),
            rank: comm.rank(),
            flavor: wish.flavor,
            layout,
            hints: hints.into(),
            attached: Default::default(),
            whole,
            porter,
            _blocks: (control, data),
            _commitment,
            _exposure: exposure,
            team: Arc::clone(team),
        })
    }
}

/// Has the first rank allocate all parts of a shared window as one block, and the others map it.
fn share(
    team: &Team,
    cards: &mut Vec<PartInfo>,
    data: &mut Option<HeapBlock>,
) -> Result<(Whole, Commitment)> {
    let (me, first) = (team.rank().index(), Rank(0));
    let alignment = cards.iter().map(|card| 1 << card.alignment).fold(page_size(), usize::max);
    let spacing = if cards.iter().all(|card| card.allows_gaps != 0) { alignment } else { 1 };
    let asked: u128 = cards.iter().map(|card| card.size as u128).sum();
    let refused = |cause: Error| error!(NoMem, "a shared window of {asked} bytes cannot be made: {cause}");
    let offsets = shared_offsets(cards.iter().map(|card| card.size), spacing);
    let offsets = offsets.ok_or_else(|| refused(error!(NoMem, "that overflows an address")))?;

    let mut card = cards[me];
    let block = (team.rank() == first)
        .then(|| engine().job().heap().zeroed_for_all(offsets[cards.len()], alignment))
        .transpose();
    if let Ok(Some(block)) = &block {
        card.data = block.view().shared_address();
    }
    let brought = block.and_then(|block| Ok((block, Commitment::new(engine().job(), card.size)?)));
    let commitment;
    ((*data, commitment), *cards) = agree(team, card, brought).map_err(refused)?;

    let (owner, place) = (team.group().peer(first), cards[first.index()].data);
    let view = match data {
        Some(block) => Ok(block.view().clone()),
        None if alignment > page_size() => {
            Mapped::open_aligned(engine().memory_of(owner).memory(), place, alignment)
        }
        None => Mapped::open(engine().memory_of(owner).memory(), place),
    };
    card.address = view.as_ref().map_or(0, |view| view.start().expose_provenance() + offsets[me]);
    let (view, all) = agree(team, card, view).map_err(refused)?;
    view.keep_in_dumps();
    *cards = all;
    Ok(((view, offsets), commitment))
}

/// Gives all ranks' cards, unless any rank's `outcome` is a failure. Then all fail with the class of the first.
fn agree<T>(team: &Team, mut card: PartInfo, outcome: Result<T>) -> Result<(T, Vec<PartInfo>)> {
    if let Err(error) = &outcome {
        card.failure = 1 + FAILURES.iter().position(|&class| class == error.class()).unwrap_or(0) as u16;
    }
    let mut cards = vec![PartInfo::zeroed(); team.size()];
    // SAFETY: both outlive the collective, and any bytes are a card.
    let (mine, all) = unsafe {
        let all = Buffer::bytes(cards.as_mut_ptr().cast(), size_of_val(&*cards));
        (Buffer::bytes((&raw mut card).cast(), size_of::<PartInfo>()), all)
    };
    team.run(&Allgather { mine: Some(mine), blocks: Blocks::split(&all, team.size()) })?;
    match cards.iter().position(|card| card.failure != 0) {
        Some(rank) if outcome.is_ok() || cards[rank].failure != card.failure => {
            let (class, size) = (FAILURES[usize::from(cards[rank].failure) - 1], cards[rank].size as i64);
            let hint = if class == ErrorClass::NoMem { LACK_OF_MEMORY } else { "" };
            Err(Error::new(
                class,
                format_args!("rank {rank} failed, whose part of the window has {size} bytes{hint}"),
            ))
        }
        _ => Ok((outcome?, cards)),
    }
}
