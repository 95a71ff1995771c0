//! The state that the program's threads share with the network's helper thread.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::agreement::open_links;
use super::bounce::BounceBuffer;
use super::inbox::Inboxes;
use super::links::Links;
use crate::base::Result;
use crate::base::error::error;
use crate::base::slab::Id;
use crate::net::CompletionEvent;
use crate::runtime::Engine;

static NETWORK: OnceLock<OfiNetwork> = OnceLock::new();

pub struct OfiNetwork {
    pub(super) engine: &'static Engine,
    pub(super) links: Mutex<Links>,
    /// Whoever holds them deals with what arrives.
    pub(super) completions: Mutex<Completions>,
    pub(super) inboxes: Inboxes,
    /// Rounds of waiting since the network was last used.
    pub(super) idle_rounds: AtomicU32,
    pub(super) helper: HelperFlags,
    pub(super) helper_wakeup: EventFd,
}

/// Room for what one read of the completion queue gives.
#[derive(Default)]
pub struct Completions {
    pub events: Vec<CompletionEvent>,
    pub frames: VecDeque<BounceBuffer>,
    pub reads: Vec<Id>,
}

#[derive(Default)]
pub struct HelperFlags {
    /// Whether one of the program's threads has used the network since the helper last looked, and is awake.
    pub is_spared: AtomicBool,
    /// Whether one has gone to sleep since then, and so waits for what the helper finds.
    pub is_awaited: AtomicBool,
    /// Whether it sleeps because it is spared.
    pub stands_by: AtomicBool,
    /// Whether the rank has left the job. The helper then stays out of libfabric, which exit tears down.
    pub is_stopped: AtomicBool,
}

pub fn network() -> &'static OfiNetwork {
    NETWORK.get().expect("only a job on several nodes has remote peers")
}

/// Opens the network, and waits until the ranks of all nodes have. Nothing arrives before [`OfiNetwork::start`].
pub fn open(engine: &'static Engine) -> Result<&'static OfiNetwork> {
    let helper_wakeup = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
        .map_err(|cause| error!(Other, "cannot make a descriptor for the network's thread: {cause}"))?;
    let links = Mutex::new(open_links(engine)?);
    let (completions, inboxes, idle_rounds, helper) = Default::default();
    let network = OfiNetwork { engine, links, completions, inboxes, idle_rounds, helper, helper_wakeup };
    Ok(NETWORK.get_or_init(|| network))
}

impl OfiNetwork {
    pub(super) fn wake_helper(&self) {
        // Only a full counter fails, and that wakes too.
        let _ = self.helper_wakeup.write(1);
    }

    /// Makes the helper take over at once. If this races with the start of its standby, that ends by itself.
    pub(super) fn hand_over(&self) {
        self.helper.is_spared.store(false, SeqCst);
        self.helper.is_awaited.store(true, Relaxed);
        if self.helper.stands_by.swap(false, SeqCst) {
            self.wake_helper();
        }
    }

    /// Unlocks the links after a use by one of the program's threads. What that leaves held goes with the next progress,
    /// or else the helper sends it.
    pub(super) fn release(&self, mut links: MutexGuard<'_, Links>) {
        self.idle_rounds.store(0, Relaxed);
        if links.status.is_refused || links.held.iter().any(|to| !links.peers[to].queue.is_empty()) {
            self.helper.is_spared.store(true, Relaxed);
            if std::mem::take(&mut links.status.helper_sleeps) {
                self.wake_helper();
            }
        }
    }
}
