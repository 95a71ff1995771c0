//! Who serves this process's mailboxes: any thread that makes progress, and otherwise the helper thread.
//!
//! The helper touches no lane, so the program's thread level stays as it is and its locks stay free.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use super::control::RmaControl;
use super::execute::{execute_trusted, fail};
use crate::base::Result;
use crate::base::counters::{Counter, count};
use crate::base::error::error;
use crate::base::lock::lock;
use crate::job::threads;
use crate::runtime::{self, Enabled, Event, Hook, Point, ProcessName, engine};
use crate::shm::kernel_copy::Permit;

static SERVE: Hook = Hook::new(Point::Poll, |_| serve_mailboxes());
static HELPER: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static STOPPING: AtomicBool = AtomicBool::new(false);
/// Held by the helper while it serves.
static SERVING: Mutex<()> = Mutex::new(());
/// The longest that the helper's next sleep may last, in microseconds.
static SLEEP_LIMIT: AtomicU64 = AtomicU64::new(FOR_GOOD);
const FOR_GOOD: u64 = 1 << 50;

/// While one exists, this process serves its mailboxes and has a helper thread. That runs the hooks of
/// [`Point::Helper`] whenever it wakes.
pub struct Server {
    _polling: Enabled,
}

impl Server {
    pub fn new() -> Result<Self> {
        let (control, mut helper) = (RmaControl::own()?, lock(&HELPER));
        if helper.is_none() {
            let refused = |cause| error!(NoMem, "cannot start the thread that serves a window: {cause}");
            *helper = Some(threads::spawn_helper(|| help(control)).map_err(refused)?);
        }
        Ok(Self { _polling: SERVE.enabled() })
    }

    /// One that also lets the job's other processes use the kernel's copy on this one.
    pub(super) fn of_private_memory() -> Result<Self> {
        static PERMIT: OnceLock<Permit> = OnceLock::new();
        if let Some(kernel_copy) = engine().job().kernel_copy() {
            RmaControl::own()?.set_process(PERMIT.get_or_init(|| kernel_copy.permit()).key());
        }
        Self::new()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // The helper may still be about to wake an origin, whose job stays mapped only as long as this.
        drop(lock(&SERVING));
    }
}

/// Wakes this process's helper thread.
pub fn wake_helper() {
    RmaControl::own_if_any().inspect(|control| control.wake_helper());
}

/// For a hook that the helper runs: has it run again after at most some time.
pub fn wake_helper_within(time: Duration) {
    SLEEP_LIMIT.fetch_min(time.as_micros() as u64, Relaxed);
}

fn help(control: &RmaControl) {
    loop {
        let armed = control.helper.arm();
        fence(SeqCst);
        if STOPPING.load(Relaxed) {
            return;
        }
        let serving = lock(&SERVING);
        let has_served = serve_mailboxes();
        runtime::run_hooks(Event::Helper);
        drop(serving);
        let limit = Duration::from_micros(SLEEP_LIMIT.swap(FOR_GOOD, Relaxed));
        if !has_served {
            control.helper.sleep(armed, limit);
        }
    }
}

/// Ends the helper thread, if there is one.
pub(super) fn stop() {
    let mut helper = lock(&HELPER);
    if let Some(helper) = helper.take() {
        STOPPING.store(true, Relaxed);
        wake_helper();
        helper.join().expect("a panic ends the job");
        STOPPING.store(false, Relaxed);
    }
}

/// Carries out the batches that are on offer, and says whether there were any.
pub(super) fn serve_mailboxes() -> bool {
    let Some(control) = RmaControl::own_if_any() else { return false };
    // The origin of a batch that fails must not go on, so the job ends before the mailbox is handed back.
    let serve = |origin: ProcessName, requests: &[u8], reply: &mut [u8]| {
        // SAFETY: only an open key posts to a mailbox, and its batches are complete before the memory is withdrawn.
        unsafe { execute_trusted(control, requests, reply) }
            .unwrap_or_else(|failure| fail(origin.rank, failure))
    };
    control.serve(serve, |origin| {
        engine().wakeup(engine().peer_named(origin)).wake();
        count(Counter::ServedBatches);
    })
}
