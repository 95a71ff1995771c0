//! The requests that the program holds.
//!
//! A thread may be given a number that another thread's call has freed but not yet returned from. So requests go
//! by serial numbers here, which a call looks up as it begins.

use super::buffers::{Checksum, Items};
use super::holds::HoldId;
use super::operations::{ActiveOperation, ObjectId, OperationSpec, Operations};
use super::prelude::*;

/// The objects that can be leaked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKind {
    Request,
    PersistentRequest,
    Datatype,
    Communicator,
}

impl ObjectKind {
    pub(super) fn describe_leak(self, count: usize) -> String {
        let (noun, verb) = match self {
            Self::Request => ("request", "completed"),
            Self::PersistentRequest => ("persistent request", "freed"),
            Self::Datatype => ("datatype", "freed"),
            Self::Communicator => ("communicator", "freed"),
        };
        match count {
            1 => format!("made a {noun} that was never {verb}"),
            _ => format!("made {count} {noun}s that were never {verb}"),
        }
    }
}

#[derive(Default)]
pub struct RequestInfo {
    pub site: CallSite,
    pub persistent: Option<OperationSpec>,
    pub active: Option<ActiveOperation>,
    /// The data of a partitioned send, and the number of its partitions.
    pub partitions: Option<(Items, usize)>,
    /// The window of a one-sided operation.
    pub window: Option<ObjectId>,
}

#[derive(Default)]
pub struct RequestList {
    serials: FxHashMap<ObjectId, u64>,
    by_serial: FxHashMap<u64, RequestInfo>,
    issued: u64,
}

/// A request among a call's arguments.
#[derive(Clone, Copy)]
pub struct WatchedRequest {
    pub(super) index: usize,
    pub(super) id: ObjectId,
    pub(super) serial: u64,
}

/// Where a call has left a request.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestProgress {
    Pending,
    /// The program knows that it is complete, and still has it.
    Complete,
    Freed,
}

impl RequestList {
    /// Gives its serial number, which is not zero.
    pub fn add(&mut self, id: ObjectId, info: RequestInfo) -> u64 {
        self.issued += 1;
        self.serials.insert(id, self.issued);
        self.by_serial.insert(self.issued, info);
        self.issued
    }

    pub fn replace(&mut self, old: ObjectId, new: ObjectId) {
        if let Some(serial) = self.serials.remove(&old) {
            self.serials.insert(new, serial);
        }
    }

    pub fn watch(&self, ids: &[ObjectId]) -> Vec<WatchedRequest> {
        let watched = |(index, &id)| Some(WatchedRequest { index, id, serial: *self.serials.get(&id)? });
        ids.iter().enumerate().filter_map(watched).collect()
    }

    fn get(&mut self, id: ObjectId) -> Option<&mut RequestInfo> {
        self.by_serial.get_mut(self.serials.get(&id)?)
    }

    /// Starts those of the persistent requests that are not active, and gives them.
    pub fn start(&mut self, ids: &[ObjectId], operations: &mut Operations) -> Vec<WatchedRequest> {
        let mut watched = self.watch(ids);
        watched.retain(|watched| match self.by_serial.get_mut(&watched.serial) {
            Some(RequestInfo { persistent: Some(spec), active: active @ None, .. }) => {
                *active = Some(operations.start(spec));
                true
            }
            _ => false,
        });
        watched
    }

    pub fn started(&mut self, watched: &[WatchedRequest], succeeded: bool, operations: &mut Operations) {
        for watched in watched {
            let Some(RequestInfo { active, .. }) = self.by_serial.get_mut(&watched.serial) else { continue };
            active.take_if(|_| !succeeded).into_iter().for_each(|active| operations.abandon(active));
            active.iter_mut().for_each(ActiveOperation::take_checksums);
        }
    }

    /// Makes a request inactive, and forgets it if it `is_freed`. Gives its operation and its window, if it has any.
    pub fn complete(
        &mut self,
        watched: WatchedRequest,
        is_freed: bool,
    ) -> (Option<ActiveOperation>, Option<ObjectId>) {
        let found = self.by_serial.get_mut(&watched.serial).map(|info| (info.active.take(), info.window));
        if is_freed {
            self.by_serial.remove(&watched.serial);
            if self.serials.get(&watched.id) == Some(&watched.serial) {
                self.serials.remove(&watched.id);
            }
        }
        found.unwrap_or_default()
    }

    pub fn take_hold(&mut self, id: ObjectId) -> Option<HoldId> {
        self.get(id)?.active.as_mut()?.hold.take()
    }

    /// Takes the checksums of partitions that are about to be ready.
    pub fn ready(&mut self, id: ObjectId, ranges: &[RangeInclusive<usize>]) -> Option<()> {
        let info = self.get(id)?;
        let ((items, partitions), active) = info.partitions.as_ref().zip(info.active.as_mut())?;
        let each = items.buffer.len().checked_div(*partitions)?;
        for (low, high) in ranges.iter().map(|range| range.clone().into_inner()) {
            if (low..*partitions).contains(&high) {
                active.checksums.push(Checksum::new(items.buffer.slice(low * each, (high + 1 - low) * each)));
            }
        }
        Some(())
    }

    /// Gives up all requests, as leaks.
    pub fn take_all(&mut self, operations: &mut Operations) -> Vec<(ObjectKind, CallSite)> {
        let leak = |info: RequestInfo| {
            let is_idle = info.persistent.is_some() && info.active.is_none();
            info.active.into_iter().for_each(|active| operations.abandon(active));
            (if is_idle { ObjectKind::PersistentRequest } else { ObjectKind::Request }, info.site)
        };
        std::mem::take(self).by_serial.into_values().map(leak).collect()
    }
}
