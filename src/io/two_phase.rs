//! Two-phase transfers: aggregators access whole windows of the file, and trade the pieces with the ranks.
//!
//! A round skips to the lowest byte that is still wanted. Each rank tells each aggregator how much it has
//! in its window, then sends the shape of that, and sends or receives the data. Memory depends on the
//! width of a window, and not on the size of the access. After a failure the rounds go on to the end,
//! and then every rank learns of it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Direction;
use super::agree::agree;
use super::collective::FileDomains;
use super::runs::{Coverage, MOST_RUNS, Run, StridedRuns};
use super::transfer::Transfer;
use crate::base::counters::{self, Counter};
use crate::base::{Rank, Result};
use crate::coll::{Team, TeamGuard};
use crate::comm::values;
use crate::datatype::Buffer;
use crate::p2p::{self, Mode, Request};
use crate::runtime::{Envelope, Pattern};

/// The tags of messages. The team is the file's own, so nothing else uses its context.
const SHAPE: i32 = 0;
const DATA: i32 = 1;
/// Stands for the next offset of a rank that has finished.
const NOWHERE: u64 = u64::MAX;

/// What a rank tells another at the start of a round.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Announcement {
    /// Its lowest offset after this round.
    next: u64,
    /// What it has in the other's window, and between which offsets of that.
    stripes: u32,
    bytes: u32,
    low: u32,
    high: u32,
}

/// What this rank has in one window.
struct Contribution {
    aggregator: Rank,
    stripes: Vec<StridedRuns>,
    data: Buffer<'static>,
}

/// Lends values to the engine.
///
/// # Safety
/// They stay in place and untouched until the buffer's last use, which must be over before they are dropped.
unsafe fn lend<T: Pod>(values: &mut [T]) -> Buffer<'static> {
    // SAFETY: the caller's promise.
    unsafe { Buffer::of_mut(values).detach().clone() }
}

fn send(team: &Team, to: Rank, tag: i32, data: &Buffer<'static>) -> Request {
    let envelope = Envelope { context: team.context(), source: team.rank(), tag };
    p2p::isend(team.group().peer(to), envelope, data, Mode::Standard)
}

fn receive(team: &Team, from: Rank, tag: i32, data: &Buffer<'static>) -> Request {
    p2p::irecv(Pattern { context: team.context(), source: Some(from), tag: Some(tag) }, data)
}

/// Every message was announced with its length, so none can fail.
async fn complete(requests: &mut Vec<Request>) {
    for request in requests.drain(..) {
        request.await;
    }
}

/// Carries out a transfer whose offsets ascend, together with all other ranks.
pub async fn run(
    team: &Team,
    turn: &mut TeamGuard<'_>,
    plan: FileDomains,
    transfer: Transfer,
) -> Result<usize> {
    counters::count(Counter::FileExchanges);
    let (layout, me) = (&transfer.settings.view.layout, team.rank());
    let (mut left, mut outcome) = (transfer.positions.clone(), Ok(()));
    // A rank must find its own writes in the file, whichever node's cache they have passed through.
    let (disk, spans_nodes) = (&transfer.posix, team.nodes() > 1);
    if spans_nodes {
        agree(team, turn, disk.flush()).await?;
        disk.refresh();
    }
    let round = |next| plan.round(next).map(|(position, window)| (team.by_node(position), window));
    if transfer.direction == Direction::Read {
        let size = transfer.posix.size().inspect_err(|error| outcome = Err(error.clone()));
        left.end = layout.first_from(size.unwrap_or(0), left.clone());
    }
    let (moved, mut next, mut requests) = (left.len(), plan.start, Vec::new());
    let mut aggregator = Aggregator { team, transfer: &transfer, outcome, space: Space::default() };
    while next != NOWHERE {
        let (mut notices, mut shares) = (vec![Announcement::default(); team.size()], Vec::new());
        for (aggregator, window) in round(next) {
            let cut = layout.first_from(window.end, left.clone());
            if cut > left.start {
                let (notice, share) = share(&transfer, left.start..cut, aggregator, window.start);
                (notices[aggregator.index()], left.start) = (notice, cut);
                shares.push(share);
            }
        }
        let later = if left.is_empty() { NOWHERE } else { layout.offset(left.start) };
        notices.iter_mut().for_each(|notice| notice.next = later);
        let heard = values::alltoall(turn, &notices).await?;

        for share in shares.iter_mut().filter(|share| share.aggregator != me) {
            // SAFETY: the requests complete before the shares are dropped, and these are not touched again.
            requests.push(send(team, share.aggregator, SHAPE, &unsafe { lend(&mut share.stripes) }));
            let start = if transfer.direction == Direction::Write { send } else { receive };
            requests.push(start(team, share.aggregator, DATA, &share.data));
        }
        if let Some((_, window)) = round(next).find(|(aggregator, _)| *aggregator == me) {
            aggregator.serve(window, &heard, shares.iter().find(|share| share.aggregator == me)).await;
        }
        complete(&mut requests).await;
        next = heard.iter().map(|notice| notice.next).fold(NOWHERE, u64::min);
    }
    let shares_writes = spans_nodes && transfer.direction == Direction::Write;
    agree(team, turn, aggregator.outcome.and_then(|()| if shares_writes { disk.flush() } else { Ok(()) }))
        .await?;
    if shares_writes {
        disk.refresh();
    }
    transfer.data.finish(moved)
}

/// Describes some positions of a transfer, which lie in the window that starts at `origin`.
fn share(
    transfer: &Transfer,
    positions: Range<usize>,
    aggregator: Rank,
    origin: u64,
) -> (Announcement, Contribution) {
    let (layout, mut stripes) = (&transfer.settings.view.layout, Vec::new());
    let within = |offset: u64| (offset - origin) as u32;
    layout.for_each_run(positions.clone(), |run| {
        StridedRuns::push(&mut stripes, within(run.offset), run.len as u32)
    });
    let notice = Announcement {
        next: NOWHERE,
        stripes: stripes.len() as u32,
        bytes: positions.len() as u32,
        low: within(layout.offset(positions.start)),
        high: within(layout.offset(positions.end - 1) + 1),
    };
    let data = transfer.data.bytes().slice(positions.start - transfer.positions.start, positions.len());
    (notice, Contribution { aggregator, stripes, data })
}

/// A rank's work for others.
struct Aggregator<'a> {
    team: &'a Team,
    transfer: &'a Transfer,
    outcome: Result<()>,
    space: Space,
}

/// An aggregator's memory, which is kept from round to round.
#[derive(Default)]
struct Space {
    /// The part of the window that is in use, as it lies in the file.
    image: Vec<u8>,
    coverage: Coverage,
    /// The shapes and the packed data of the ranks that are being served.
    stripes: Vec<StridedRuns>,
    packed: Vec<u8>,
}

/// The first `len` values of a vector, which grows if it must.
fn room<T: Pod>(values: &mut Vec<T>, len: usize) -> &mut [T] {
    if values.len() < len {
        *values = vec![T::zeroed(); len];
    }
    &mut values[..len]
}

impl Aggregator<'_> {
    async fn serve(&mut self, window: Range<u64>, heard: &[Announcement], own: Option<&Contribution>) {
        let ranks = (0..heard.len()).map(Rank::at);
        let clients: Vec<_> =
            ranks.zip(heard.iter().copied()).filter(|(_, notice)| notice.bytes > 0).collect();
        let Some(low) = clients.iter().map(|(_, notice)| notice.low as usize).min() else { return };
        let len = clients.iter().map(|(_, notice)| notice.high as usize - low).fold(0, usize::max);
        let (offset, disk) = (window.start + low as u64, &self.transfer.posix);
        let image = room(&mut self.space.image, len);
        match self.transfer.direction {
            Direction::Write => self.space.coverage.reset(len),
            Direction::Read if self.outcome.is_ok() => {
                let whole = |found| if found == len { Ok(()) } else { Err(disk.shrank()) };
                self.outcome = disk.read(offset, image).and_then(whole);
            }
            Direction::Read => {}
        }
        // Ranks may all have the same bytes, so only as many are served at once as would fill the window.
        let mut waiting = &clients[..];
        while !waiting.is_empty() {
            let mut bytes = 0;
            let fits = |(_, notice): &&(Rank, Announcement)| {
                bytes += notice.bytes as usize;
                bytes <= len
            };
            let batch;
            (batch, waiting) = waiting.split_at(waiting.iter().take_while(fits).count());
            self.trade(batch, own, low).await;
        }
        if self.transfer.direction == Direction::Write && self.outcome.is_ok() {
            self.outcome = self.store(offset);
        }
    }

    /// Moves the pieces of some ranks into the image, or out of it. It starts `low` bytes into the window.
    async fn trade(&mut self, clients: &[(Rank, Announcement)], own: Option<&Contribution>, low: usize) {
        let Space { image, coverage, stripes, packed } = &mut self.space;
        let (team, writes) = (self.team, self.transfer.direction == Direction::Write);
        let sum =
            |field: fn(&Announcement) -> u32| clients.iter().map(|(_, notice)| field(notice) as usize).sum();
        let mut stripes = room(stripes, sum(|notice| notice.stripes));
        let mut packed = room(packed, sum(|notice| notice.bytes));
        let mut parcels = Vec::with_capacity(clients.len());
        for &(rank, notice) in clients {
            let stripes = stripes.split_off_mut(..notice.stripes as usize).expect("there is room for all");
            let packed = packed.split_off_mut(..notice.bytes as usize).expect("there is room for all");
            let (own, mut requests) = (own.filter(|_| rank == team.rank()), Vec::new());
            if own.is_none() {
                // SAFETY: the requests complete before the parcel is looked at.
                let (stripes, packed) = unsafe { (lend(stripes), lend(packed)) };
                requests.push(receive(team, rank, SHAPE, &stripes));
                requests.extend(writes.then(|| receive(team, rank, DATA, &packed)));
            }
            parcels.push((rank, stripes, packed, own, requests));
        }
        let mut replies = Vec::new();
        for (rank, stripes, packed, own, mut requests) in parcels {
            complete(&mut requests).await;
            let stripes = own.map_or(&*stripes, |own| &own.stripes);
            if writes {
                if let Some(own) = own {
                    // SAFETY: the buffer is used only in this statement.
                    unsafe { lend(packed) }.copy_from(&own.data);
                }
                StridedRuns::for_each(stripes, low, |run, part| {
                    copy(&mut image[run.clone()], &packed[part]);
                    coverage.add(run);
                });
            } else {
                StridedRuns::for_each(stripes, low, |run, part| copy(&mut packed[part], &image[run]));
                // SAFETY: the replies complete before the space is used again.
                let packed = unsafe { lend(packed) };
                match own {
                    Some(own) => own.data.copy_from(&packed),
                    None => replies.push(send(team, rank, DATA, &packed)),
                }
            }
        }
        complete(&mut replies).await;
    }

    /// Writes the bytes of the image that were given, and no others.
    fn store(&mut self, offset: u64) -> Result<()> {
        let Space { image, coverage, .. } = &mut self.space;
        let (way, mut ranges) =
            (self.transfer.settings.hints.for_direction(Direction::Write), coverage.ranges());
        loop {
            let (mut runs, mut len) = (Vec::new(), 0);
            for range in ranges.by_ref().take(MOST_RUNS) {
                runs.push(Run { offset: offset + range.start as u64, len: range.len() });
                // Packing moves bytes only downwards, over those that have been dealt with.
                image.copy_within(range.clone(), len);
                len += range.len();
            }
            if runs.is_empty() {
                return Ok(());
            }
            self.transfer.posix.write_runs(&runs, &image[..len], way)?;
        }
    }
}

/// Copies a piece. The commonest short ones are single moves, not calls.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    match from.len() {
        4 => to[..4].copy_from_slice(from),
        8 => to[..8].copy_from_slice(from),
        _ => to.copy_from_slice(from),
    }
}
