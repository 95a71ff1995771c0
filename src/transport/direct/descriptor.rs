//! The descriptors of one lane's long messages, in its sender's job's memory.

use std::cell::UnsafeCell;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::MappedKey;
use crate::base::{Peer, Result};
use crate::job::JobMemory;
use crate::runtime::LocalPeer;
use crate::shm::claims::{Claims, Side};
use crate::shm::kernel_copy::ProcessKey;
use crate::shm::{Field, FileExtent, LayoutBuilder, Segment, Shared};

/// A lane's further messages have no descriptor, and go in packets alone.
const DESCRIPTORS: usize = 256;

/// Names a descriptor in an RTS.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct DescriptorId(u32);

impl DescriptorId {
    pub const NONE: Self = Self(0);
}

#[repr(C, align(128))]
pub(super) struct Descriptor {
    pub claims: Claims,
    /// Written by the receiver before it sends the CTS, and read by the sender after it has got that.
    pub sink: UnsafeCell<Sink>,
    /// Written by the sender before it sends the RTS, and read by the receiver after it has got that.
    pub source: UnsafeCell<Source>,
}

// SAFETY: atomics, and cells of integers.
unsafe impl Shared for Descriptor {}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Sink {
    pub key: MappedKey,
    /// Nonzero if the receiver will copy too.
    pub is_shared: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Source {
    /// What pushing has cost the sender lately, and what writing packets has, in picoseconds a byte. Zero if unknown.
    pub costs: [u32; 2],
    pub key: MappedKey,
    /// For the kernel's copy: the buffer's address if it is contiguous, or zero.
    pub address: usize,
    pub process: ProcessKey,
}

fn layout() -> (Field<Descriptor>, usize) {
    let mut layout = LayoutBuilder::default();
    (layout.array(DESCRIPTORS), layout.size())
}

/// A mapping of a lane's descriptors.
#[derive(Clone)]
pub(super) struct DescriptorTable(Arc<Segment>, Field<Descriptor>);

impl DescriptorTable {
    pub fn open(memory: &JobMemory, offset: u64) -> Result<Self> {
        Ok(Self(Arc::new(memory.memory().map(FileExtent::new(offset, layout().1))?), layout().0))
    }

    fn all(&self) -> &[Descriptor] {
        self.0.get(self.1)
    }
}

/// One side's hold on a descriptor. Dropping it withdraws that side's buffer from the other.
pub(super) struct HeldDescriptor {
    pub table: DescriptorTable,
    pub id: DescriptorId,
    pub side: Side,
    pub other: LocalPeer,
}

impl HeldDescriptor {
    pub fn get(&self) -> &Descriptor {
        &self.table.all()[self.id.0 as usize - 1]
    }

    /// Returns once the other side has done with this side's buffer, for good. That takes at most one piece.
    pub fn close(&self) {
        while !self.get().claims.close(self.side) && !self.other.memory.is_over() {
            std::thread::yield_now();
        }
    }
}

impl Drop for HeldDescriptor {
    fn drop(&mut self) {
        self.close();
        self.get().claims.let_go(self.side);
    }
}

/// The sender's side of a lane's descriptors.
#[derive(Default)]
pub struct Descriptors {
    table: Option<DescriptorTable>,
    /// For each that has been used, its last receiver.
    receivers: Vec<Peer>,
}

impl Descriptors {
    /// Finds a free one for a receiver, and gives the table and that table's offset too.
    pub(super) fn take(
        &mut self,
        memory: &JobMemory,
        to: Peer,
    ) -> Option<(DescriptorTable, u64, DescriptorId)> {
        let create = || Some(DescriptorTable(Arc::new(memory.allocate(layout().1).ok()?), layout().0));
        self.table = self.table.take().or_else(create);
        let table = self.table.as_ref()?;
        let index = table.all().iter().position(|descriptor| descriptor.claims.is_free())?;
        self.receivers.resize(self.receivers.len().max(index + 1), to);
        self.receivers[index] = to;
        Some((table.clone(), table.0.extent().offset, DescriptorId(index as u32 + 1)))
    }

    fn in_use(&self) -> impl Iterator<Item = (&Descriptor, Peer)> {
        let all = self.table.iter().flat_map(DescriptorTable::all).zip(self.receivers.iter().copied());
        all.filter(|(descriptor, _)| !descriptor.claims.is_free())
    }

    /// The receiver of each that is in use.
    pub fn receivers(&self) -> impl Iterator<Item = Peer> {
        self.in_use().map(|(_, receiver)| receiver)
    }

    /// Lets go of them for a receiver that has ended.
    pub fn forget(&self, peer: Peer) {
        self.in_use()
            .filter(|it| it.1 == peer)
            .for_each(|(descriptor, _)| descriptor.claims.let_go(Side::Receiver));
    }
}
