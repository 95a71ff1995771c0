//! Publishes the call that each thread is in, and how long that has waited, for `--profile` and `--trace`.
//!
//! Without them each function here costs one load. A call made inside another, as from a callback or a signal handler,
//! counts as part of that one. So no time counts twice, and no hook runs inside itself.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use nix::unistd::gettid;

use super::envelope::Context;
use super::hooks::{Event, run_hooks};
use crate::base::Peer;
use crate::job::memory::profile_log::{ActiveCall, now};
use crate::shm::Padded;

static ON: AtomicBool = AtomicBool::new(false);
static CALLS: OnceLock<&[Padded<ActiveCall>]> = OnceLock::new();

thread_local! {
    static THREAD_ID: u64 = gettid().as_raw() as u64;
    /// The index in [`CALLS`] of its last call.
    static INDEX: Cell<usize> = const { Cell::new(0) };
    /// Whether it is in a call. That goes on a little longer than [`CALL`] is set.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static CALL: Cell<Option<&'static ActiveCall>> = const { Cell::new(None) };
    /// Whether the messages that the call sends are the program's own.
    static SENDS: Cell<bool> = const { Cell::new(false) };
    static IS_FAILED_TEST: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// From now on threads publish their calls here.
pub fn publish_in(calls: &'static [Padded<ActiveCall>]) {
    CALLS.get_or_init(|| calls);
    ON.store(true, Relaxed);
}

/// A call that is measured until this is dropped.
pub struct MeasuredCall(PhantomData<*const ()>);

/// Begins the call with this number. With `sends`, its messages are the program's own and not rmpi's.
#[inline(always)]
pub fn begin(number: u32, sends: bool) -> Option<MeasuredCall> {
    if is_on() { enter(number, sends) } else { None }
}

#[cold]
#[inline(never)]
fn enter(number: u32, sends: bool) -> Option<MeasuredCall> {
    let calls = *CALLS.get()?;
    if IS_INSIDE.replace(true) {
        return None;
    }
    let take = |&at: &usize| calls[at].call.compare_exchange(0, number.into(), Acquire, Relaxed).is_ok();
    if let Some(index) = std::iter::once(INDEX.get()).chain(0..calls.len()).find(take) {
        let (call, began) = (&*calls[index], now());
        THREAD_ID.with(|&id| call.thread.set(id));
        [&call.waited, &call.bytes, &call.flow].into_iter().for_each(|word| word.set(0));
        [&call.mark, &call.began].into_iter().for_each(|word| word.set(began));
        INDEX.set(index);
        SENDS.set(sends);
        IS_FAILED_TEST.set(false);
        CALL.set(Some(call));
    }
    Some(MeasuredCall(PhantomData))
}

impl Drop for MeasuredCall {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        if let Some(call) = CALL.take() {
            run_hooks(Event::CallEnded { call, is_failed_test: IS_FAILED_TEST.get() });
            call.call.store(0, Release);
        }
        IS_INSIDE.set(false);
    }
}

/// Runs `note` on the calling thread's call, if it has one. A signal handler's calls find none meanwhile.
pub fn with_call(note: impl FnOnce(&ActiveCall)) {
    if let Some(call) = CALL.take() {
        note(call);
        CALL.set(Some(call));
    }
}

/// Counts a pause as waiting, and unless it is the `first` of a row, the round of progress before it too.
#[cold]
#[inline(never)]
pub(super) fn measure_pause(first: bool, pause: &mut dyn FnMut()) {
    let Some(call) = CALL.get() else { return pause() };
    if first {
        call.mark.set(now());
    }
    call.pausing.set(1);
    pause();
    call.pausing.set(0);
    count_as_waiting(call);
}

/// Counts the call so far as waiting: it is a test, and has found nothing to do.
#[cold]
#[inline(never)]
pub(super) fn note_failed_test() {
    with_call(|call| {
        IS_FAILED_TEST.set(true);
        count_as_waiting(call);
    });
}

fn count_as_waiting(call: &ActiveCall) {
    let now = now();
    call.waited.add(now.saturating_sub(call.mark.get()));
    call.mark.set(now);
}

/// Counts a message, if it is the program's.
#[cold]
#[inline(never)]
pub fn note_send(to: Peer, context: Context, bytes: usize) {
    if context == context.part(0) && SENDS.get() {
        run_hooks(Event::Sent { to, bytes });
    }
}
