//! Asks libfabric what it offers, and reads its answer.

use std::ffi::c_int;
use std::net::IpAddr;
use std::ptr::{null, null_mut};
use std::{env, iter, slice};

use super::library::Libfabric;
use super::route::ip_address;
use super::sys::*;
use crate::base::Result;
use crate::base::error::{ensure, error};
use crate::base::loader::text;

/// These reach no other node, or are meant for testing, or cannot carry a long message.
const UNFIT: [&str; 6] = ["shm", "sm2", "udp", "sockets", "ofi_rxd", "efa-direct"];

/// A list of `fi_info` that is ours to free.
pub struct InfoList(*mut FiInfo, Libfabric);

impl InfoList {
    pub fn entries(&self) -> impl Iterator<Item = ProviderInfo> {
        let listed = |info: *mut FiInfo| (!info.is_null()).then_some(info);
        // SAFETY: these are the entries of the list, which lives.
        let entries = iter::successors(listed(self.0), move |&info| listed(unsafe { (*info).next }));
        // SAFETY: as above.
        entries.map(|info| unsafe { ProviderInfo::read(info) })
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is null or came from this library, and nothing points into it any more.
        unsafe { (self.1.freeinfo)(self.0) }
    }
}

/// One way to open an endpoint.
pub struct ProviderInfo {
    pub(super) entry: *mut FiInfo,
    /// Such as `tcp;ofi_rxm`.
    pub provider: String,
    /// Endpoints reach each other only within one.
    pub(super) fabric: String,
    /// The interface or device.
    pub domain: String,
    pub(super) address: Option<IpAddr>,
    pub name_is_text: bool,
    pub av_type: c_int,
    pub mr_mode: c_int,
    pub key_size: usize,
    /// The longest message that can be injected, and the longest message or read.
    pub max_inject: usize,
    pub max_transfer: usize,
    pub max_sends: usize,
    pub max_receives: usize,
}

impl ProviderInfo {
    /// # Safety
    /// `info` is an entry of a list from `fi_getinfo`.
    unsafe fn read(info: *mut FiInfo) -> Self {
        // SAFETY: such an entry has all its attributes, and an address of the length that it states.
        unsafe {
            let entry = &*info;
            let (fabric, domain) = (&*entry.fabric_attr, &*entry.domain_attr);
            let is_ip = matches!(entry.addr_format, FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6);
            let socket = (is_ip && !entry.src_addr.is_null())
                .then(|| slice::from_raw_parts(entry.src_addr, entry.src_addrlen));
            Self {
                entry: info,
                provider: text(fabric.prov_name),
                fabric: text(fabric.name),
                domain: text(domain.name),
                address: socket.and_then(ip_address),
                name_is_text: entry.addr_format == FI_ADDR_STR,
                av_type: domain.av_type,
                mr_mode: domain.mr_mode,
                key_size: domain.mr_key_size,
                max_inject: (*entry.tx_attr).inject_size,
                max_transfer: (*entry.ep_attr).max_msg_size,
                max_sends: (*entry.tx_attr).size,
                max_receives: (*entry.rx_attr).size,
            }
        }
    }

    pub(super) fn is_fit(&self) -> bool {
        !self.provider.split(';').chain([&*self.fabric]).any(|name| UNFIT.contains(&name))
    }

    /// The provider below any layer over it.
    fn core(&self) -> &str {
        self.provider.split(';').next().unwrap_or_default()
    }

    pub fn is_over_sockets(&self) -> bool {
        matches!(self.core(), "tcp" | "net")
    }

    /// Whether its wait descriptor is known to fire by itself. That of psm2 and psm3 does only while somebody polls.
    pub fn wakes_sleepers(&self) -> bool {
        self.is_over_sockets() || self.core() == "verbs"
    }

    /// By how many bytes its interface's name is longer than the start that the user has given. `None` if it
    /// starts otherwise: for a name that none has, tcp offers all.
    pub(super) fn extra_name_len(&self) -> Option<usize> {
        let Some(name) = env::var_os("FI_TCP_IFACE").filter(|_| self.core() == "tcp") else { return Some(0) };
        self.domain.as_bytes().strip_prefix(name.as_encoded_bytes()).map(<[u8]>::len)
    }

    /// The same entry in a list of its own.
    ///
    /// # Safety
    /// Its list lives, and came from this library.
    pub(super) unsafe fn duplicate(&self, library: Libfabric) -> Result<(Self, InfoList)> {
        // SAFETY: the caller's promise.
        let list = InfoList(unsafe { (library.dupinfo)(self.entry) }, library);
        let copy = list.entries().next();
        Ok((copy.ok_or_else(|| error!(NoMem, "libfabric is out of memory"))?, list))
    }
}

/// Lists all that has reliable messages and reads, within the modes that this module honors.
pub fn query(library: Libfabric) -> Result<InfoList> {
    // SAFETY: with null it allocates an empty entry.
    let hints = InfoList(unsafe { (library.dupinfo)(null()) }, library);
    ensure!(!hints.0.is_null(), NoMem, "libfabric is out of memory");
    let mut list = InfoList(null_mut(), library);
    // SAFETY: the empty entry has all its attributes, and is ours.
    let code = unsafe {
        let wanted = &mut *hints.0;
        wanted.caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_READ | FI_REMOTE_READ;
        wanted.mode = FI_CONTEXT | FI_CONTEXT2;
        (*wanted.ep_attr).r#type = FI_EP_RDM;
        let domain = &mut *wanted.domain_attr;
        domain.threading = FI_THREAD_DOMAIN;
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        (library.getinfo)(library.version, null(), null(), 0, hints.0, &mut list.0)
    };
    if code != -FI_ENODATA {
        library.check("fi_getinfo", code)?;
    }
    Ok(list)
}
