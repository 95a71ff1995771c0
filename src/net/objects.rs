//! Opens the libfabric objects that make an endpoint, and closes them in the reverse order.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::ptr::{NonNull, null_mut};

use super::library::Libfabric;
use super::provider::ProviderInfo;
use super::sys::*;
use crate::base::Result;
use crate::base::error::error;

/// An open object. `T` starts with a [`Fid`].
pub struct OwnedFid<T>(NonNull<T>);

impl<T> OwnedFid<T> {
    /// # Safety
    /// `open` stores a new object where it is told to, unless it returns an error.
    pub unsafe fn open(api: &Libfabric, name: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        let mut object = null_mut();
        api.check(name, open(&mut object))?;
        NonNull::new(object).map(Self).ok_or_else(|| error!(Intern, "libfabric's {name} opened nothing"))
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> *mut Fid {
        self.get().cast()
    }

    /// # Safety
    /// `other` stays open for as long as this does.
    pub unsafe fn bind<U>(&self, other: &OwnedFid<U>, flags: u64) -> c_int {
        // SAFETY: both are open.
        unsafe { call!(self.fid(), ops.bind(other.fid(), flags)) }
    }

    pub fn enable(&self) -> c_int {
        // SAFETY: it is open, and the command has no argument.
        unsafe { call!(self.fid(), ops.control(FI_ENABLE, null_mut())) }
    }
}

impl<T> Drop for OwnedFid<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again. One that others still need refuses, and is leaked.
        unsafe { call!(self.fid(), ops.close()) };
    }
}

/// The fields are dropped in this order.
pub struct Objects {
    pub ep: OwnedFid<Ep>,
    pub av: OwnedFid<Av>,
    pub cq: OwnedFid<Cq>,
    pub domain: OwnedFid<Domain>,
    pub fabric: OwnedFid<FidFabric>,
    pub descriptor: Option<RawFd>,
}

impl Objects {
    /// # Safety
    /// The provider's list lives, and came from this library.
    pub unsafe fn open(library: &Libfabric, provider: &ProviderInfo) -> Result<Self> {
        let (info, none) = (provider.entry, null_mut());
        // SAFETY: each call gets open objects and complete attributes, and what is bound is dropped later.
        unsafe {
            let fabric =
                OwnedFid::open(library, "fi_fabric", |new| (library.fabric)((*info).fabric_attr, new, none))?;
            let domain =
                OwnedFid::open(library, "fi_domain", |new| call!(fabric.get(), ops.domain(info, new, none)))?;
            let queue = |wait_obj| {
                let size = provider.max_sends.saturating_add(provider.max_receives).min(1 << 14);
                let mut attr = CqAttr { size, _flags: 0, format: FI_CQ_FORMAT_MSG, wait_obj, _rest: [0; 2] };
                OwnedFid::open(library, "fi_cq_open", |new| {
                    call!(domain.get(), ops.cq_open(&mut attr, new, none))
                })
            };
            let (cq, waits) = match provider.wakes_sleepers().then(|| queue(FI_WAIT_FD)) {
                Some(Ok(cq)) => (cq, (*(*fabric.get()).ops).trywait.is_some()),
                _ => (queue(FI_WAIT_NONE)?, false),
            };
            let mut attr = AvAttr { r#type: provider.av_type, _rest: [0; 5] };
            let av = OwnedFid::open(library, "fi_av_open", |new| {
                call!(domain.get(), ops.av_open(&mut attr, new, none))
            })?;
            let ep = OwnedFid::open(library, "fi_endpoint", |new| {
                call!(domain.get(), ops.endpoint(info, new, none))
            })?;
            library.check("fi_ep_bind", ep.bind(&av, 0))?;
            library.check("fi_ep_bind", ep.bind(&cq, FI_SEND | FI_RECV))?;
            library.check("fi_enable", ep.enable())?;
            let mut fd: RawFd = -1;
            let found = waits && call!(cq.fid(), ops.control(FI_GETWAIT, (&raw mut fd).cast())) == 0;
            Ok(Self { ep, av, cq, domain, fabric, descriptor: (found && fd >= 0).then_some(fd) })
        }
    }
}
