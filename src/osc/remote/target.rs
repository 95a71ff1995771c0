//! The target's side towards ranks on other nodes.
//!
//! It uses the same lock and flags as the origins of its own node, so local and remote ones are treated alike. It never
//! waits: a batch whose lock is not free is put aside in a [`LockQueue`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Release;
use std::time::Instant;

use bytemuck::{bytes_of, pod_read_unaligned, try_pod_read_unaligned};

use super::lock_queue::LockQueue;
use super::message::{KINDS, MessageKind, RemoteRank, codes};
use crate::base::counters::{Counter, count};
use crate::base::lock::lock;
use crate::base::{Rank, Result};
use crate::coll::Group;
use crate::job::control::codec::split;
use crate::osc::layout::{ControlLayout, WindowControl, out_of_reach, region_directory};
use crate::osc::protocol::barrier::Episode;
use crate::runtime::{Enabled, Hook, Point, engine};
use crate::transport::rma::{self, ClientHeader, RegionCache, Server};
use crate::transport::{Am, AmFailure, Handler, ReplyTo, abort_for_malformed, register};

/// The most bytes of requests that a process keeps for batches that wait. Others are sent again.
const MOST_KEPT: usize = 64 << 10;

/// By their names, and the bytes of requests in all their lock queues.
static WINDOWS: Mutex<(BTreeMap<u64, Served>, usize)> = Mutex::new((BTreeMap::new(), 0));
static GRANT_LOCKS: Hook = Hook::new(Point::Helper, |_| grant_locks());

/// This rank's side of one window.
struct Served {
    control: WindowControl,
    layout: ControlLayout,
    group: Group,
    queue: LockQueue<WaitingBatch>,
    own_regions: RegionCache,
    /// The start of each region that a rank has asked for, and that rank.
    readers: BTreeSet<(usize, Rank)>,
    /// The ends of remote ranks' regions, by rank and start. Their owners say when they are detached.
    remote_regions: BTreeMap<(Rank, usize), usize>,
}

struct WaitingBatch {
    origin: ReplyTo,
    /// Its requests and the code after them, or `None` if there was no room.
    kept: Option<(Box<[u8]>, u8)>,
}

/// While it exists, ranks on other nodes can use this rank's control block of a window.
pub struct RemoteService {
    window: u64,
    /// The helper thread hands locks on to other nodes.
    _helper: (Enabled, Server),
}

impl RemoteService {
    /// It must be there before any other rank knows of the control block.
    pub fn new(control: WindowControl, layout: ControlLayout, group: Group) -> Result<Self> {
        let (window, server) = (control.mapping().shared_address().id(), Server::new()?);
        let own_regions = RegionCache::new(engine().me(), region_directory(&control));
        let (queue, (readers, remote_regions)) = (LockQueue::new(), Default::default());
        let served = Served { control, layout, group, queue, own_regions, readers, remote_regions };
        lock(&WINDOWS).0.insert(window, served);
        register(Am::Windows, Handler::Request(serve));
        Ok(Self { window, _helper: (GRANT_LOCKS.enabled(), server) })
    }

    fn with<R>(&self, work: impl FnOnce(&mut Served) -> R) -> R {
        work(lock(&WINDOWS).0.get_mut(&self.window).expect("a window is served until this is dropped"))
    }

    /// The end of the region with an address that a remote rank has attached. Only the first call asks that rank.
    pub fn region_end(&self, owner: &RemoteRank, address: usize) -> Option<usize> {
        let range = (owner.rank, 0)..=(owner.rank, address);
        let known = self.with(|served| served.remote_regions.range(range).next_back().map(|(_, &end)| end));
        known.filter(|&end| address < end).or_else(|| {
            let reply = owner.ask(MessageKind::FindRegion, address);
            owner.wait(&reply);
            let [start, end]: [usize; 2] = pod_read_unaligned(reply.bytes());
            (end != 0).then(|| self.with(|served| served.remote_regions.insert((owner.rank, start), end)))?;
            Some(end)
        })
    }

    /// Returns once no remote rank remembers a region of this one's.
    pub fn withdraw_region(&self, start: usize, remote_rank: impl Fn(Rank) -> RemoteRank) {
        let range = (start, Rank(0))..(start + 1, Rank(0));
        let readers: Vec<_> =
            self.with(|it| it.readers.extract_if(range, |_| true).map(|it| remote_rank(it.1)).collect());
        let replies =
            Vec::from_iter(readers.iter().map(|reader| reader.ask(MessageKind::ForgetRegion, start)));
        readers.iter().zip(&replies).for_each(|(reader, reply)| reader.wait(reply));
    }
}

impl Drop for RemoteService {
    fn drop(&mut self) {
        lock(&WINDOWS).0.remove(&self.window);
    }
}

fn serve(origin: ReplyTo, message: &[u8]) {
    let malformed = || -> ! { abort_for_malformed(engine(), origin.peer, "it fits no window") };
    let Some((ClientHeader { object, sender, kind, before, after }, body)) = split(message) else {
        malformed()
    };
    let (windows, kept) = &mut *lock(&WINDOWS);
    // A window is freed after all messages about it.
    let served = windows.get_mut(&object).filter(|served| (sender as usize) < served.group.size());
    let (Some(served), Some(kind)) = (served, KINDS.get(usize::from(kind))) else { malformed() };
    let word = || try_pod_read_unaligned::<usize>(body).unwrap_or_else(|_| malformed());
    let (rank, control) = (Rank(sender), &served.control);
    match kind {
        MessageKind::Batch => {
            let ticket = (before != 0).then(|| control.lock.request(before == codes::EXCLUSIVE));
            if let Some(ticket) = ticket.filter(|&ticket| !control.lock.is_granted(ticket)) {
                let fits = *kept + body.len() <= MOST_KEPT;
                *kept += if fits { body.len() } else { 0 };
                let batch = WaitingBatch { origin, kept: fits.then(|| (body.into(), after)) };
                served.queue.push(rank, before == codes::LOCK_ALL, ticket, batch);
            } else {
                served.execute(origin, body, after);
            }
            served.grant_lock(kept);
        }
        MessageKind::Barrier => {
            let Some(flag) = control.mapping().get(served.layout.flags).get(usize::from(before)) else {
                malformed()
            };
            flag.set(Episode::stamped(word() as u64));
        }
        MessageKind::Post => {
            let (flags, bit) = served.layout.post_flag(control, rank);
            flags.fetch_or(bit, Release);
        }
        MessageKind::FindRegion => {
            let found = served.own_regions.find(word()).unwrap_or_else(|error| out_of_reach(&error));
            served.readers.extend(found.as_ref().map(|(region, _)| (region.start, rank)));
            origin.reply(bytes_of(&found.map_or([0; 2], |(region, _)| [region.start, region.end])));
        }
        MessageKind::ForgetRegion => {
            served.remote_regions.remove(&(rank, word()));
            origin.reply(&[]);
        }
    }
}

/// Goes on with the batches whose locks have become free.
fn grant_locks() -> bool {
    let (now, (windows, kept)) = (Instant::now(), &mut *lock(&WINDOWS));
    for served in windows.values_mut() {
        served.queue.overtake(&served.control).into_iter().for_each(|batch| served.resume(batch, kept));
        served.grant_lock(kept);
        served.queue.next_look(now).into_iter().for_each(rma::wake_helper_within);
    }
    false
}

impl Served {
    fn grant_lock(&mut self, kept: &mut usize) {
        while let Some(holder) = self.queue.next(&self.layout, &self.control) {
            match holder {
                Some(batch) => self.resume(batch, kept),
                None => self.release(false),
            }
        }
    }

    fn resume(&self, batch: WaitingBatch, kept: &mut usize) {
        let Some((requests, after)) = batch.kept else { return batch.origin.fail(AmFailure::Again) };
        *kept -= requests.len();
        self.execute(batch.origin, &requests, after);
    }

    fn release(&self, exclusive: bool) {
        if let Some(round) = self.control.lock.release(exclusive) {
            let next = self.layout.waiters(&self.control, round);
            next.for_each(|rank| engine().wakeup(self.group.peer(rank)).wake());
        }
    }

    fn execute(&self, origin: ReplyTo, requests: &[u8], after: u8) {
        if !requests.is_empty() {
            count(Counter::ServedBatches);
        }
        rma::serve(origin, requests);
        match after {
            0 => {}
            codes::COMPLETE => _ = self.control.completed.fetch_add(1, Release),
            lock => self.release(lock == codes::EXCLUSIVE),
        }
    }
}
