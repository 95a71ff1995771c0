//! The target's side towards ranks on other nodes.
//!
//! It uses the same turnstile, latches and flags as the origins of its own node, so near and far ones are
//! treated alike. It never waits: a letter whose lock is not free is put aside in a [`Line`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use super::lock_queue::{Admitted, Line};
use super::message::{AGAIN, Address, DONE, Letter, Mode, Subject, Then};
use super::record::tight_records;
use super::server::{Exposure, carry_out};
use crate::base::counters::{Counter, count};
use crate::base::{Rank, Result};
use crate::coll::Group;
use crate::osc::desk::Desk;
use crate::osc::layout::{ControlLayout, WindowControl};
use crate::osc::protocol::meeting::Episode;
use crate::osc::regions::RegionCache;
use crate::osc::window::{lock, out_of_reach};
use crate::runtime;
use crate::runtime::engine;
use crate::transport::ofi::{self, Completion, Pace, ReplyTo, Service};

/// The most bytes of records that a process keeps for letters that wait. Others are asked for again.
const MOST_KEPT: usize = 64 << 10;

static HALL: Mutex<Hall> =
    Mutex::new(Hall { lodges: BTreeMap::new(), bench: Bench { kept: 0, reply: Vec::new() } });

struct Hall {
    /// By the names of their windows.
    lodges: BTreeMap<u64, Lodge>,
    bench: Bench,
}

/// What all windows share.
struct Bench {
    /// The bytes of records in all [`Waiter`]s.
    kept: usize,
    reply: Vec<u8>,
}

/// This rank's side of one window.
struct Lodge {
    control: WindowControl,
    layout: ControlLayout,
    group: Group,
    desk: &'static Desk,
    line: Line<Waiter>,
    own_regions: RegionCache,
    /// The start of each region that a rank has asked for, and that rank.
    readers: BTreeSet<(usize, Rank)>,
    /// The ends of far ranks' regions, by rank and start. Their owners say when they are detached.
    far_regions: BTreeMap<(Rank, usize), usize>,
}

struct Waiter {
    caller: ReplyTo,
    /// `None` if there was no room for the records.
    work: Option<(Box<[u8]>, Then)>,
}

/// While it exists, ranks on other nodes can use this rank's part of a window.
pub struct Porter {
    window: u64,
    _helper: Exposure,
}

impl Porter {
    /// It must be there before any other rank knows of the control block.
    pub fn new(control: WindowControl, layout: ControlLayout, group: Group) -> Result<Self> {
        let (window, desk, _helper) = (control.0.shared_address().id(), Desk::own()?, Exposure::of_locks()?);
        let (line, (own_regions, readers, far_regions)) = (Line::new(), Default::default());
        let lodge = Lodge { control, layout, group, desk, line, own_regions, readers, far_regions };
        lock(&HALL).lodges.insert(window, lodge);
        ofi::serve(Service::Windows, serve);
        Ok(Self { window, _helper })
    }

    fn with<R>(&self, work: impl FnOnce(&mut Lodge) -> R) -> R {
        work(lock(&HALL).lodges.get_mut(&self.window).expect("a porter has a lodge"))
    }

    /// The end of the region with an address that a far rank has attached. Only the first look asks that rank.
    pub fn end_of_region(&self, owner: &Address, address: usize) -> Option<usize> {
        let range = (owner.rank, 0)..=(owner.rank, address);
        let known = self.with(|lodge| lodge.far_regions.range(range).next_back().map(|(_, &end)| end));
        known.filter(|&end| address < end).or_else(|| {
            let (mut region, tally) = ([0_usize; 2], Completion::default());
            // SAFETY: the reply is awaited here.
            unsafe {
                owner.ask(Subject::Find(address), Pace::Now, &[], bytemuck::bytes_of_mut(&mut region), &tally)
            };
            runtime::wait(|| owner.has_replied(&tally));
            let [start, end] = region;
            (end != 0).then(|| self.with(|lodge| lodge.far_regions.insert((owner.rank, start), end)))?;
            Some(end)
        })
    }

    /// Returns once no far rank remembers a region of this one's.
    pub fn retract(&self, start: usize, address_of: impl Fn(Rank) -> Address) {
        let readers: Vec<_> = self.with(|lodge| {
            let readers = lodge.readers.extract_if((start, Rank(0))..(start + 1, Rank(0)), |_| true);
            readers.map(|(_, rank)| (address_of(rank), Completion::default())).collect()
        });
        for (reader, tally) in &readers {
            // SAFETY: the reply has no bytes.
            unsafe { reader.ask(Subject::Forget(start), Pace::Now, &[], &mut [], tally) };
        }
        readers.iter().for_each(|(reader, tally)| runtime::wait(|| reader.has_replied(tally)));
    }
}

impl Drop for Porter {
    fn drop(&mut self) {
        lock(&HALL).lodges.remove(&self.window);
    }
}

fn serve(caller: ReplyTo, request: &[u8]) {
    let (letter, records) = request.split_at(size_of::<Letter>());
    let (letter, Hall { lodges, bench }) =
        (bytemuck::pod_read_unaligned::<Letter>(letter), &mut *lock(&HALL));
    let lodge = lodges.get_mut(&letter.window).expect("a window is freed after all letters about it");
    let (rank, control) = (letter.sender(), &lodge.control);
    match letter.subject() {
        Subject::Work { lock, then } => {
            let ticket = lock.map(|mode| (mode, control.header().lock.request(mode == Mode::Exclusive)));
            match ticket.filter(|&(_, ticket)| !control.header().lock.is_granted(ticket)) {
                None => lodge.work(caller, records, then, &mut bench.reply),
                Some((mode, ticket)) => {
                    let fits = bench.kept + records.len() <= MOST_KEPT;
                    bench.kept += if fits { records.len() } else { 0 };
                    let work = fits.then(|| (records.into(), then));
                    lodge.line.push(lodge.desk, rank, mode, ticket, Waiter { caller, work });
                }
            }
            lodge.admit(bench);
        }
        Subject::Signal { slot, stamp } => {
            control.0.get(lodge.layout.signals)[usize::from(slot)].set(Episode::stamped(stamp));
        }
        Subject::Post => {
            let (word, bit) = lodge.layout.post_flag(control, rank);
            word.fetch_or(bit, Release);
        }
        Subject::Find(address) => {
            let found = lodge.own_regions.find(engine().me(), &control.header().regions, address);
            let found = found.unwrap_or_else(|error| out_of_reach(&error));
            lodge.readers.extend(found.as_ref().map(|found| (found.start, rank)));
            caller.reply(bytemuck::bytes_of(&found.map_or([0; 2], |found| [found.start, found.end])));
        }
        Subject::Forget(start) => {
            lodge.far_regions.remove(&(rank, start));
            caller.reply(&[]);
        }
    }
}

/// Goes on with the letters whose locks have become free. If others still wait, says when to look again.
pub(super) fn admit_waiters() -> Option<Duration> {
    let (now, Hall { lodges, bench }) = (Instant::now(), &mut *lock(&HALL));
    let look = |lodge: &mut Lodge| {
        lodge.line.overtake(&lodge.control).into_iter().for_each(|waiter| lodge.resume(waiter, bench));
        lodge.admit(bench);
        lodge.line.next_look(now)
    };
    lodges.values_mut().filter_map(look).min()
}

impl Lodge {
    fn admit(&mut self, bench: &mut Bench) {
        while let Some(admitted) = self.line.next(self.desk, &self.layout, &self.control) {
            match admitted {
                Admitted::Letter(waiter) => self.resume(waiter, bench),
                Admitted::Nobody => self.release(false),
            }
        }
    }

    fn resume(&self, Waiter { caller, work }: Waiter, bench: &mut Bench) {
        let Some((records, then)) = work else { return caller.reply(&[AGAIN]) };
        bench.kept -= records.len();
        self.work(caller, &records, then, &mut bench.reply);
    }

    fn release(&self, exclusive: bool) {
        if let Some(round) = self.control.header().lock.release(exclusive) {
            let next = self.layout.waiters(&self.control, round);
            next.for_each(|rank| engine().wakeup(self.group.peer(rank)).wake());
        }
    }

    fn work(&self, caller: ReplyTo, records: &[u8], then: Then, reply: &mut Vec<u8>) {
        // SAFETY: an envoy wrote whole records, on memory that the program has given to a window. The reply has
        // room for their answers, which fill it.
        unsafe {
            let answered: usize =
                tight_records(records, std::ptr::null_mut()).map(|it| it.0.answered()).sum();
            reply.clear();
            reply.reserve(1 + answered);
            reply.push(DONE);
            carry_out(self.desk, tight_records(records, reply.as_mut_ptr().add(1)));
            reply.set_len(1 + answered);
        }
        if !records.is_empty() {
            count(Counter::ServedBatches);
        }
        match then {
            Then::Stay => {}
            Then::Unlock { exclusive } => self.release(exclusive),
            Then::Complete => _ = self.control.header().completed.fetch_add(1, Release),
        }
        caller.reply(reply);
    }
}
