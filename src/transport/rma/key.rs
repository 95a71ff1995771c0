//! Exposing memory, and the key by which peers name it.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};

use super::control::RmaControl;
use super::execute::{Registration, address_of};
use super::{Attached, RegionDirectory, Server};
use crate::base::{Peer, Result};
use crate::datatype::Buffer;
use crate::runtime::engine;
use crate::shm::heap::{Mapped, MappedAs, SharedAddress};

/// Names exposed memory to other processes, which [open](Self::open) it. It is plain data, to be sent by any means.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// Where the memory is in its owner's process.
    pub address: usize,
    pub len: usize,
    /// Where others can map it, if they can. For [`Memory::Regions`] it is the directory.
    pub shared: SharedAddress,
    pub(super) control: SharedAddress,
}

/// What [`expose`] takes.
pub enum Memory {
    /// Contiguous memory of the program's. Others map it if it lies in the shared heap.
    Buffer(Buffer<'static>),
    /// So many bytes of shared memory.
    Mapped(Mapped, usize),
    /// Whatever is [attached](Exposure::attached) later.
    Regions(MappedAs<RegionDirectory>),
}

/// While it exists, the holders of its key can access some memory. Those on this node flush before it is dropped.
pub struct Exposure {
    key: Key,
    _serving: (Option<Registration>, Option<Server>),
    /// For [`Memory::Regions`].
    pub attached: Option<Box<Mutex<Attached>>>,
    pub(super) memory: Memory,
}

impl Exposure {
    pub fn key(&self) -> Key {
        self.key
    }
}

/// Exposes memory to this node, and perhaps to others.
#[inline]
pub fn expose(memory: Memory, to_other_nodes: bool) -> Result<Exposure> {
    let (control, mut registration, mut attached) =
        (RmaControl::own()?.mapping().shared_address(), None, None);
    let (address, len, shared) = match &memory {
        Memory::Buffer(buffer) => {
            let (address, len) = (address_of(buffer), buffer.len());
            let shared =
                if len > 0 { engine().job().heap().find_shared(address, len) } else { Zeroable::zeroed() };
            registration = to_other_nodes.then(|| Registration::new(buffer));
            (address, len, shared)
        }
        Memory::Mapped(mapping, len) => {
            assert!(mapping.has(*len));
            registration = to_other_nodes.then(|| Registration::of_mapped(mapping, *len));
            (mapping.start().expose_provenance(), *len, mapping.shared_address())
        }
        Memory::Regions(directory) => {
            attached = Some(Box::new(Attached::new(directory.clone()).into()));
            (0, 0, directory.mapping().shared_address())
        }
    };
    let server = (len > 0 && !shared.is_shared()).then(Server::of_private_memory).transpose()?;
    Ok(Exposure {
        key: Key { address, len, shared, control },
        _serving: (registration, server),
        attached,
        memory,
    })
}

/// Maps shared memory of a process on this node.
pub fn map(owner: Peer, address: SharedAddress) -> Result<Mapped> {
    Mapped::open(engine().memory_of(owner).memory(), address)
}
