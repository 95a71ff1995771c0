//! The thread that keeps the network going while the program computes or sleeps, and that notices dead links.
//!
//! While the program's threads poll the network it stands by, and looks only now and then, since a thread that is woken
//! for every frame would cost each a switch. Otherwise it sleeps until the provider has news. It touches no lane.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use rustc_hash::FxHashSet;

use super::frame::FrameHeader;
use super::link::PeerLink;
use super::links::Links;
use super::network::{OfiNetwork, network};
use crate::base::error::error;
use crate::base::lock::lock;
use crate::base::{Peer, Result};
use crate::job::threads;
use crate::runtime::{Awaited, Hook, Point, awaiting, wait};

/// The time between two looks in standby, and so the longest that anything is held back.
const STANDBY: Duration = Duration::from_millis(1);
/// The time between two polls of a provider that wakes nobody, while the program waits. It is about that of a wake-up.
const POLL: Duration = Duration::from_micros(350);
/// The time between two checks of the links. Silence is counted in checks, which stop with a suspended job.
const CHECK: Duration = Duration::from_millis(500);

/// Goes on serving the other nodes until all their ranks have come to leave, and so need nothing more.
pub fn leave() {
    lock(&network().links).status.is_leaving = true;
    let is_complete = network().engine.job().enter_fence();
    wait(|| {
        awaiting(|| Awaited::Other("for the ranks of all nodes to finalize".into(), None));
        is_complete()
    });
    network().set_stopped(true);
}

/// Takes [`leave`] back, for a later session.
pub fn resume() {
    lock(&network().links).status.is_leaving = false;
    network().set_stopped(false);
}

impl OfiNetwork {
    /// Starts the helper thread, which takes over whenever one of the program's is about to sleep.
    pub fn start(&'static self) -> Result<()> {
        static HAND_OVER: Hook = Hook::new(Point::Sleep, |_| {
            network().hand_over();
            false
        });
        HAND_OVER.enable();
        let thread = threads::spawn_helper(|| self.run_helper());
        thread.map(drop).map_err(|cause| error!(Other, "cannot start a thread for the network: {cause}"))
    }

    fn set_stopped(&self, is_stopped: bool) {
        let _idle = lock(&self.completions);
        self.helper.is_stopped.store(is_stopped, Relaxed);
        self.wake_helper();
    }

    fn run_helper(&self) {
        let (job, mut checked) = (self.engine.job(), Instant::now());
        loop {
            let mut completions = lock(&self.completions);
            if self.helper.is_stopped.load(Relaxed) {
                drop(completions);
                self.sleep(None, None);
                continue;
            }
            lock(&self.links).status.helper_sleeps = false;
            let moved = self.advance(&mut completions, None);
            if checked.elapsed() >= CHECK {
                let lost = lock(&self.links).check(job.settings.link_timeout);
                lost.iter().for_each(|(peer, why)| job.report_unreachable(*peer, why));
                checked = Instant::now();
            }
            if self.helper.is_spared.swap(false, SeqCst) {
                drop(completions);
                self.helper.is_awaited.store(false, Relaxed);
                self.helper.stands_by.store(true, SeqCst);
                self.sleep(Some(STANDBY), None);
                self.helper.stands_by.store(false, SeqCst);
            } else if !moved {
                let mut links = lock(&self.links);
                let (provider, sleeps) = (links.endpoint.descriptor(), links.endpoint.may_sleep());
                links.status.helper_sleeps = sleeps && provider.is_some() && links.needs_no_retry();
                let limit = match provider {
                    None if self.helper.is_awaited.load(Relaxed) => POLL,
                    _ if links.status.helper_sleeps => CHECK,
                    _ => STANDBY,
                };
                drop((links, completions));
                if sleeps {
                    self.sleep(Some(limit), provider);
                }
            }
        }
    }

    /// Sleeps until the helper is woken or the provider's descriptor has news, for at most `limit`.
    fn sleep(&self, limit: Option<Duration>, provider: Option<RawFd>) {
        let wakeup = self.helper_wakeup.as_fd();
        // SAFETY: the endpoint is never closed.
        let provider = provider.map_or(wakeup, |file| unsafe { BorrowedFd::borrow_raw(file) });
        let mut files = [wakeup, provider].map(|file| PollFd::new(file, PollFlags::POLLIN));
        if ppoll(&mut files, limit.map(Into::into), None).is_ok() && files[0].any() == Some(true) {
            let _ = self.helper_wakeup.read();
        }
    }
}

impl Links {
    /// Whether all that waits to go waits for an acknowledgment, which the provider will have news of, or for a check.
    fn needs_no_retry(&self) -> bool {
        let waits = |link: &PeerLink| !link.flow.is_open() || link.is_paused();
        !self.status.is_refused && self.held.iter().map(|to| &self.peers[to]).all(waits)
    }

    /// Probes the peers that owe an acknowledgment or data, and gives those that are lost, each with the cause.
    ///
    /// A failure is reported only at its second check. If the peer has crashed, that is known by then.
    fn check(&mut self, timeout: Duration) -> Vec<(Peer, String)> {
        let read: FxHashSet<_> = self.posted.reads.iter().map(|(_, (read, _))| read.message.0).collect();
        let (mut silent, mut lost, cause) = (Vec::new(), Vec::new(), self.status.last_failure.as_deref());
        for (&peer, link) in &mut self.peers {
            link.count_check(read.contains(&peer));
            let failure = link.failure.as_mut().filter(|_| !self.status.is_leaving);
            match failure.and_then(|(why, seen)| std::mem::replace(seen, true).then_some(why)) {
                Some(why) => lost.push((peer, why.clone())),
                _ if link.silent_checks < 2 => {}
                _ if !timeout.is_zero() && CHECK * (link.silent_checks - 2) >= timeout.max(CHECK) => {
                    lost.push((peer, link.explain_silence(&self.endpoint, cause, timeout)));
                }
                _ => silent.push(peer),
            }
        }
        self.status.last_failure.take_if(|_| self.peers.values().all(|link| link.silent_checks == 0));
        silent.into_iter().for_each(|peer| self.signal(peer, FrameHeader::PROBE));
        lost
    }
}
