//! Reaches the ranks of other nodes through libfabric.
//!
//! All that goes to one peer is *records* in numbered *frames* (`frame`), which a `window` paces and puts in order.
//! The `wire` holds the endpoint and a link to each peer. `intake` hands each record on: a packet to its lane (`channel`),
//! a request to its server (`calls`). The program's threads do that while they wait, and the `helper` otherwise.
//!
//! Locks are taken in this order: the intake, a lane, an inbox or the wire. Only `try_lock` goes against it.

mod am;
mod bounce;
mod cancel;
pub mod channel;
mod coalesce;
mod fabric;
mod flow_control;
mod frame;
mod helper;
mod libfabric;
mod links;
mod rdma_read;
mod rx;
mod tx;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use am::{MAX_REQUEST, Pace, confirm, flush, request_am, send_am, submit};
pub use cancel::{RemotePeers, credit_share};
#[cfg(test)]
pub use fabric::RendezvousId;
pub use fabric::{Fabric, RemotePacket};

use self::helper::Helper;
use self::links::Links;
use self::rx::{Completions, Deliver, Inboxes};
use crate::base::Result;
use crate::base::slab::Slab;
use crate::job::Membership;
use crate::net::{MemoryRegion, OfiEndpoint};
use crate::runtime::{Awaited, Hook, Point, awaiting, wait};

/// A look at the network is a system call with some providers. After so many in vain, a spinning rank probably
/// waits for its own node, and looks only in one round of [`SPARING`].
const QUIET: u32 = 1024;
const SPARING: u32 = 8;

static NETWORK: OnceLock<Network> = OnceLock::new();

pub struct Network {
    job: &'static Membership,
    wire: Mutex<Links>,
    intake: Mutex<Completions>,
    inboxes: Inboxes,
    helper: Helper,
    /// The buffers of sends that peers may read.
    exposed: Mutex<Slab<MemoryRegion>>,
    /// Rounds of waiting since the network was last used.
    quiet: AtomicU32,
}

fn network() -> &'static Network {
    NETWORK.get().expect("only a job on several nodes has far peers")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens the network, and waits until the ranks of all nodes have. Nothing arrives before [`Network::start`].
pub fn open(job: &'static Membership) -> Result<&'static Network> {
    let settings = &job.settings;
    let endpoint = OfiEndpoint::open(settings.libfabric.as_deref(), settings.virtual_nodes.is_some())?;
    let name = endpoint.name()?;
    let (helper, wire) = (Helper::new(endpoint.descriptor())?, Mutex::new(Links::new(job, endpoint)?));
    job.exchange_addresses(&name)?;
    let (intake, inboxes, exposed, quiet) = Default::default();
    Ok(NETWORK.get_or_init(|| Network { job, wire, intake, inboxes, helper, exposed, quiet }))
}

impl Network {
    /// Starts the helper thread, which takes over whenever one of the program's is about to sleep.
    pub fn start(&'static self) -> Result<()> {
        static HAND_OVER: Hook = Hook::new(Point::Sleep, |_| {
            network().helper.summon();
            false
        });
        HAND_OVER.enable();
        self.hire()
    }
}

// TRANSITIONAL
pub fn share_of_budget() -> u64 {
    credit_share(network().job)
}

/// Goes on serving the other nodes until all their ranks have come to leave, and so need nothing more.
pub fn part() {
    let network = network();
    lock(&network.wire).parting = true;
    let assembly = network.job.enter_fence();
    wait(|| {
        awaiting(|| Awaited::Other("for the ranks of all nodes to finalize".into(), None));
        assembly.is_complete()
    });
    network.rest(true);
}

/// Takes [`part`] back, for a later session.
pub fn resume() {
    let network = network();
    lock(&network.wire).parting = false;
    network.rest(false);
}

/// Sends what is held back and takes in a bounded number of arrivals. Says whether anything moved.
/// With `spinning`, the caller will be back within nanoseconds.
#[inline(never)]
pub fn progress(spinning: bool, deliver: Deliver<'_>) -> bool {
    let network = network();
    network.helper.attend();
    let quiet = network.quiet.load(Relaxed);
    let looks = !spinning || quiet < QUIET || quiet.is_multiple_of(SPARING);
    let moved = network.inboxes.empty(deliver) || looks && network.try_pump(Some(deliver));
    network.quiet.store(if moved { 0 } else { quiet.wrapping_add(1) }, Relaxed);
    moved
}
