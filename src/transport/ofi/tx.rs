//! How the program's threads use the wire, so that nothing which they leave on it is forgotten.

use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::links::Links;
use super::{Network, lock, network};
use crate::base::Peer;
use crate::runtime::{Hook, Point};
use crate::shm::Backoff;

/// Sends what coalescing has held back, once the program waits or tests.
static END_COALESCING: Hook = Hook::new(Point::Flush, |_| {
    if IS_COALESCING.swap(false, AcqRel) {
        let mut links = network().lock_links();
        links.burst.end();
        links.push_all();
        links.finish();
        END_COALESCING.disable();
    }
    false
});
/// Whether that hook is enabled, or about to be.
static IS_COALESCING: AtomicBool = AtomicBool::new(false);

/// The wire, in the hands of one of the program's threads.
pub struct LinksGuard<'a>(&'a Network, MutexGuard<'a, Links>);

impl Network {
    pub(super) fn lock_links(&self) -> LinksGuard<'_> {
        LinksGuard(self, lock(&self.wire))
    }

    /// Takes a turn once `ready` says yes. Meanwhile it advances the network and nothing else, so what it waits
    /// for must take no more than the peers' helpers.
    pub(super) fn wait_until(&self, mut ready: impl FnMut(&mut Links) -> bool) -> LinksGuard<'_> {
        let (mut idle, station) = (Backoff::polling(), &self.job.memory.control_blocks()[self.job.rank]);
        loop {
            let mut turn = self.lock_links();
            if ready(&mut turn) {
                return turn;
            }
            drop(turn);
            self.helper.attend();
            if self.try_pump(None) {
                idle.restart();
                continue;
            }
            if idle.will_sleep() {
                self.helper.summon();
            }
            idle.pause(&station.wakeup, station.rx.oversubscription() > 0);
        }
    }
}

impl LinksGuard<'_> {
    /// Sends what is held for a peer if it can, and ends the turn.
    pub fn send(mut self, to: Peer) {
        self.push(to);
        self.finish_with(to);
    }

    /// The same for a message that the program has just started, unless it is one of a burst.
    pub fn send_or_hold(mut self, to: Peer) {
        if !IS_COALESCING.swap(true, AcqRel) {
            END_COALESCING.enable();
        }
        if !self.burst.holds(to) {
            self.push(to);
        }
        self.burst.resume();
        self.finish_with(to);
    }

    fn finish_with(self, to: Peer) {
        let (network, looks) = (self.0, self.lacks_receipts(to));
        self.finish();
        if looks {
            network.try_pump(None);
        }
    }

    /// Ends the turn. What it leaves held goes with the next progress, or else the helper sends it.
    pub fn finish(mut self) {
        self.0.quiet.store(0, Relaxed);
        if self.holds_any() {
            self.0.helper.attend();
            if std::mem::take(&mut self.unwatched) {
                self.0.helper.wake();
            }
        }
    }
}

impl Deref for LinksGuard<'_> {
    type Target = Links;

    fn deref(&self) -> &Links {
        &self.1
    }
}

impl DerefMut for LinksGuard<'_> {
    fn deref_mut(&mut self) -> &mut Links {
        &mut self.1
    }
}
