//! An operation from its start to its completion, as far as this rank's own memory and messages go.

use super::buffers::{BufferUse, BuffersInUse, Checksum, Items, UseKey};
use super::holds::{HoldId, Holds};
use super::messages::{Messages, OutgoingMessage, ReceiveKey};
use super::prelude::*;
use super::report::Reporter;

/// An interface's own number for one of the program's objects. No two of one kind have the same at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ObjectId(pub u64);

/// What an operation does each time that it runs.
#[derive(Default)]
pub struct OperationSpec {
    pub site: CallSite,
    pub buffers: Vec<BufferUse>,
    pub send: Option<OutgoingMessage>,
    pub receive: Option<Items>,
}

impl OperationSpec {
    pub fn of_message(site: CallSite, send: Option<OutgoingMessage>, receive: Option<Items>) -> Self {
        let read = send.iter().filter(|send| !send.is_copied).map(|send| (send.items.clone(), false));
        let both = read.chain(receive.clone().map(|items| (items, true)));
        let buffers = both.map(|(items, writes)| BufferUse { items, writes }).collect();
        Self { site, buffers, send, receive }
    }
}

/// One run of an operation.
pub struct ActiveOperation {
    site: CallSite,
    buffers: Vec<UseKey>,
    receive: Option<ReceiveKey>,
    /// What it reads, until that has its checksum.
    read: Vec<Buffer<'static>>,
    pub checksums: Vec<Checksum>,
    pub hold: Option<HoldId>,
}

impl ActiveOperation {
    /// Records how the data that it reads is now. The call must have succeeded.
    pub fn take_checksums(&mut self) {
        self.checksums.extend(self.read.drain(..).map(Checksum::new));
    }
}

/// All that are under way.
#[derive(Default)]
pub struct Operations {
    buffers: BuffersInUse,
    pub messages: Messages,
    pub holds: Holds,
    pub reporter: Reporter,
}

impl Operations {
    pub fn start(&mut self, spec: &OperationSpec) -> ActiveOperation {
        let site = spec.site;
        let buffers = || spec.buffers.iter().filter(|it| !it.items.buffer.is_empty());
        ActiveOperation {
            site,
            buffers: buffers().map(|it| self.buffers.add(it, site, &mut self.reporter)).collect(),
            receive: spec.receive.as_ref().map(|items| self.messages.expect(items, site)),
            read: buffers().filter(|it| !it.writes).map(|it| it.items.buffer.clone()).collect(),
            checksums: Vec::new(),
            hold: spec.send.as_ref().and_then(|send| self.messages.prepare(send, site, &mut self.holds)),
        }
    }

    /// Ends an operation whose data may be gone, or may rightly have changed.
    pub fn abandon(&mut self, active: ActiveOperation) {
        active.buffers.into_iter().for_each(|key| self.buffers.remove(key));
        active.receive.into_iter().for_each(|key| self.messages.forget(key));
        active.hold.into_iter().for_each(|hold| self.holds.discard(hold));
    }

    /// Ends an operation that the call with the number `call` completes.
    pub fn complete(&mut self, active: ActiveOperation, call: u32) {
        if active.checksums.iter().any(Checksum::has_changed) {
            let by = calls::name(call).unwrap_or_default();
            let words = format!("was given data that changed before {by} completed it");
            self.reporter.report_own(FindingKind::Changed, active.site, words, None);
        }
        self.abandon(active);
    }
}
