//! Registers memory, as far as the provider's mode asks for it.

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use bytemuck::{Pod, Zeroable};

use super::endpoint::OfiEndpoint;
use super::objects::OwnedFid;
use super::sys::*;
use crate::base::Result;
use crate::base::error::error;

/// What a peer needs to read a [`MemoryRegion`] from its first byte. Offsets in bytes are added to `address`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteKey {
    pub key: u64,
    pub address: u64,
}

/// Registered memory. It stays so until [`OfiEndpoint::release`].
pub struct MemoryRegion {
    /// Only its endpoint may close it, and that is known by `owner`.
    registration: ManuallyDrop<Option<OwnedFid<Mr>>>,
    owner: u64,
    pub(super) descriptor: Descriptor,
    key: RemoteKey,
}

// SAFETY: its pointers are used only through the endpoint, by whoever has that exclusively.
unsafe impl Send for MemoryRegion {}
// SAFETY: as above.
unsafe impl Sync for MemoryRegion {}

impl MemoryRegion {
    pub fn key(&self) -> RemoteKey {
        self.key
    }
}

/// Keys that cannot be guessed, for providers that let us choose: a key is all that guards a region.
#[derive(Default)]
pub struct KeyGenerator {
    secret: RandomState,
    drawn: u64,
}

impl KeyGenerator {
    fn draw(&mut self, bytes: usize) -> u64 {
        self.drawn += 1;
        // One bit less, since all ones means that there is no key.
        self.secret.hash_one(self.drawn) >> (65 - 8 * bytes.clamp(1, 8))
    }

    /// Tells one endpoint's regions from another's.
    fn owner(&self) -> u64 {
        self.secret.hash_one(0_u64)
    }
}

impl OfiEndpoint {
    /// Prepares memory for this endpoint's operations, and with `exposed` for peers to read too.
    ///
    /// # Safety
    /// The bytes stay mapped until the region is released.
    pub unsafe fn register(&mut self, start: *mut u8, len: usize, exposed: bool) -> Result<MemoryRegion> {
        let (mode, owner) = (self.choice.provider_info.mr_mode, self.keys.owner());
        if len == 0 || !exposed && mode & FI_MR_LOCAL == 0 {
            let registration = ManuallyDrop::new(None);
            return Ok(MemoryRegion {
                registration,
                owner,
                descriptor: null_mut(),
                key: RemoteKey::default(),
            });
        }
        let reading = FI_SEND | if exposed { FI_REMOTE_READ } else { 0 };
        // SAFETY: the caller's promise. A device refuses to write to constants, which may still be sent.
        let registration = unsafe {
            self.pin(start, len, reading | FI_RECV | FI_READ).or_else(|_| self.pin(start, len, reading))
        };
        let registration = registration.map_err(|cause| {
            error!(NoMem, "{len} bytes cannot be registered with the network (see `ulimit -l`): {cause}")
        })?;
        // SAFETY: it is open and enabled, so these have their final values.
        let (descriptor, key) = unsafe { ((*registration.get()).mem_desc, (*registration.get()).key) };
        let address = if mode & FI_MR_VIRT_ADDR == 0 { 0 } else { start as u64 };
        let registration = ManuallyDrop::new(Some(registration));
        Ok(MemoryRegion { registration, owner, descriptor, key: RemoteKey { key, address } })
    }

    /// # Safety
    /// As for [`Self::register`].
    unsafe fn pin(&mut self, start: *mut u8, len: usize, access: u64) -> Result<OwnedFid<Mr>> {
        /// Short keys may collide.
        const TRIES: usize = 64;
        let (offer, domain) = (&self.choice.provider_info, self.objects.domain.get());
        let register = |new| -> c_int {
            let mut codes = (0..TRIES).map(|_| {
                let key =
                    if offer.mr_mode & FI_MR_PROV_KEY == 0 { self.keys.draw(offer.key_size) } else { 0 };
                // SAFETY: the domain is open, and the memory is mapped.
                unsafe { call!(domain, mr.reg(start, len, access, 0, key, 0, new, null_mut())) }
            });
            codes.find(|&code| code != -FI_ENOKEY).unwrap_or(-FI_ENOKEY)
        };
        // SAFETY: that is what `fi_mr_reg` does.
        let registration = unsafe { OwnedFid::open(&self.library, "fi_mr_reg", register) }?;
        if offer.mr_mode & FI_MR_ENDPOINT != 0 {
            // SAFETY: a region is only closed through its open endpoint.
            self.library.check("fi_mr_bind", unsafe { registration.bind(&self.objects.ep, 0) })?;
            self.library.check("fi_mr_enable", registration.enable())?;
        }
        Ok(registration)
    }

    /// Ends a registration of this endpoint's. A peer that reads it afterwards fails.
    pub fn release(&mut self, region: MemoryRegion) {
        if region.registration.is_some() && region.owner == self.keys.owner() {
            drop(ManuallyDrop::into_inner(region.registration));
        }
    }
}
