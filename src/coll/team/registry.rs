//! The list of a process's teams, for trimming and for diagnosis.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use crate::coll::group::Group;
use crate::job::CALL_LOG_LEN;
use crate::runtime::Context;

/// Names one team for the life of the process, unlike its address or its context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TeamId {
    slot: usize,
    serial: u64,
}

pub struct Registry<T> {
    slots: Vec<Weak<T>>,
    vacant: Vec<usize>,
    inserted: u64,
    /// The latest to have been freed after a call that may have waited for nobody, newest first.
    pub freed: VecDeque<(Context, Group)>,
}

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), inserted: 0, freed: VecDeque::new() }
    }

    pub fn insert(&mut self, team: Weak<T>) -> TeamId {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Weak::new());
            self.slots.len() - 1
        });
        (self.slots[slot], self.inserted) = (team, self.inserted + 1);
        TeamId { slot, serial: self.inserted }
    }

    /// Forgets a team, but for what is given of it to compare its last call later.
    pub fn remove(&mut self, id: TeamId, to_compare: Option<(Context, Group)>) {
        self.slots[id.slot] = Weak::new();
        self.vacant.push(id.slot);
        if let Some(team) = to_compare {
            self.freed.truncate(CALL_LOG_LEN);
            self.freed.push_front(team);
        }
    }

    pub fn live(&self) -> Vec<Arc<T>> {
        self.slots.iter().filter_map(Weak::upgrade).collect()
    }
}
