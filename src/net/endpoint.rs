//! The endpoint: messages, reads, their completions, and the registration of memory.

use std::ffi::{c_char, c_int};
use std::mem::{ManuallyDrop, MaybeUninit, zeroed};
use std::os::fd::RawFd;
use std::ptr::null_mut;

use super::contexts::Contexts;
use super::library::Libfabric;
use super::memory::{KeyGenerator, MemoryRegion, RemoteKey};
use super::objects::{Objects, OwnedFid};
use super::provider::{InfoList, ProviderInfo};
use super::sys::*;
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::base::loader::text;
use crate::base::slab::Id;

/// The most completions that one poll takes.
const BATCH: usize = 32;
/// No provider's name for an endpoint is longer.
const LONGEST_NAME: usize = 256;

/// A peer, for the endpoint that it was inserted into.
#[derive(Clone, Copy, Debug, Default)]
pub struct FabricAddress(u64);

#[derive(Clone, Copy)]
pub enum OfiOperation {
    Send(FabricAddress),
    /// Of one message from any peer.
    Receive,
    /// From a region that a peer has exposed. The peer may have to poll meanwhile.
    Read(FabricAddress, RemoteKey),
}

/// The id of an operation that has ended, and the cause of its failure or the bytes that it has received. There is no id
/// for the failure of an injected message, or of the endpoint itself.
pub type CompletionEvent = (Option<Id>, Result<usize, String>);

/// A reliable endpoint without connections.
///
/// Starting an operation gives `Ok(false)` if the provider has no room or is still connecting: poll, and
/// try again.
pub struct OfiEndpoint {
    // Closed first, so that the provider has done with the contexts.
    objects: Objects,
    contexts: Contexts,
    keys: KeyGenerator,
    info: ProviderInfo,
    _list: InfoList,
    library: Libfabric,
}

// SAFETY: `FI_THREAD_DOMAIN` lets any thread use the objects, one at a time, and this is not `Sync`.
unsafe impl Send for OfiEndpoint {}

impl OfiEndpoint {
    /// # Safety
    /// The offer's list lives, and came from this library.
    pub(super) unsafe fn open(library: Libfabric, offer: &ProviderInfo) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (info, _list) = unsafe { offer.duplicate(library) }?;
        // SAFETY: the new list lives.
        let objects = unsafe { Objects::open(&library, &info) }?;
        Ok(Self { objects, contexts: <_>::default(), keys: <_>::default(), info, _list, library })
    }

    pub fn info(&self) -> &ProviderInfo {
        &self.info
    }

    /// What a peer inserts to reach this endpoint.
    pub fn name(&self) -> Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0; LONGEST_NAME], LONGEST_NAME);
        // SAFETY: the endpoint is open, and there is room for `len` bytes.
        let code = unsafe { call!(self.objects.ep.get(), cm.getname(name.as_mut_ptr(), &mut len)) };
        self.library.check("fi_getname", code)?;
        name.truncate(len);
        Ok(name)
    }

    /// Makes a peer known. Nothing is sent yet.
    pub fn insert(&mut self, name: &[u8]) -> Result<FabricAddress> {
        let ProviderInfo { provider, domain, .. } = &self.info;
        let foreign = || {
            let remedy = "set FI_PROVIDER and the provider's interface alike on all nodes";
            error!(Other, "a peer's address does not suit the provider {provider} on {domain}; {remedy}")
        };
        if name.len() > LONGEST_NAME || !self.info.name_is_text && name.len() != self.name()?.len() {
            return Err(foreign());
        }
        // The provider is not told the length, so it gets an aligned copy with zeros after it.
        let mut padded = [0_u64; LONGEST_NAME / 8 + 1];
        bytemuck::cast_slice_mut(&mut padded)[..name.len()].copy_from_slice(name);
        let (mut address, start) = (FI_ADDR_UNSPEC, padded.as_ptr());
        // Addresses in text come as an array of pointers.
        let names = if self.info.name_is_text { (&raw const start).cast() } else { start.cast() };
        // SAFETY: the vector is open, and the copy is longer than any address.
        let inserted =
            unsafe { call!(self.objects.av.get(), ops.insert(names, 1, &mut address, 0, null_mut())) };
        self.library.check("fi_av_insert", inserted)?;
        if inserted == 1 { Ok(FabricAddress(address)) } else { Err(foreign()) }
    }

    /// Sends a copy of a short message. No event follows, unless it fails.
    pub fn inject(&mut self, to: FabricAddress, bytes: &[u8]) -> Result<bool> {
        let len = bytes.len();
        ensure!(len <= self.info.max_inject, Intern, "{len} bytes are too many to inject");
        // SAFETY: the endpoint is open, and has done with the bytes when it returns.
        let code = unsafe { call!(self.objects.ep.get(), msg.inject(bytes.as_ptr(), len, to.0)) };
        self.started("fi_inject", code)
    }

    /// # Safety
    /// The bytes lie in `region`. Both are the endpoint's until the event with `id`, or until it is dropped.
    pub unsafe fn post(
        &mut self,
        operation: OfiOperation,
        bytes: *mut [u8],
        region: &MemoryRegion,
        id: Id,
    ) -> Result<bool> {
        let (start, len, desc) = (bytes.cast::<u8>(), bytes.len(), region.descriptor);
        let ProviderInfo { provider, max_transfer: most, .. } = &self.info;
        ensure!(len <= *most, Other, "the provider {provider} moves at most {most} bytes at once, not {len}");
        let context = self.contexts.take(id, matches!(operation, OfiOperation::Receive));
        let ep = self.objects.ep.get();
        // SAFETY: the caller's promise, and the endpoint is open.
        let (name, code) = unsafe {
            match operation {
                OfiOperation::Send(to) => ("fi_send", call!(ep, msg.send(start, len, desc, to.0, context))),
                OfiOperation::Receive => {
                    ("fi_recv", call!(ep, msg.recv(start, len, desc, FI_ADDR_UNSPEC, context)))
                }
                OfiOperation::Read(from, RemoteKey { key, address }) => {
                    ("fi_read", call!(ep, rma.read(start, len, desc, from.0, address, key, context)))
                }
            }
        };
        if code < 0 {
            // SAFETY: the provider has refused it.
            unsafe { self.contexts.give_back(context) };
        }
        self.started(name, code)
    }

    fn started(&self, name: &str, code: isize) -> Result<bool> {
        if code as c_int == -FI_EAGAIN {
            return Ok(false);
        }
        self.library.check(name, code as c_int).map(|()| true)
    }

    /// Makes progress, and appends a batch of what has ended. Gives the number of those that went well.
    pub fn poll(&mut self, events: &mut Vec<CompletionEvent>) -> usize {
        let mut batch = [const { MaybeUninit::<CqEntry>::uninit() }; BATCH];
        // SAFETY: the queue is open, with entries of this format.
        let count =
            unsafe { call!(self.objects.cq.get(), ops.read(batch.as_mut_ptr().cast(), BATCH)) } as c_int;
        if count < 0 && count != -FI_EAGAIN {
            events.extend(self.failure(count));
        }
        for entry in batch[..count.max(0) as usize].iter().map(MaybeUninit::as_ptr) {
            // SAFETY: the provider has filled in the context that `post` gave it, and for a receive the length.
            unsafe {
                let Some((id, is_receive)) = self.contexts.give_back((*entry).op_context) else { continue };
                events.push((Some(id), Ok(if is_receive { (*entry).len } else { 0 })));
            }
        }
        count.max(0) as usize
    }

    /// Takes one entry from the error queue, which holds up all completions until it is empty.
    #[cold]
    fn failure(&mut self, code: c_int) -> Option<CompletionEvent> {
        let broken = |name, code| self.library.check(name, code).err().map(|it| (None, Err(it.to_string())));
        if code != -FI_EAVAIL {
            return broken("fi_cq_read", code);
        }
        let cq = self.objects.cq.get();
        // SAFETY: zeros are a valid entry, and ask the provider to keep the details in a buffer of its own.
        let mut entry: CqErrEntry = unsafe { zeroed() };
        // SAFETY: the queue is open.
        match unsafe { call!(cq, ops.readerr(&mut entry, 0)) } as c_int {
            1.. => {}
            code if code == -FI_EAGAIN => return None,
            code => return broken("fi_cq_readerr", code),
        }
        let mut cause = self.library.explain(entry.err);
        if entry.prov_errno != 0 && entry.prov_errno.saturating_abs() != entry.err.saturating_abs() {
            let mut room = [0 as c_char; 256];
            let (code, data, last) = (entry.prov_errno, entry.err_data, room.len() - 1);
            // SAFETY: the details last until the next read, and the room's last byte stays zero.
            let details = unsafe { text(call!(cq, ops.strerror(code, data, room.as_mut_ptr(), last))) };
            cause = format!("{cause} ({details})");
        }
        let context = if self.contexts.holds(entry.op_context) { entry.op_context } else { null_mut() };
        // SAFETY: it is null or ours, and its operation has ended.
        let ended = unsafe { self.contexts.give_back(context) };
        Some((ended.map(|(id, _)| id), Err(cause)))
    }

    /// Becomes readable when there may be work, once [`Self::may_sleep`] has agreed. Some providers have none.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.objects.descriptor
    }

    /// Whether all further work will show on the descriptor. If not, poll and ask again. Always true without
    /// a descriptor, where sleep has to be short.
    pub fn may_sleep(&mut self) -> bool {
        let (fabric, mut queue) = (self.objects.fabric.get(), self.objects.cq.fid());
        // SAFETY: both are open, and a queue with a descriptor has a wait object.
        unsafe {
            let trywait = self.objects.descriptor.and((*(*fabric).ops).trywait);
            trywait.is_none_or(|trywait| trywait(fabric, &mut queue, 1) != -FI_EAGAIN)
        }
    }

    /// Prepares memory for this endpoint's operations, and with `exposed` for peers to read too. It is registered only
    /// as far as the provider's mode asks for that.
    ///
    /// # Safety
    /// The bytes stay mapped until the region is released.
    pub unsafe fn register(&mut self, start: *mut u8, len: usize, exposed: bool) -> Result<MemoryRegion> {
        let (mode, owner) = (self.info.mr_mode, self.keys.owner());
        if len == 0 || !exposed && mode & FI_MR_LOCAL == 0 {
            let (registration, key) = Default::default();
            return Ok(MemoryRegion { registration, owner, descriptor: null_mut(), key });
        }
        let reading = FI_SEND | if exposed { FI_REMOTE_READ } else { 0 };
        // SAFETY: the caller's promise. A device refuses to write to constants, which may still be sent.
        let registration = unsafe {
            self.pin(start, len, reading | FI_RECV | FI_READ).or_else(|_| self.pin(start, len, reading))
        };
        let registration = registration
            .map_err(|cause| error!(NoMem, "{len} bytes cannot be registered with the network: {cause}"))?;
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
        let (info, domain) = (&self.info, self.objects.domain.get());
        let register = |new| -> c_int {
            let mut codes = (0..TRIES).map(|_| {
                let key = if info.mr_mode & FI_MR_PROV_KEY == 0 { self.keys.draw(info.key_size) } else { 0 };
                // SAFETY: the domain is open, and the memory is mapped.
                unsafe { call!(domain, mr.reg(start, len, access, 0, key, 0, new, null_mut())) }
            });
            codes.find(|&code| code != -FI_ENOKEY).unwrap_or(-FI_ENOKEY)
        };
        // SAFETY: that is what `fi_mr_reg` does.
        let registration = unsafe { OwnedFid::open(&self.library, "fi_mr_reg", register) }?;
        if info.mr_mode & FI_MR_ENDPOINT != 0 {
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
