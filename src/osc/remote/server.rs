//! The target's side: whoever waits in MPI serves the mailboxes, and otherwise the helper thread does.
//!
//! The helper touches no lane, so the program's thread level stays as it is and its locks stay free.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use super::record::{Decoder, Parts, Verb, records};
use super::target::admit_waiters;
use crate::base::Result;
use crate::base::copy::copy;
use crate::base::counters::{Counter, count};
use crate::base::error::error;
use crate::osc::desk::{Desk, Grip, Mailbox};
use crate::osc::window::lock;
use crate::runtime::{Errand, engine};
use crate::{job, runtime};

static DESK: OnceLock<&Desk> = OnceLock::new();
static STOPPING: AtomicBool = AtomicBool::new(false);
/// Held by the helper while it serves.
static SERVING: Mutex<()> = Mutex::new(());
static STAFF: Mutex<Staff> = Mutex::new(Staff { exposures: 0, helper: None });

struct Staff {
    exposures: usize,
    helper: Option<JoinHandle<()>>,
}

/// While one exists, other ranks can reach this process's private memory.
pub struct Exposure(());

impl Exposure {
    pub fn new() -> Result<Self> {
        Desk::own()?.permit_kernel_copy();
        Self::of_locks()
    }

    /// Only has the helper there, to hand locks on to other nodes.
    pub(super) fn of_locks() -> Result<Self> {
        static ERRAND: Errand = serve;
        let (desk, mut staff) = (Desk::own()?, lock(&STAFF));
        DESK.get_or_init(|| desk);
        if staff.helper.is_none() {
            staff.helper = Some(hire(desk)?);
        }
        staff.exposures += 1;
        runtime::set_errand(Some(&ERRAND));
        Ok(Self(()))
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        // The helper may still be about to wake an origin, whose job the window keeps mapped.
        drop(lock(&SERVING));
        let mut staff = lock(&STAFF);
        staff.exposures -= 1;
        if staff.exposures == 0 {
            runtime::set_errand(None);
        }
    }
}

/// Ends the helper thread and the timer's, if they are there, once MPI has no user.
pub fn retire() {
    super::timer::stop();
    let mut staff = lock(&STAFF);
    if let Some((helper, desk)) = staff.helper.take().zip(DESK.get()) {
        STOPPING.store(true, Relaxed);
        summon(desk);
        helper.join().expect("a panic ends the job");
        STOPPING.store(false, Relaxed);
    }
}

/// Wakes the helper of a desk. Its sleep has no limit, so this side pays for the fence.
pub fn summon(desk: &Desk) {
    fence(SeqCst);
    desk.lines().alarm.wake();
}

fn hire(desk: &'static Desk) -> Result<JoinHandle<()>> {
    let work = move || {
        let alarm = &desk.lines().alarm;
        loop {
            let armed = alarm.arm();
            fence(SeqCst);
            if STOPPING.load(Relaxed) {
                return;
            }
            let serving = lock(&SERVING);
            let (served, patience) = (serve(), admit_waiters());
            drop(serving);
            if !served {
                alarm.sleep(armed, patience.unwrap_or(Duration::from_secs(u32::MAX.into())));
            }
        }
    };
    job::threads::spawn_helper(work)
        .map_err(|cause| error!(NoMem, "cannot start the thread that serves a window: {cause}"))
}

/// Carries out the batches that are on offer, and says whether there were any.
pub(super) fn serve() -> bool {
    let Some(desk) = DESK.get() else { return false };
    let (mut used, mut served) = (desk.lines().used.load(Relaxed), false);
    while used != 0 {
        let mailbox = &desk.lines().mailboxes[used.trailing_zeros() as usize];
        if let Some(claim) = mailbox.turn.take() {
            // SAFETY: the turn is this thread's.
            let (caller, answered) = unsafe { ((*mailbox.label.get()).0, empty(desk, mailbox)) };
            mailbox.turn.finish(claim, answered);
            engine().wakeup(engine().peer_named(caller)).wake();
            count(Counter::ServedBatches);
            served = true;
        }
        used &= used - 1;
    }
    served
}

/// Says whether there is an answer.
///
/// # Safety
/// The caller has taken the mailbox's turn.
#[inline(never)]
unsafe fn empty(desk: &Desk, mailbox: &Mailbox) -> bool {
    // SAFETY: a courier posted whole records, on memory that the program has given to a window.
    unsafe {
        let batch: &mut [MaybeUninit<u8>] = &mut *mailbox.records.get();
        let records = records(&mut batch[..(*mailbox.label.get()).1 as usize]);
        carry_out(desk, records.map(|record| (record.header, record.sent.cast_const(), record.answer())))
    }
}

/// Says whether there is an answer.
///
/// # Safety
/// The records are on memory of this process's that is in a window, and have their data and their room.
#[inline(always)]
pub(super) unsafe fn carry_out(desk: &Desk, records: impl Iterator<Item = Parts>) -> bool {
    let (mut decoder, mut grip, mut answered) = (Decoder::default(), Grip::new(desk), false);
    for (header, sent, answer) in records {
        let (memory, len) = (std::ptr::with_exposed_provenance_mut(header.address), header.len as usize);
        // SAFETY: the caller's promise, and an update holds its latch.
        unsafe {
            match header.verb {
                Verb::Put => copy(memory, sent, len),
                Verb::Get => copy(answer, memory, len),
                Verb::Update | Verb::Fetch => {
                    let update = decoder.update(header.code);
                    grip.cover(header.address);
                    update.apply(memory, sent, answer, len);
                }
            }
        }
        answered |= header.answered() > 0;
    }
    answered
}
