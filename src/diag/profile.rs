//! Sums up a rank's calls and traffic in its [`ProfileLog`], for `--profile` and `--trace`.
//!
//! `runtime::activity` publishes the calls under way, and a hook brings each here as it ends.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use crate::base::lock::lock;
use crate::base::{Peer, Result};
use crate::job::memory::profile_log::{
    ActiveCall, CallTotals, FlowKind, ProfileLog, ProfileWord, SEVERAL, SIZE_CLASSES, now,
};
use crate::job::{self, Membership};
use crate::runtime::{Event, Hook, Point, activity, engine};

/// Failed tests that follow each other within so many nanoseconds make one event.
const POLLING: u64 = 20_000;

static WRITER: OnceLock<LogWriter> = OnceLock::new();

struct LogWriter {
    log: ProfileLog,
    /// Its holder may change all of the log but the active calls.
    index: Mutex<LogIndex>,
}

/// Places in the log's lists, counted from 1.
#[derive(Default)]
struct LogIndex {
    /// By the high and the low half of a call's number.
    totals: [Vec<u32>; 2],
    /// By kind and peer.
    flows: [Vec<u32>; FlowKind::ALL.len()],
}

thread_local! {
    /// The number of this thread's last event in the trace.
    static LAST_EVENT: Cell<u64> = const { Cell::new(0) };
}

/// Begins to measure, or goes on after the rank has left its job, if a launcher wants that.
pub(super) fn start(job: &Membership) -> Result<()> {
    static HOOK: Hook = Hook::new(Point::Activity, record);
    if let Some(writer) = WRITER.get() {
        writer.log.header().ended.set(0);
    } else if job::has_launcher() && (job.settings.profile.is_some() || job.settings.trace.is_some()) {
        let log = ProfileLog::create(&job.memory, &job.settings, job.rank)?;
        let writer = WRITER.get_or_init(|| LogWriter { log, index: Mutex::default() });
        HOOK.enable();
        activity::publish_in(writer.log.active_calls());
    }
    Ok(())
}

fn record(event: Event) -> bool {
    match (event, WRITER.get()) {
        (Event::Sent { to, bytes }, _) => moved(bytes, Some((FlowKind::Message, to))),
        (Event::CallEnded { call, is_failed_test }, Some(writer)) => writer.finish(call, is_failed_test),
        (Event::Leaving, Some(writer)) => writer.log.header().ended.set(now()),
        _ => {}
    }
    false
}

/// Counts one piece of data that the present call has moved, with its peer if it has just one.
pub fn moved(bytes: usize, peer: Option<(FlowKind, Peer)>) {
    let Some(writer) = WRITER.get() else { return };
    activity::with_call(|call| {
        let (mut index, bytes) = (lock(&writer.index), bytes as u64);
        call.bytes.add(bytes);
        if let Some(totals) = writer.totals(&mut index, call) {
            totals.bytes.add(bytes);
            totals.sizes[((u64::BITS - bytes.leading_zeros()) as usize).min(SIZE_CLASSES - 1)].add(1);
        }
        let Some((kind, peer)) = peer else { return };
        let (flows, len) = (writer.log.flows(), &writer.log.header().flows);
        let Some(place) = place(&mut index.flows[kind as usize], peer.index(), len, flows.len()) else {
            return;
        };
        let flow = &flows[place];
        if flow.count.get() == 0 {
            let name = engine().name_of(peer);
            flow.kind.set(kind as u64);
            flow.job.set(name.job);
            flow.rank.set(name.rank.into());
        }
        flow.count.add(1);
        flow.bytes.add(bytes);
        let number = place as u64 + 1;
        call.flow.set(if [0, number].contains(&call.flow.get()) { number } else { SEVERAL });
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

impl LogWriter {
    fn totals(&self, index: &mut LogIndex, call: &ActiveCall) -> Option<&CallTotals> {
        let (number, all) = (call.call.load(Relaxed), self.log.totals());
        let places = index.totals.get_mut(number as usize >> 16)?;
        let totals = &all[place(places, (number as u16).into(), &self.log.header().totals, all.len())?];
        totals.call.set(number);
        Some(totals)
    }

    fn finish(&self, call: &ActiveCall, is_failed_test: bool) {
        let (began, ended, waited) = (call.began.get(), now(), call.waited.get());
        let (mut index, header, time) = (lock(&self.index), self.log.header(), ended.saturating_sub(began));
        if let Some(totals) = self.totals(&mut index, call) {
            totals.count.add(1);
            totals.time.add(time);
            totals.waited.add(waited);
            totals.longest.set(totals.longest.get().max(time));
        }
        // The call in which the rank leaves is its last.
        if header.ended.get() != 0 {
            header.ended.set(ended);
        }

        let (number, thread) = (call.call.load(Relaxed), call.thread.get());
        let Some(last) = self.log.event(LAST_EVENT.get()) else { return };
        if is_failed_test
            && last.tests.get() != 0
            && (last.call.get(), last.thread.get()) == (number, thread)
            && began.saturating_sub(last.ended.get()) < POLLING
        {
            last.ended.set(ended);
            last.waited.add(waited);
            return last.tests.add(1);
        }
        LAST_EVENT.set(header.events.get());
        let Some(event) = self.log.event(LAST_EVENT.get()) else { return };
        event.call.set(number);
        event.thread.set(thread);
        event.began.set(began);
        event.ended.set(ended);
        event.waited.set(waited);
        event.bytes.set(call.bytes.get());
        event.flow.set(call.flow.get());
        event.tests.set(is_failed_test.into());
        header.events.add(1);
    }
}
