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
use crate::shm::hot::{self, Hold, Usage, whole_pages};

/// A shorter window is not worth a move.
const SHORTEST_MOVED: usize = 128 << 10;

/// Names exposed memory to other processes, which [open](Self::open) it. It is plain data, to be sent by any means.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    /// Where the memory is in its owner's process.
    pub address: usize,
    pub len: usize,
    /// Where others can map it, if they can, or else its whole pages. For [`Memory::Regions`] it is the directory.
    pub shared: SharedAddress,
    pub(super) control: SharedAddress,
}

/// What [`expose`] takes.
pub enum Memory {
    /// Contiguous memory of the program's. Others map it if it lies in the shared heap, and its whole pages if those
    /// can be moved.
    Buffer(Buffer<'static>),
    /// So many bytes of shared memory.
    Mapped(Mapped, usize),
    /// Whatever is [attached](Exposure::attached) later.
    Regions(MappedAs<RegionDirectory>),
}

/// While it exists, the holders of its key can access some memory. Those on this node flush before it is dropped.
pub struct Exposure {
    key: Key,
    _serving: (Option<Registration>, Option<Server>, Option<Hold>),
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
pub fn expose(memory: Memory, to_other_nodes: bool) -> Result<Exposure> {
    let (control, mut registration, mut attached, mut hold) =
        (RmaControl::own()?.mapping().shared_address(), None, None, None);
    let (address, len, shared) = match &memory {
        Memory::Buffer(buffer) => {
            let (address, len) = (address_of(buffer), buffer.len());
            let mut shared =
                if len > 0 { engine().job().heap().find_shared(address, len) } else { Zeroable::zeroed() };
            if len >= SHORTEST_MOVED && !shared.is_shared() {
                // SAFETY: the exposure keeps the buffer for as long as the hold.
                (shared, hold) = unsafe { move_pages(address..address + len) }.unwrap_or((shared, None));
            }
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
    let server =
        (len > 0 && (!shared.is_shared() || hold.is_some())).then(Server::of_private_memory).transpose()?;
    Ok(Exposure {
        key: Key { address, len, shared, control },
        _serving: (registration, server, hold),
        attached,
        memory,
    })
}

/// Moves the whole pages of a window into the job's memory, if that is safe, and says where they are.
///
/// # Safety
/// The range is the program's memory until the hold is dropped.
#[cold]
unsafe fn move_pages(range: std::ops::Range<usize>) -> Option<(SharedAddress, Option<Hold>)> {
    let pages = whole_pages(&range);
    // SAFETY: the caller's promise.
    let moved = unsafe { hot::share(engine().job(), pages.clone(), Usage::Window) }?;
    Some((SharedAddress::of_moved(moved.offset, pages.len()), moved.hold))
}

/// Maps shared memory of a process on this node.
pub fn map(owner: Peer, address: SharedAddress) -> Result<Mapped> {
    Mapped::open(engine().memory_of(owner).memory(), address)
}
