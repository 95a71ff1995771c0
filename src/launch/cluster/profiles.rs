//! The head's copies of the ranks' logs, for `--profile` and `--trace`, and how the nodes' clocks differ.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use crate::base::Settings;
use crate::job::memory::profile_log;
use crate::job::{JobMemory, ProfileLog};
use crate::launch::server::process_table::later_seed;
use crate::launch::{LogPiece, LogSource, Recorder};

/// A node's clock against the head's, in nanoseconds.
#[derive(Clone, Copy)]
struct Clock {
    ahead: i64,
    /// How long the question and its answer took. `ahead` is wrong by at most half of it.
    round_trip: u64,
}

pub struct RemoteProfiles {
    recorder: Recorder,
    seed: u64,
    memory: JobMemory,
    /// By program and rank, each with its node.
    logs: BTreeMap<(usize, usize), (usize, LogSource, ProfileLog)>,
    clocks: BTreeMap<usize, Clock>,
}

impl RemoteProfiles {
    pub fn new(recorder: Recorder, seed: u64, size: usize) -> io::Result<Self> {
        let memory = JobMemory::create(size).map_err(io::Error::other)?;
        Ok(Self { recorder, seed, memory, logs: BTreeMap::new(), clocks: BTreeMap::new() })
    }

    /// Notes what a node's clock `read` when it was `asked` by the head's. The quickest answer counts.
    pub fn compare(&mut self, node: usize, asked: u64, read: u64) {
        let round_trip = profile_log::now().saturating_sub(asked);
        let clock = Clock { ahead: read.wrapping_sub(asked + round_trip / 2) as i64, round_trip };
        if self.clocks.get(&node).is_none_or(|known| round_trip < known.round_trip) {
            self.clocks.insert(node, clock);
        }
    }

    pub fn add(&mut self, node: usize, (source, at, bytes): LogPiece, settings: &Settings) -> io::Result<()> {
        // A job on several nodes spawns none, so the numbers count its programs.
        self.recorder.enroll(source.job, later_seed(self.seed, source.job));
        let create = || ProfileLog::create(&self.memory, settings, source.rank);
        let (.., log) = match self.logs.entry((source.job, source.rank)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert((node, source, create().map_err(io::Error::other)?)),
        };
        log.insert(&self.memory, at, &bytes).then_some(()).ok_or(io::ErrorKind::OutOfMemory.into())
    }

    /// Drops what has come from a node that is lost, since it may be a part.
    pub fn forget(&mut self, node: usize) {
        self.logs.retain(|_, log| log.0 != node);
    }

    /// The recorder, with all that has come.
    pub fn read(mut self) -> Recorder {
        for (node, source, log) in self.logs.into_values() {
            self.recorder.add(source, log, self.clocks.get(&node).map_or(0, |clock| clock.ahead));
        }
        self.recorder
    }
}
