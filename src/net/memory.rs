//! Registered memory, and the keys by which peers read it.

use std::hash::{BuildHasher, RandomState};
use std::mem::ManuallyDrop;

use bytemuck::{Pod, Zeroable};

use super::objects::OwnedFid;
use super::sys::{Descriptor, Mr};

/// What a peer needs to read a [`MemoryRegion`] from its first byte. Offsets in bytes are added to `address`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteKey {
    pub key: u64,
    pub address: u64,
}

/// Registered memory. It stays so until its endpoint releases it.
pub struct MemoryRegion {
    /// Only its endpoint may close it, and that is known by `owner`.
    pub(super) registration: ManuallyDrop<Option<OwnedFid<Mr>>>,
    pub(super) owner: u64,
    pub(super) descriptor: Descriptor,
    pub key: RemoteKey,
}

// SAFETY: its pointers are used only through the endpoint, by whoever has that exclusively.
unsafe impl Send for MemoryRegion {}
// SAFETY: as above.
unsafe impl Sync for MemoryRegion {}

/// Keys that cannot be guessed, for providers that let us choose: a key is all that guards a region.
#[derive(Default)]
pub struct KeyGenerator {
    secret: RandomState,
    drawn: u64,
}

impl KeyGenerator {
    pub fn draw(&mut self, bytes: usize) -> u64 {
        self.drawn += 1;
        // One bit less, since all ones means that there is no key.
        self.secret.hash_one(self.drawn) >> (65 - 8 * bytes.clamp(1, 8))
    }

    /// Tells one endpoint's regions from another's.
    pub fn owner(&self) -> u64 {
        self.secret.hash_one(0_u64)
    }
}
