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

struct ThreadActivity {
    id: Cell<u64>,
    /// The index in [`CALLS`] of its last call.
    index: Cell<usize>,
    /// Whether it is in a call. That goes on a little longer than `call` is set.
    is_inside: Cell<bool>,
    call: Cell<Option<&'static ActiveCall>>,
    /// Whether the messages that the call sends are the program's own.
    sends: Cell<bool>,
    is_failed_test: Cell<bool>,
}

thread_local! {
    static THREAD: ThreadActivity = const {
        ThreadActivity {
            id: Cell::new(0),
            index: Cell::new(0),
            is_inside: Cell::new(false),
            call: Cell::new(None),
            sends: Cell::new(false),
            is_failed_test: Cell::new(false),
        }
    };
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
pub struct Span(PhantomData<*const ()>);

/// Begins the call with this number. With `sends`, its messages are the program's own and not rmpi's.
#[inline(always)]
pub fn begin(number: u32, sends: bool) -> Option<Span> {
    if is_on() { enter(number, sends) } else { None }
}

#[cold]
#[inline(never)]
fn enter(number: u32, sends: bool) -> Option<Span> {
    let calls = *CALLS.get()?;
    THREAD.with(|thread| {
        if thread.is_inside.replace(true) {
            return None;
        }
        let take = |&at: &usize| calls[at].call.compare_exchange(0, number.into(), Acquire, Relaxed).is_ok();
        if let Some(index) = std::iter::once(thread.index.get()).chain(0..calls.len()).find(take) {
            if thread.id.get() == 0 {
                thread.id.set(gettid().as_raw() as u64);
            }
            let (call, began) = (&*calls[index], now());
            call.thread.set(thread.id.get());
            [&call.waited, &call.bytes, &call.flow].into_iter().for_each(|word| word.set(0));
            call.mark.set(began);
            call.began.set(began);
            thread.index.set(index);
            thread.sends.set(sends);
            thread.is_failed_test.set(false);
            thread.call.set(Some(call));
        }
        Some(Span(PhantomData))
    })
}

impl Drop for Span {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        THREAD.with(|thread| {
            if let Some(call) = thread.call.take() {
                run_hooks(Event::CallEnded { call, is_failed_test: thread.is_failed_test.get() });
                call.call.store(0, Release);
            }
            thread.is_inside.set(false);
        });
    }
}

/// Runs `note` on the calling thread's call, if it has one. A signal handler's calls find none meanwhile.
pub fn with_call(note: impl FnOnce(&ActiveCall)) {
    if let Some(call) = THREAD.with(|thread| thread.call.take()) {
        note(call);
        THREAD.with(|thread| thread.call.set(Some(call)));
    }
}

/// Counts a pause as waiting, and unless it is the `first` of a row, the round of progress before it too.
#[cold]
#[inline(never)]
pub(super) fn measure_pause(first: bool, pause: &mut dyn FnMut()) {
    let Some(call) = THREAD.with(|thread| thread.call.get()) else { return pause() };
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
        THREAD.with(|thread| thread.is_failed_test.set(true));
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
    if context == context.part(0) && THREAD.with(|thread| thread.sends.get()) {
        run_hooks(Event::Sent { to, bytes });
    }
}
