//! Bcast, gather, scatter, allgather and alltoall with one copy.
//!
//! A rank pushes its blocks where it can, since between distant cores that is twice as fast as a pull. A root's peers
//! pull, so that they work at once and none waits for another. In a bcast among a few, each passes one slice on instead.

use bytemuck::Zeroable;

use super::applies;
use super::keys::{self, Keys, UNMAPPED, UNNEEDED};
use crate::base::copy::LINE;
use crate::coll::algorithm::one_round::{MOST_LISTED, fits};
use crate::coll::algorithm::prelude::*;
use crate::runtime::engine;
use crate::shm::kernel_copy::{CopyDirection, Permit};
use crate::transport::direct::{Offer, PeerBuffer, copy_between};

/// All copies of one piece are made before the next, so that a block which goes to several ranks is read once.
const PIECE: usize = 256 << 10;

/// Among so many ranks, a bcast gains by the root's help.
const FEW: usize = 4;

/// Which bytes go where.
#[derive(Clone, Copy)]
pub enum Movement<'a> {
    Bcast {
        data: &'a Buffer<'a>,
        root: Rank,
    },
    /// Only the root has `blocks`, which are even. Its `mine` may be its block.
    Gather {
        mine: &'a Buffer<'a>,
        blocks: Option<&'a Blocks<'a>>,
        root: Rank,
    },
    Scatter {
        mine: &'a Buffer<'a>,
        blocks: Option<&'a Blocks<'a>>,
        root: Rank,
    },
    Allgather {
        mine: &'a Buffer<'a>,
        blocks: &'a Blocks<'a>,
    },
    Alltoall(AlltoallArgs<'a>),
}

fn whole<'a>(blocks: Option<&Blocks<'a>>) -> Option<Buffer<'a>> {
    if let Blocks::Even { all, .. } = blocks? { Some(all.clone()) } else { None }
}

impl<'a> Movement<'a> {
    /// The bytes by which it counts as long.
    #[inline(always)]
    fn bytes(self) -> usize {
        match self {
            Self::Bcast { data: mine, .. } | Self::Gather { mine, .. } | Self::Scatter { mine, .. } => {
                mine.len()
            }
            Self::Allgather { blocks, .. } => blocks.total(),
            Self::Alltoall(args) => args.receive.len(),
        }
    }

    /// Whether a rank with contiguous buffers may be in `one_round`, which asks for no keys.
    fn may_take_one_round(self, op: &Traversal<'_>) -> bool {
        let (each, has_cells) = match self {
            Self::Allgather { blocks: &Blocks::Even { each, .. }, .. } => (each, false),
            Self::Allgather { blocks, .. } if blocks.total() <= MOST_LISTED => (blocks.total(), false),
            Self::Alltoall(args) => (args.each, true),
            _ => return false,
        };
        let fits =
            |level: &PathLevel| fits(&op.exchanges[level.exchange], op.choice.fragment, each, has_cells);
        op.choice.algorithm != Algorithm::SingleCopy && op.path.flat().is_some_and(fits)
    }

    /// What other ranks would read of the rank `me`.
    fn source(self, me: Rank) -> Option<Buffer<'a>> {
        match self {
            Self::Bcast { data, root } => (me == root).then(|| data.clone()),
            Self::Gather { mine, root, .. } => (me != root).then(|| mine.clone()),
            Self::Scatter { blocks, .. } => whole(blocks),
            Self::Allgather { mine, .. } => Some(mine.clone()),
            Self::Alltoall(args) => Some(args.send.clone()),
        }
    }

    /// What they would write, in the order of its addresses. Blocks that touch are one.
    fn sinks(self, me: Rank) -> Vec<Buffer<'a>> {
        match self {
            Self::Bcast { data, root } => Vec::from_iter((me != root).then(|| data.clone())),
            Self::Scatter { mine, root, .. } => Vec::from_iter((me != root).then(|| mine.clone())),
            Self::Gather { blocks, .. } => Vec::from_iter(whole(blocks)),
            Self::Allgather { blocks: Blocks::Listed(blocks), .. } => {
                let mut blocks = Vec::from_iter(blocks.iter().filter(|block| !block.is_empty()).cloned());
                blocks.sort_by_key(Buffer::as_contiguous);
                blocks.dedup_by(|next, last| last.joined(next).map(|both| *last = both).is_some());
                blocks
            }
            Self::Allgather { blocks, .. } => Vec::from_iter(whole(Some(blocks))),
            Self::Alltoall(args) => vec![args.receive.clone()],
        }
    }

    /// What the rank `me` gives a rank, and its offset in that rank's sinks. Those of `me` start at `first`.
    fn outgoing(self, me: Rank, to: Rank, first: usize) -> Option<(Buffer<'a>, usize)> {
        match self {
            Self::Bcast { data, root } => (me == root).then(|| (data.clone(), 0)),
            Self::Gather { mine, root, .. } => (to == root).then(|| (mine.clone(), me.index() * mine.len())),
            Self::Scatter { blocks, .. } => Some((blocks?.get(to.index()), 0)),
            Self::Allgather { mine, blocks } => {
                Some((mine.clone(), address(&blocks.get(me.index())).wrapping_sub(first)))
            }
            Self::Alltoall(args) => Some((block(args.send, args.each, to.index()), me.index() * args.each)),
        }
    }

    /// Where the rank `me` puts what a rank gives it, and the offset of that in the rank's source.
    fn incoming(self, me: Rank, from: Rank) -> Option<(Buffer<'a>, usize)> {
        match self {
            Self::Bcast { data, root } => (from == root).then(|| (data.clone(), 0)),
            Self::Gather { blocks, .. } => Some((blocks?.get(from.index()), 0)),
            Self::Scatter { mine, root, .. } => {
                (from == root).then(|| (mine.clone(), me.index() * mine.len()))
            }
            Self::Allgather { blocks, .. } => Some((blocks.get(from.index()), 0)),
            Self::Alltoall(args) => {
                Some((block(args.receive, args.each, from.index()), me.index() * args.each))
            }
        }
    }

    /// A digest of where the blocks lie, which must be the same for a push.
    fn layout(self, first: usize) -> u64 {
        let Self::Allgather { blocks: Blocks::Listed(blocks), .. } = self else { return 0 };
        let places =
            blocks.iter().filter(|block| !block.is_empty()).map(|block| address(block).wrapping_sub(first));
        places.fold(0, |digest, place| crate::runtime::scramble(digest ^ place as u64))
    }
}

fn address(buffer: &Buffer<'_>) -> usize {
    buffer.as_contiguous().map_or(0, <*mut u8>::expose_provenance)
}

/// Runs an operation with one copy if it can, and says whether it has. That includes each rank's own block.
#[inline(always)]
pub async fn try_moving(op: &mut Traversal<'_>, movement: Movement<'_>) -> Result<bool> {
    if applies(op, movement.bytes()) && !movement.may_take_one_round(op) {
        Box::pin(run(op, movement)).await
    } else {
        Ok(false)
    }
}

/// A rank's side of an operation.
struct Offers {
    /// Where its sinks start.
    first: usize,
    sinks: Vec<Offer>,
    _source: Option<Offer>,
    _permit: Option<Permit>,
}

impl Offers {
    /// # Safety
    /// The result does not outlive the operation.
    unsafe fn new(op: &Traversal<'_>, movement: Movement<'_>) -> (Self, Keys) {
        // In place, a rank would overwrite what the others have yet to read.
        let is_possible = !matches!(movement, Movement::Alltoall(AlltoallArgs { in_place: true, .. }));
        // SAFETY: the caller's promise.
        let offer = |data: &Buffer<'_>| is_possible.then(|| unsafe { keys::offer(op, data) }).flatten();
        let (source, wanted) = (movement.source(op.me()), movement.sinks(op.me()));
        let (first, sinks) =
            (wanted.first().map_or(0, address), Vec::from_iter(wanted.iter().filter_map(offer)));
        let is_whole = sinks.len() == wanted.len() && sinks.iter().all(|it| it.shift() == sinks[0].shift());
        let sink = if is_whole { sinks.first().map_or(UNNEEDED, |it| it.key().offset) } else { UNMAPPED };
        let mut keys = Keys {
            sink,
            is_new: sinks.iter().map(|it| it.key().is_new).max().unwrap_or(0),
            layout: movement.layout(first),
            source: UNNEEDED,
            ..Keys::zeroed()
        };
        // Where all push, a source is not worth a move.
        let (mut _source, mut _permit) = (None, None);
        if let Some(data) = source.as_ref().filter(|data| !data.is_empty()) {
            _source = (sink <= UNNEEDED).then(|| offer(data)).flatten().inspect(|it| it.publish(data));
            let may_be_read =
                is_possible && op.choice.algorithm == Algorithm::SingleCopy && address(data) != 0;
            _permit = engine().job().kernel_copy().filter(|_| may_be_read).map(|copy| copy.permit());
            keys.process = _permit.as_ref().map_or(Zeroable::zeroed(), Permit::key);
            (keys.source, keys.address) =
                (keys::offset(_source.as_ref()), _permit.as_ref().map_or(0, |_| address(data)));
        }
        (Self { first, sinks, _source, _permit }, keys)
    }
}

/// A copy between this rank's memory and a peer's, or its own.
struct Copy<'a> {
    own: Buffer<'a>,
    other: Other<'a>,
}

enum Other<'a> {
    PushedTo(PeerBuffer),
    PulledFrom(PeerBuffer),
    Own(Buffer<'a>),
}

/// A bcast or a scatter for which only the root's buffer must be mapped.
async fn pull_from_root(op: &mut Traversal<'_>, movement: Movement<'_>, root: Rank) -> Result<bool> {
    let (me, source) = (op.me(), movement.source(op.me()));
    // SAFETY: it is dropped here.
    let offer =
        source.as_ref().and_then(|data| unsafe { keys::offer(op, data) }.inspect(|it| it.publish(data)));
    let key = keys::from_root(op, root, keys::offset(offer.as_ref())).await?;
    if key == UNMAPPED {
        return Ok(false);
    }
    let (own, at) = movement.incoming(me, root).expect("each rank gets a block from the root");
    match movement.outgoing(me, me, 0) {
        Some((block, _)) => transfer_unless_same(&own, &block),
        // SAFETY: the root has posted its key with the same sizes, and waits for this rank.
        None => own.copy_range_from(
            unsafe { keys::open(op, root, (key + at as u64, 0), own.len()) }.get(),
            0..own.len(),
        ),
    }
    keys::release_root(op, root).await.map(|()| true)
}

async fn run(op: &mut Traversal<'_>, movement: Movement<'_>) -> Result<bool> {
    let is_tuned = op.choice.algorithm == Algorithm::SingleCopy;
    match movement {
        _ if is_tuned => {}
        Movement::Bcast { .. } if op.messenger.group.size() <= FEW => {}
        Movement::Bcast { root, .. } | Movement::Scatter { root, .. } => {
            return pull_from_root(op, movement, root).await;
        }
        _ => {}
    }
    // SAFETY: it is dropped here.
    let (offers, mine) = unsafe { Offers::new(op, movement) };
    // A root that is not mapped waits for nobody.
    if let Movement::Bcast { root, .. } = movement
        && !is_tuned
        && keys::from_root(op, root, mine.source).await? == UNMAPPED
    {
        return Ok(false);
    }
    let keys = keys::exchange(op, mine).await?;
    let can_push = keys.iter().all(|it| it.sink != UNMAPPED && it.layout == mine.layout);
    let can_pull = keys.iter().all(|it| it.source != UNMAPPED);
    let (me, hierarchy, size) = (op.me(), &op.tree.hierarchy, keys.len());
    let (position, order) = (hierarchy.position(me), hierarchy.leaf_order());
    // Each starts with another, so that not all use the same memory at once.
    let others = || (position + 1..position + size).map(|at| (order[at % size], &keys[at % size]));
    let mut copies = Vec::new();
    // SAFETY: all ranks have the same sizes. Each byte of a sink has one writer, and no source is written.
    let open = |rank, offset, own: &Buffer<'_>| unsafe { keys::open(op, rank, offset, own.len()) };
    let (mut could, mut pushed) = (true, Vec::new());
    match movement {
        Movement::Bcast { data, root } if can_push && can_pull => {
            let slice = piece(data.len(), data.len().div_ceil(size).next_multiple_of(LINE), position);
            let (own, at) = (part(data, slice.clone()), slice.start);
            let source = (me != root).then(|| open(root, keys[hierarchy.position(root)].source_at(at), &own));
            let sinks = others().filter(|it| it.0 != root).map(|(to, its)| open(to, its.sink_at(at), &own));
            let ends = source.map(Other::PulledFrom).into_iter().chain(sinks.map(Other::PushedTo));
            copies.extend(ends.map(|other| Copy { own: own.clone(), other }));
            pushed.extend([0..slice.start, slice.end..data.len()].map(|range| part(data, range)));
        }
        Movement::Gather { .. } | Movement::Allgather { .. } | Movement::Alltoall(_) if can_push => {
            for (rank, its) in others() {
                let outgoing = movement.outgoing(me, rank, offers.first).filter(|it| !it.0.is_empty());
                let push =
                    |(own, at)| Copy { other: Other::PushedTo(open(rank, its.sink_at(at), &own)), own };
                copies.extend(outgoing.map(push));
                pushed.extend(movement.incoming(me, rank).map(|it| it.0));
            }
        }
        _ if keys.iter().all(|it| it.source != UNMAPPED || it.address != 0) => {
            for (rank, its) in others() {
                match movement.incoming(me, rank).filter(|it| !it.0.is_empty()) {
                    Some((own, at)) if its.source == UNMAPPED => could = could && read(its, at, &own),
                    Some((own, at)) => {
                        copies.push(Copy {
                            other: Other::PulledFrom(open(rank, its.source_at(at), &own)),
                            own,
                        });
                    }
                    None => {}
                }
            }
        }
        _ => return Ok(false),
    }
    let own = movement.incoming(me, me).zip(movement.outgoing(me, me, offers.first));
    let own = own.filter(|((to, _), (from, _))| !is_same(to, from));
    copies.extend(own.map(|((own, _), (from, _))| Copy { own, other: Other::Own(from) }));
    copy_all(op, &copies);
    let is_done = keys::meet(op, could).await;
    for (sink, part) in offers.sinks.iter().flat_map(|sink| pushed.iter().map(move |part| (sink, part))) {
        sink.collect(part, 0..part.len());
    }
    Ok(is_done)
}

fn copy_all(op: &mut Traversal<'_>, copies: &[Copy<'_>]) {
    for index in 0..pieces(copies.iter().map(|it| it.own.len()).max().unwrap_or(0), PIECE) {
        for Copy { own, other } in copies {
            let range = piece(own.len(), PIECE, index);
            match other {
                Other::PushedTo(sink) => copy_between(sink.get(), own, range, op.pushing().1),
                Other::PulledFrom(source) => own.copy_range_from(source.get(), range),
                Other::Own(source) => transfer(&part(own, range.clone()), &part(source, range)),
            }
        }
    }
}

/// Fills a buffer from byte `at` of a rank's source with the kernel's copy, and says whether it could.
fn read(keys: &Keys, at: usize, into: &Buffer<'_>) -> bool {
    let memory = engine().job().kernel_copy().and_then(|copy| copy.open(keys.process));
    let copy = |to| {
        // SAFETY: this process's memory is written only within the buffer.
        memory.is_some_and(|it| unsafe { it.copy(CopyDirection::Read, to, keys.address + at, into.len()) })
    };
    into.as_contiguous().is_some_and(copy)
}
