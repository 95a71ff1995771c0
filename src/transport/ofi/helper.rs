//! The thread that keeps the network going while the program computes or sleeps, and that notices dead links.
//!
//! While the program's threads attend to the network it only looks in now and then, since a thread that is woken
//! for every frame would cost each a switch. Otherwise it sleeps until the provider has news. It touches no lane.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustc_hash::FxHashSet;

use super::frame::purpose;
use super::links::{Links, PeerLink};
use super::{Network, lock};
use crate::base::error::error;
use crate::base::{Peer, Result};
use crate::job::threads;
use crate::net::OfiEndpoint;

/// The time between two looks while others attend, and so the longest that anything is held back.
const NAP: Duration = Duration::from_millis(1);
/// The time between two checks of the links. Silence is counted in checks, which stop with a suspended job.
const CHECK: Duration = Duration::from_millis(500);

pub struct Helper {
    bell: EventFd,
    provider: Option<RawFd>,
    /// Whether one of the program's threads has used the network since the last look, and is awake.
    attended: AtomicBool,
    napping: AtomicBool,
    /// Whether the rank has left the job. The helper then stays out of libfabric, which exit tears down.
    resting: AtomicBool,
}

impl Helper {
    pub fn new(provider: Option<RawFd>) -> Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|cause| error!(Other, "cannot make a descriptor for the network's thread: {cause}"))?;
        let (attended, napping, resting) = Default::default();
        Ok(Self { bell, provider, attended, napping, resting })
    }

    #[inline]
    pub fn attend(&self) {
        self.attended.store(true, Relaxed);
    }

    /// Makes it take over at once. If this races with the start of a nap, that ends by itself.
    pub fn summon(&self) {
        self.attended.store(false, SeqCst);
        if self.napping.swap(false, SeqCst) {
            self.wake();
        }
    }

    pub fn wake(&self) {
        // Only a full counter fails, and that wakes too.
        let _ = self.bell.write(1);
    }

    /// Sleeps until it is woken, for at most `limit`, and with `watching` until the provider has news.
    fn sleep(&self, limit: Option<Duration>, watching: bool) {
        // SAFETY: the endpoint is never closed.
        let provider = self.provider.filter(|_| watching).map(|file| unsafe { BorrowedFd::borrow_raw(file) });
        let mut files = [self.bell.as_fd(), provider.unwrap_or(self.bell.as_fd())]
            .map(|file| PollFd::new(file, PollFlags::POLLIN));
        let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(PollTimeout::NONE);
        if poll(&mut files, limit).is_ok() && files[0].any() == Some(true) {
            let _ = self.bell.read();
        }
    }
}

impl Network {
    pub(super) fn hire(&'static self) -> Result<()> {
        threads::spawn_helper(|| self.help())
            .map(drop)
            .map_err(|cause| error!(Other, "cannot start a thread for the network: {cause}"))
    }

    /// Takes the helper off the network, or lets it go on.
    pub(super) fn rest(&self, resting: bool) {
        let _idle = lock(&self.intake);
        self.helper.resting.store(resting, Relaxed);
        self.helper.wake();
    }

    fn help(&self) {
        let (helper, mut checked) = (&self.helper, Instant::now());
        loop {
            let mut intake = lock(&self.intake);
            if helper.resting.load(Relaxed) {
                drop(intake);
                helper.sleep(None, false);
                continue;
            }
            lock(&self.wire).unwatched = false;
            let moved = self.pump(&mut intake, None);
            if checked.elapsed() >= CHECK {
                let lost = lock(&self.wire).check_links(self.job.settings.link_timeout);
                lost.iter().for_each(|(peer, why)| self.job.report_unreachable(*peer, why));
                checked = Instant::now();
            }
            if helper.attended.swap(false, SeqCst) {
                drop(intake);
                helper.napping.store(true, SeqCst);
                helper.sleep(Some(NAP), false);
                helper.napping.store(false, SeqCst);
            } else if !moved {
                let mut wire = lock(&self.wire);
                let (is_calm, watches) = (wire.is_calm(), helper.provider.is_some());
                let sleeps = !watches || wire.endpoint.may_sleep();
                wire.unwatched = sleeps && is_calm && watches;
                let limit = if wire.unwatched { CHECK } else { NAP };
                drop((wire, intake));
                if sleeps {
                    helper.sleep(Some(limit), true);
                }
            }
        }
    }
}

impl Links {
    /// Probes the peers that owe a receipt or data, and gives those that are lost, each with the cause.
    ///
    /// A failure is told only at its second check. If the peer has crashed, that is known by then.
    fn check_links(&mut self, patience: Duration) -> Vec<(Peer, String)> {
        let fetching: FxHashSet<_> = self.fetches.peers().collect();
        let (mut silent, mut lost) = (Vec::new(), Vec::new());
        for (&peer, link) in &mut self.links {
            link.backoff.count_check();
            let owes = link.window.unconfirmed() > 0 || !link.queue.is_empty() || fetching.contains(&peer);
            if owes || link.failure.is_some() {
                link.silence += 1;
            } else {
                link.stir();
            }
            let failure = link.failure.as_mut().filter(|_| !self.parting);
            match failure.and_then(|(why, seen)| std::mem::replace(seen, true).then_some(why)) {
                Some(why) => lost.push((peer, why.clone())),
                _ if link.silence < 2 => {}
                _ if !patience.is_zero() && CHECK * (link.silence - 2) >= patience.max(CHECK) => {
                    lost.push((peer, explain(link, &self.endpoint, self.mishap.as_deref(), patience)));
                }
                _ => silent.push(peer),
            }
        }
        if self.links.values().all(|link| link.silence == 0) {
            self.mishap = None;
        }
        silent.into_iter().for_each(|peer| self.signal(peer, purpose::PROBE));
        lost
    }
}

/// Why nothing has moved on a link for so long.
fn explain(link: &PeerLink, endpoint: &OfiEndpoint, mishap: Option<&str>, patience: Duration) -> String {
    let time = format!("{} s (--link-timeout)", patience.as_secs_f64());
    if link.echoes() {
        let cause = mishap.unwrap_or("a connection broke, or a send buffer cannot be read");
        format!("it answers, but a transfer has been missing for {time}: {cause}")
    } else if link.window.is_known() {
        format!("it has not answered for {time}")
    } else {
        let (provider, interface) = (endpoint.provider(), endpoint.interface());
        format!(
            "it has not answered for {time}, and never has over {provider} on {interface}; check the firewall, \
             and that all nodes use one provider (FI_PROVIDER) and the right interface (FI_TCP_IFACE)"
        )
    }
}
