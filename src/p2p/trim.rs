//! Gives back the memory that a lane no longer uses. It happens in waits and tests that have time to spare.

use std::time::{Duration, Instant};

use super::engine;
use super::lane::Lane;
use super::outlet::Outlet;
use super::send::Port;
use crate::base::Peer;

/// What has not been used for so long is idle. Taking it again costs a few milliseconds at most.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Trimming {
    /// The peers whose rings grew while they were away.
    enlarged: Vec<Peer>,
    due: Option<Instant>,
}

impl Trimming {
    /// Notes a ring that has grown while its receiver was away.
    pub fn note_enlarged(&mut self, to: Peer) {
        if !self.enlarged.contains(&to) {
            self.enlarged.push(to);
        }
    }
}

impl Lane {
    #[inline(never)]
    pub(super) fn trim(&mut self) {
        self.trimming.enlarged.retain(|to| {
            self.ports[to.index()].as_deref_mut().and_then(Port::outlet).is_some_and(|outlet| {
                outlet.shrink();
                outlet.is_enlarged()
            })
        });
        let now = Instant::now();
        if now < *self.trimming.due.get_or_insert(now + PERIOD) {
            return;
        }
        self.trimming.due = Some(now + PERIOD);
        for step in [Outlet::age, Outlet::trim] {
            self.ports.iter_mut().flatten().filter_map(|port| port.outlet()).for_each(step);
        }
        let memory = &engine().job().memory;
        self.watch.hands.values().for_each(|hand| hand.till().trim(memory));
        self.pool.iter_mut().for_each(|pool| pool.trim(memory));
        self.trim_parcels();
    }
}
