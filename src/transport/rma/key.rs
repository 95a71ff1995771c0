//! Exposing memory, and the key by which peers name it.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};

use super::control::RmaControl;
use super::execute::Registration;
use super::regions::{Attached, RegionDirectory};
use super::server::Server;
use crate::base::Result;
use crate::base::error::error;
use crate::base::lock::lock;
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
    /// Whatever is [attached](Exposure::attach) later.
    Regions(MappedAs<RegionDirectory>),
}

/// While it exists, the holders of its key can access some memory. Its drop waits for a request that is being served.
pub struct Exposure {
    key: Key,
    _serving: (Option<Registration>, Option<Server>),
    attached: Mutex<Option<Box<Attached>>>,
    pub(super) memory: Memory,
}

/// Exposes memory to this node, and perhaps to others.
pub fn expose(memory: Memory, to_other_nodes: bool) -> Result<Exposure> {
    let (address, len, shared) = match &memory {
        Memory::Buffer(buffer) if buffer.is_empty() => (address_of(buffer), 0, SharedAddress::zeroed()),
        Memory::Buffer(buffer) => {
            let (address, len) = (address_of(buffer), buffer.len());
            (address, len, engine().job().heap().find_shared(address, len))
        }
        Memory::Mapped(mapping, len) => {
            assert!(mapping.has(*len));
            (mapping.start().expose_provenance(), *len, mapping.shared_address())
        }
        Memory::Regions(directory) => (0, 0, directory.mapping().shared_address()),
    };
    let key = Key { address, len, shared, control: RmaControl::own()?.mapping().shared_address() };
    let is_private = len > 0 && !shared.is_shared();
    let registration = match &memory {
        Memory::Buffer(buffer) if is_private || to_other_nodes => Some(Registration::new(buffer)),
        Memory::Mapped(mapping, _) if to_other_nodes => Some(Registration::of_mapped(mapping, len)),
        _ => None,
    };
    let _serving = (registration, is_private.then(Server::of_private_memory).transpose()?);
    Ok(Exposure { key, _serving, attached: Mutex::default(), memory })
}

fn address_of(buffer: &Buffer<'_>) -> usize {
    buffer.as_contiguous().expect("exposed memory is contiguous").expose_provenance()
}

impl Exposure {
    pub fn key(&self) -> Key {
        self.key
    }

    /// Adds a contiguous buffer to [`Memory::Regions`].
    pub fn attach(&self, buffer: &Buffer<'static>) -> Result<()> {
        lock(&self.attached).get_or_insert_default().attach(self.directory()?, address_of(buffer), buffer)
    }

    /// Withdraws the buffer that was attached at an address.
    pub fn detach(&self, address: usize) -> Result<()> {
        lock(&self.attached).get_or_insert_default().detach(self.directory()?, address)
    }

    fn directory(&self) -> Result<&RegionDirectory> {
        match &self.memory {
            Memory::Regions(directory) => Ok(directory),
            _ => Err(error!(Intern, "the memory was not exposed region by region")),
        }
    }
}
