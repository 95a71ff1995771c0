//! Gives back the memory that a lane no longer uses. It happens in waits and tests that have time to spare.

use std::time::{Duration, Instant};

use super::lane::Lane;
use super::send::Endpoint;
use crate::base::Peer;
use crate::runtime::engine;
use crate::transport::shm::tx::ShmTx;

/// What has not been used for so long is idle. Taking it again costs a few milliseconds at most.
const PERIOD: Duration = Duration::from_secs(1);
/// Where more ranks than this share a CPU, each takes longer to come round to all its peers.
const TURNS_A_PERIOD: usize = 8;

fn period() -> Duration {
    PERIOD * (engine().job().locality.ranks_per_cpu() / TURNS_A_PERIOD).max(1) as u32
}

#[derive(Default)]
pub struct Trimming {
    /// The peers whose rings grew while they were away.
    enlarged: Vec<Peer>,
    due: Option<Instant>,
    /// The rank's active channels when its rings were last trimmed.
    active: usize,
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
    fn outlets(&mut self) -> impl Iterator<Item = &mut ShmTx> {
        self.endpoints.iter_mut().flatten().filter_map(|port| port.outlet())
    }

    #[inline(never)]
    pub fn trim(&mut self) {
        self.trimming.enlarged.retain(|to| {
            self.endpoints[to.index()].as_deref_mut().and_then(Endpoint::outlet).is_some_and(|outlet| {
                outlet.shrink();
                outlet.is_enlarged()
            })
        });
        let now = Instant::now();
        let is_due = now >= *self.trimming.due.get_or_insert_with(|| now + period());
        if is_due {
            self.trimming.due = Some(now + period());
            self.outlets().for_each(ShmTx::age);
        }
        // The first of many channels have taken rings that are now more than their part.
        let active = engine().budget.active();
        if is_due || active > self.trimming.active + self.trimming.active / 8 {
            self.trimming.active = active;
            self.outlets().for_each(ShmTx::trim);
        }
        if !is_due {
            return;
        }
        let memory = &engine().job().memory;
        self.watch.pairs.values().for_each(|hand| hand.traded().trim(memory));
        self.pool.iter_mut().for_each(|pool| pool.trim(memory));
        self.trim_parcels();
    }
}
