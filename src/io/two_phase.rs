//! Two-phase transfers: aggregators access whole windows of the file, and exchange the pieces with the ranks.
//!
//! A round skips to the lowest byte that is still wanted. Each rank tells each aggregator how much it has
//! in its window, then sends the shape of that, and sends or receives the data. Memory depends on the
//! width of a window, and not on the size of the access. After a failure the rounds go on to the end,
//! and then every rank learns of it.

use std::mem::take;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::Direction;
use super::agree::agree;
use super::domains::{AccessSummary, FileDomains};
use super::layout::Layout;
use super::runs::{Coverage, MOST_RUNS, Run, StridedRuns};
use super::transfer::FileTransfer;
use crate::base::counters::{self, Counter};
use crate::base::{Rank, Result, ensure, lock};
use crate::coll::{Team, TeamGuard};
use crate::datatype::{Buffer, OwnedBuffer};
use crate::p2p::OwnedRequests;
use crate::runtime::{Envelope, Pattern};

/// The tags of messages. The team is the file's own, so nothing else uses its context.
const SHAPE: i32 = 0;
const DATA: i32 = 1;
/// Stands for the next offset of a rank that has finished.
const NOWHERE: u64 = u64::MAX;

/// The memory of the last [`WindowServer`], until a file is closed. Its page faults would cost several times a transfer.
static SPARE: Mutex<Option<(Vec<u8>, OwnedBuffer)>> = Mutex::new(None);

pub fn free_spare_memory() {
    lock(&SPARE).take();
}

/// What a rank tells another at the start of a round.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Announcement {
    /// Its lowest offset after this round.
    next: u64,
    /// What it has in the other's window: so many [`StridedRuns`] and bytes, between these offsets.
    shape: u32,
    bytes: u32,
    low: u32,
    high: u32,
}

// Every message was announced with its length, so none can fail.
fn send(requests: &mut OwnedRequests, team: &Team, to: Rank, tag: i32, range: Range<usize>) {
    let envelope = Envelope { context: team.context(), source: team.rank(), tag };
    requests.send(team.group().peer(to), envelope, range);
}

fn receive(requests: &mut OwnedRequests, team: &Team, from: Rank, tag: i32, range: Range<usize>) {
    requests.receive(Pattern { context: team.context(), source: Some(from), tag: Some(tag) }, range);
}

fn slice(requests: &OwnedRequests, range: Range<usize>) -> Buffer<'_> {
    requests.buffer().slice(range.start, range.len())
}

/// Carries out this rank's part of a collective transfer, in two phases if that pays. A rank whose call has failed
/// still tells the others, who would otherwise wait for ever.
pub async fn run(guard: &mut TeamGuard<'_>, transfer: Result<FileTransfer>) -> Result<usize> {
    if guard.team().size() == 1 {
        return transfer?.run();
    }
    let withdrawal = AccessSummary { flags: AccessSummary::WITHDRAWS, ..AccessSummary::default() };
    let mine = transfer.as_ref().map_or(withdrawal, AccessSummary::of);
    let (all, transfer) = (guard.allgather_value(mine).await?, transfer?);
    let writes = |one: &AccessSummary| one.says(AccessSummary::WRITES);
    let agrees = |one: &AccessSummary| one.says(AccessSummary::WITHDRAWS) || writes(one) == writes(&mine);
    ensure!(all.iter().all(agrees), NotSame, "some ranks read while others write");
    match FileDomains::of(&all) {
        Some(domains) => Box::pin(in_rounds(guard, domains, transfer)).await,
        None => transfer.run(),
    }
}

/// Carries out a transfer whose offsets ascend, together with all other ranks.
async fn in_rounds(
    guard: &mut TeamGuard<'_>,
    domains: FileDomains,
    mut transfer: FileTransfer,
) -> Result<usize> {
    counters::count(Counter::FileExchanges);
    let (team, mut data) = (guard.team(), take(&mut transfer.data.bytes));
    let (layout, posix, me) = (&transfer.settings.view.layout, &transfer.posix, team.rank());
    let (mut left, mut outcome) = (transfer.positions.clone(), Ok(()));
    let (writes, spans_nodes) = (transfer.direction == Direction::Write, team.nodes() > 1);
    // A rank must find its own writes in the file, whichever node's cache they have passed through.
    if spans_nodes {
        agree(guard, posix.flush()).await?;
        posix.refresh();
    }
    let round = |next| domains.round(next).map(|(position, window)| (team.by_node(position), window));
    if !writes {
        let size = posix.size().inspect_err(|error| outcome = Err(error.clone()));
        left.end = layout.first_from(size.unwrap_or(0), left.clone());
    }
    let (first, moved, mut next) = (left.start, left.len(), domains.start);
    let ((image, staging), coverage) = (lock(&SPARE).take().unwrap_or_default(), Coverage::default());
    let mut server = WindowServer { team, transfer: &transfer, outcome, image, coverage, staging };
    while next != NOWHERE {
        let mut announcements = vec![Announcement::default(); team.size()];
        let (mut shapes, mut parts) = (Vec::new(), Vec::new());
        for (aggregator, window) in round(next) {
            let (cut, shape) = (layout.first_from(window.end, left.clone()), shapes.len());
            if cut > left.start {
                announcements[aggregator.index()] =
                    describe(layout, left.start..cut, window.start, &mut shapes);
                parts.push((aggregator, shape..shapes.len(), left.start - first..cut - first));
                left.start = cut;
            }
        }
        let later = if left.is_empty() { NOWHERE } else { layout.offset(left.start) };
        announcements.iter_mut().for_each(|announcement| announcement.next = later);
        let incoming = guard.alltoall_values(&announcements).await?;

        let (mut shapes, mut pieces) = (OwnedRequests::new(shapes.into()), OwnedRequests::new(data));
        let own = parts.extract_if(.., |part| part.0 == me).next();
        for (aggregator, shape, piece) in parts {
            send(&mut shapes, team, aggregator, SHAPE, shape);
            (if writes { send } else { receive })(&mut pieces, team, aggregator, DATA, piece);
        }
        if let Some((_, window)) = round(next).find(|(aggregator, _)| *aggregator == me) {
            let own = own.map(|(_, shape, piece)| [slice(&shapes, shape), slice(&pieces, piece)]);
            server.serve(window, &incoming, own.as_ref()).await;
        }
        drop(shapes.finish().await);
        data = pieces.finish().await.0;
        next = incoming.iter().map(|announcement| announcement.next).fold(NOWHERE, u64::min);
    }
    *lock(&SPARE) = Some((server.image, server.staging));
    let shares_writes = spans_nodes && writes;
    agree(guard, server.outcome.and_then(|()| if shares_writes { posix.flush() } else { Ok(()) })).await?;
    if shares_writes {
        posix.refresh();
    }
    transfer.data.bytes = data;
    transfer.data.finish(moved)
}

/// Adds to `shapes` that of some positions, which lie in the window that starts at `origin`.
fn describe(layout: &Layout, positions: Range<usize>, origin: u64, shapes: &mut Vec<u8>) -> Announcement {
    let (within, mut shape) = (|offset: u64| (offset - origin) as u32, Vec::new());
    let push = |run: Run| StridedRuns::push(&mut shape, within(run.offset), run.len as u32);
    layout.for_each_run(positions.clone(), push);
    shapes.extend_from_slice(cast_slice(&shape));
    let (low, high) = (within(layout.offset(positions.start)), within(layout.offset(positions.end - 1) + 1));
    Announcement { next: NOWHERE, shape: shape.len() as u32, bytes: positions.len() as u32, low, high }
}

/// An aggregator's work for others. Its memory is kept from round to round.
struct WindowServer<'a> {
    team: &'a Team,
    transfer: &'a FileTransfer,
    outcome: Result<()>,
    /// The part of the window that is in use, as it lies in the file.
    image: Vec<u8>,
    coverage: Coverage,
    /// The shape and then the packed data of each rank that is being served.
    staging: OwnedBuffer,
}

/// The shape and the data that an aggregator has in its own window.
type OwnPart<'a> = Option<&'a [Buffer<'a>; 2]>;

impl WindowServer<'_> {
    async fn serve(&mut self, window: Range<u64>, incoming: &[Announcement], own: OwnPart<'_>) {
        let all = (0..).map(Rank).zip(incoming.iter().copied());
        let clients = Vec::from_iter(all.filter(|(_, client)| client.bytes > 0));
        let Some(low) = clients.iter().map(|(_, client)| client.low as usize).min() else { return };
        let len = clients.iter().map(|(_, client)| client.high as usize - low).fold(0, usize::max);
        let (offset, posix) = (window.start + low as u64, &self.transfer.posix);
        if self.image.len() < len {
            self.image = vec![0; len];
        }
        match self.transfer.direction {
            Direction::Write => self.coverage.reset(len),
            Direction::Read if self.outcome.is_ok() => {
                let complete = |found| if found == len { Ok(()) } else { Err(posix.shrank()) };
                self.outcome = posix.read(offset, &mut self.image[..len]).and_then(complete);
            }
            Direction::Read => {}
        }
        // Ranks may all have the same bytes, so only as many are served at once as would fill the window.
        let mut waiting = &clients[..];
        while !waiting.is_empty() {
            let mut bytes = 0;
            let fits = |(_, client): &&(Rank, Announcement)| {
                bytes += client.bytes as usize;
                bytes <= len
            };
            let batch;
            (batch, waiting) = waiting.split_at(waiting.iter().take_while(fits).count());
            self.exchange(batch, own, low).await;
        }
        if self.transfer.direction == Direction::Write && self.outcome.is_ok() {
            self.outcome = self.store(offset);
        }
    }

    /// Moves the pieces of some ranks into the image, or out of it. It starts `low` bytes into the window.
    async fn exchange(&mut self, clients: &[(Rank, Announcement)], own: OwnPart<'_>, low: usize) {
        let Self { team, transfer, image, coverage, staging, .. } = self;
        let (writes, mut places, mut end) = (transfer.direction == Direction::Write, Vec::new(), 0);
        for &(rank, client) in clients {
            let (start, middle) = (end, end + client.shape as usize * size_of::<StridedRuns>());
            end = middle + client.bytes as usize;
            places.push((rank, start..middle, middle..end, own.filter(|_| rank == team.rank())));
        }
        let is_enough = staging.buffer().len() >= end;
        let mut requests = OwnedRequests::new(if is_enough { take(staging) } else { vec![0; end].into() });
        for (rank, shape, packed, own) in places.clone() {
            let parts = [(SHAPE, shape), (DATA, packed)].into_iter();
            for (tag, range) in parts.filter(|&(tag, _)| tag == SHAPE || writes) {
                match own {
                    Some(own) => slice(&requests, range).copy_from(&own[tag as usize]),
                    None => receive(&mut requests, team, rank, tag, range),
                }
            }
        }
        *staging = requests.finish().await.0;
        for (_, shape, packed, _) in &places {
            let (shape, packed) = staging.as_mut_slice()[shape.start..packed.end].split_at_mut(shape.len());
            if writes {
                StridedRuns::for_each(cast_slice(shape), low, |run, part| {
                    copy(&mut image[run.clone()], &packed[part]);
                    coverage.add(run);
                });
            } else {
                StridedRuns::for_each(cast_slice(shape), low, |run, part| {
                    copy(&mut packed[part], &image[run])
                });
            }
        }
        if !writes {
            let mut replies = OwnedRequests::new(take(staging));
            for (rank, _, packed, own) in places {
                match own {
                    Some([_, data]) => data.copy_from(&slice(&replies, packed)),
                    None => send(&mut replies, team, rank, DATA, packed),
                }
            }
            *staging = replies.finish().await.0;
        }
    }

    /// Writes the bytes of the image that were given, and no others.
    fn store(&mut self, offset: u64) -> Result<()> {
        let (image, mut ranges) = (&mut self.image, self.coverage.ranges());
        let hints = self.transfer.settings.hints.for_direction(Direction::Write);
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
            self.transfer.posix.write_runs(&runs, &image[..len], hints)?;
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
