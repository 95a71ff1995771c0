//! Issues what a session has queued for too long, since its PE may be polling with plain loads.
//!
//! A helper thread looks at the contexts while any session is open, and sleeps for good otherwise.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Context;
use crate::job::threads;
use crate::shm::sync::enable_heavy_fence;

/// The least time between two looks. What two looks in a row find queued is issued.
const TICK: Duration = Duration::from_millis(1);
/// After so many looks in vain, they are [`SLOW_TICK`] apart.
const PATIENCE: u32 = 16;
const SLOW_TICK: Duration = Duration::from_millis(10);

static HELPER: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
/// The live [`Timed`]s.
static SESSIONS: AtomicUsize = AtomicUsize::new(0);
static IS_OVER: AtomicBool = AtomicBool::new(false);

fn helper() -> MutexGuard<'static, Option<JoinHandle<()>>> {
    HELPER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While one lives, the helper looks.
pub struct Timed(());

impl Timed {
    /// There is none if the system denies the thread or its fence. Then nothing may be queued.
    pub fn new() -> Option<Self> {
        let mut helper = helper();
        if helper.is_none() && enable_heavy_fence() {
            IS_OVER.store(false, Relaxed);
            *helper = threads::spawn_helper(look).ok();
        }
        let helper = helper.as_ref()?;
        SESSIONS.fetch_add(1, Release);
        helper.thread().unpark();
        Some(Self(()))
    }
}

impl Drop for Timed {
    fn drop(&mut self) {
        SESSIONS.fetch_sub(1, Relaxed);
    }
}

/// Ends the helper, once all sessions have ended.
pub fn stop() {
    let mut helper = helper();
    if let Some(helper) = helper.take() {
        IS_OVER.store(true, Release);
        helper.thread().unpark();
        let _ = helper.join();
    }
}

fn look() {
    let mut in_vain = 0_u32;
    while !IS_OVER.load(Acquire) {
        // SAFETY: `HELPER` admits one such thread at a time.
        let busy = Context::all().filter(|context| unsafe { context.issue_if_old() }).count();
        in_vain = if busy > 0 { 0 } else { in_vain.saturating_add(1) };
        // A plain sleep, so that a program which opens session after session wakes nobody.
        thread::sleep(if in_vain < PATIENCE { TICK } else { SLOW_TICK });
        if in_vain >= PATIENCE && SESSIONS.load(Acquire) == 0 && !IS_OVER.load(Acquire) {
            thread::park();
        }
    }
}
