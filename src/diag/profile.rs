//! Measures a rank's calls and traffic into its [`ProfileLog`], for `--profile` and `--trace`.
//!
//! Without them each hook costs one load. A call made inside another, as from a callback or a signal
//! handler, counts as part of that one. So no time counts twice, and no thread takes the lock twice.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use nix::unistd::gettid;

use crate::base::{Peer, Result};
use crate::job;
use crate::job::memory::profile_log::{
    ActiveCall, CallTotals, FlowKind, ProfileLog, ProfileWord, SEVERAL, SIZE_CLASSES, now,
};
use crate::runtime::{Context, Engine, engine};

/// Fruitless tests that follow each other within so many nanoseconds make one event.
const POLLING: u64 = 20_000;

static ON: AtomicBool = AtomicBool::new(false);
static METER: OnceLock<Meter> = OnceLock::new();

struct Meter {
    logbook: ProfileLog,
    /// Its holder may change all of the logbook but the visits.
    index: Mutex<Index>,
}

/// Places in the logbook's lists, counted from 1.
#[derive(Default)]
struct Index {
    /// By the high and the low half of a call's number.
    tallies: [Vec<u32>; 2],
    /// By way and peer.
    flows: [Vec<u32>; FlowKind::ALL.len()],
}

struct Thread {
    id: Cell<u64>,
    /// The place of its last visit.
    place: Cell<usize>,
    /// Whether it is in a call. That goes on a little longer than the visit.
    inside: Cell<bool>,
    visit: Cell<Option<&'static ActiveCall>>,
    /// Whether the messages that the call sends are the program's own.
    sends: Cell<bool>,
    /// Whether the call has tested in vain.
    fruitless: Cell<bool>,
    /// The number of its last event.
    event: Cell<u64>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            id: Cell::new(0),
            place: Cell::new(0),
            inside: Cell::new(false),
            visit: Cell::new(None),
            sends: Cell::new(false),
            fruitless: Cell::new(false),
            event: Cell::new(0),
        }
    };
}

#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Begins to measure, or goes on after [`stop`], if a launcher wants that.
pub fn start(engine: &Engine) -> Result<()> {
    let job = engine.job();
    if let Some(meter) = METER.get() {
        meter.logbook.header().ended.set(0);
    } else if job::has_launcher() && (job.settings.profile.is_some() || job.settings.trace.is_some()) {
        let logbook = ProfileLog::create(&job.memory, &job.settings, job.rank)?;
        METER.get_or_init(|| Meter { logbook, index: Mutex::default() });
        ON.store(true, Relaxed);
    }
    Ok(())
}

/// Notes that the rank leaves its job.
pub fn stop() {
    METER.get().inspect(|meter| meter.logbook.header().ended.set(now()));
}

/// A call that is measured until this is dropped.
pub struct Span(PhantomData<*const ()>);

/// Begins the call with this number. With `sends`, its messages are the program's own and not rmpi's.
#[inline(always)]
pub fn begin(number: u32, sends: bool) -> Option<Span> {
    if is_on() { enter(number, sends) } else { None }
}

#[cold]
#[inline(never)]
fn enter(number: u32, sends: bool) -> Option<Span> {
    let visits = METER.get()?.logbook.active_calls();
    THREAD.with(|thread| {
        if thread.inside.replace(true) {
            return None;
        }
        let take =
            |&place: &usize| visits[place].call.compare_exchange(0, number.into(), Acquire, Relaxed).is_ok();
        if let Some(place) = std::iter::once(thread.place.get()).chain(0..visits.len()).find(take) {
            if thread.id.get() == 0 {
                thread.id.set(gettid().as_raw() as u64);
            }
            let (visit, began) = (&*visits[place], now());
            visit.thread.set(thread.id.get());
            [&visit.waited, &visit.bytes, &visit.flow].into_iter().for_each(|word| word.set(0));
            visit.mark.set(began);
            visit.began.set(began);
            thread.place.set(place);
            thread.sends.set(sends);
            thread.fruitless.set(false);
            thread.visit.set(Some(visit));
        }
        Some(Span(PhantomData))
    })
}

impl Drop for Span {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        THREAD.with(|thread| {
            if let Some((meter, visit)) = METER.get().zip(thread.visit.take()) {
                meter.finish(thread, visit);
                visit.call.store(0, Release);
            }
            thread.inside.set(false);
        });
    }
}

/// Runs `note` on the calling thread's visit, if it has one. A signal handler's calls find none meanwhile.
fn visiting(note: impl FnOnce(&Meter, &Thread, &ActiveCall)) {
    THREAD.with(|thread| {
        if let Some((meter, visit)) = METER.get().zip(thread.visit.take()) {
            note(meter, thread, visit);
            thread.visit.set(Some(visit));
        }
    });
}

/// Counts a pause as waiting, and unless it is the `first` of a row, the vain search before it too.
#[cold]
#[inline(never)]
pub fn idle(first: bool, pause: &mut dyn FnMut()) {
    let Some(visit) = THREAD.with(|thread| thread.visit.get()) else { return pause() };
    if first {
        visit.mark.set(now());
    }
    visit.pausing.set(1);
    pause();
    visit.pausing.set(0);
    wait_until_now(visit);
}

/// Counts the call so far as waiting: it is a test, and has found nothing to do.
#[cold]
#[inline(never)]
pub fn tested_in_vain() {
    visiting(|_, thread, visit| {
        thread.fruitless.set(true);
        wait_until_now(visit);
    });
}

fn wait_until_now(visit: &ActiveCall) {
    let now = now();
    visit.waited.add(now.saturating_sub(visit.mark.get()));
    visit.mark.set(now);
}

/// Counts a message, if it is the program's.
#[cold]
#[inline(never)]
pub fn sent(to: Peer, context: Context, bytes: usize) {
    if context == context.part(0) && THREAD.with(|thread| thread.sends.get()) {
        moved(bytes, Some((FlowKind::Message, to)));
    }
}

/// Counts one piece of data that the present call has moved, with its peer if it has just one.
pub fn moved(bytes: usize, peer: Option<(FlowKind, Peer)>) {
    visiting(|meter, _, visit| {
        let (mut index, bytes) = (meter.index(), bytes as u64);
        visit.bytes.add(bytes);
        if let Some(tally) = meter.tally(&mut index, visit) {
            tally.bytes.add(bytes);
            tally.sizes[((u64::BITS - bytes.leading_zeros()) as usize).min(SIZE_CLASSES - 1)].add(1);
        }
        let Some((way, peer)) = peer else { return };
        let (flows, len) = (meter.logbook.flows(), &meter.logbook.header().flows);
        let Some(place) = place(&mut index.flows[way as usize], peer.index(), len, flows.len()) else {
            return;
        };
        let flow = &flows[place];
        if flow.count.get() == 0 {
            let name = engine().name_of(peer);
            flow.kind.set(way as u64);
            flow.job.set(name.job);
            flow.rank.set(name.rank.into());
        }
        flow.count.add(1);
        flow.bytes.add(bytes);
        let number = place as u64 + 1;
        visit.flow.set(if [0, number].contains(&visit.flow.get()) { number } else { SEVERAL });
    });
}

/// The place that `key` has in a list of length `len`, or now gets if there is room.
fn place(places: &mut Vec<u32>, key: usize, len: &ProfileWord, room: usize) -> Option<usize> {
    if places.len() <= key {
        places.resize(key + 1, 0);
    }
    if places[key] == 0 && len.get() < room as u64 {
        len.add(1);
        places[key] = len.get() as u32;
    }
    (places[key] as usize).checked_sub(1)
}

impl Meter {
    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tally(&self, index: &mut Index, visit: &ActiveCall) -> Option<&CallTotals> {
        let (call, tallies) = (visit.call.load(Relaxed), self.logbook.totals());
        let places = index.tallies.get_mut(call as usize >> 16)?;
        let tally =
            &tallies[place(places, (call as u16).into(), &self.logbook.header().totals, tallies.len())?];
        tally.call.set(call);
        Some(tally)
    }

    fn finish(&self, thread: &Thread, visit: &ActiveCall) {
        let (began, ended, waited) = (visit.began.get(), now(), visit.waited.get());
        let (mut index, head, time) = (self.index(), self.logbook.header(), ended.saturating_sub(began));
        if let Some(tally) = self.tally(&mut index, visit) {
            tally.count.add(1);
            tally.time.add(time);
            tally.waited.add(waited);
            tally.longest.set(tally.longest.get().max(time));
        }
        // The call in which the rank leaves is its last.
        if head.ended.get() != 0 {
            head.ended.set(ended);
        }

        let (call, fruitless) = (visit.call.load(Relaxed), thread.fruitless.get());
        let Some(last) = self.logbook.event(thread.event.get()) else { return };
        if fruitless
            && last.tests.get() != 0
            && (last.call.get(), last.thread.get()) == (call, thread.id.get())
            && began.saturating_sub(last.ended.get()) < POLLING
        {
            last.ended.set(ended);
            last.waited.add(waited);
            return last.tests.add(1);
        }
        thread.event.set(head.events.get());
        let Some(event) = self.logbook.event(thread.event.get()) else { return };
        event.call.set(call);
        event.thread.set(thread.id.get());
        event.began.set(began);
        event.ended.set(ended);
        event.waited.set(waited);
        event.bytes.set(visit.bytes.get());
        event.flow.set(visit.flow.get());
        event.tests.set(fruitless.into());
        head.events.add(1);
    }
}
