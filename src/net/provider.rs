//! Asks libfabric what it offers, and chooses a provider and an interface.

use std::ffi::c_int;
use std::net::IpAddr;
use std::ptr::{null, null_mut};
use std::{env, iter, slice};

use super::library::{Libfabric, text};
use super::sys::*;
use crate::base::error::{ensure, error};
use crate::base::{Error, Result};

/// These reach no other node, or are meant for testing, or cannot carry a long message.
const UNFIT: [&str; 6] = ["shm", "sm2", "udp", "sockets", "ofi_rxd", "efa-direct"];

/// A list of `fi_info` that is ours to free.
pub struct InfoList(*mut FiInfo, Libfabric);

impl InfoList {
    fn entries(&self) -> impl Iterator<Item = ProviderInfo> {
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
    fabric: String,
    /// The interface or device.
    pub domain: String,
    address: Option<IpAddr>,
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

    fn is_fit(&self) -> bool {
        !self.provider.split(';').chain([&*self.fabric]).any(|name| UNFIT.contains(&name))
    }

    /// By how many bytes its interface's name is longer than the start that the user has given. `None` if it
    /// starts otherwise: for a name that none has, tcp offers all.
    fn extra_name_len(&self) -> Option<usize> {
        let is_tcp = self.provider.split(';').next() == Some("tcp");
        let Some(name) = env::var_os("FI_TCP_IFACE").filter(|_| is_tcp) else { return Some(0) };
        self.domain.as_bytes().strip_prefix(name.as_encoded_bytes()).map(<[u8]>::len)
    }
}

/// The address in a `sockaddr`.
fn ip_address(socket: &[u8]) -> Option<IpAddr> {
    match c_int::from(u16::from_ne_bytes(*socket.first_chunk()?)) {
        libc::AF_INET => Some((*socket.get(4..)?.first_chunk::<4>()?).into()),
        libc::AF_INET6 => Some((*socket.get(8..)?.first_chunk::<16>()?).into()),
        _ => None,
    }
}

/// Orders a provider's interfaces, the best first.
pub fn interface_order(address: Option<IpAddr>, loopback: bool) -> impl Ord {
    address.map(|address| {
        let link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        (address.is_loopback() != loopback, link_local, address.is_ipv6())
    })
}

/// Takes the first fit provider, since libfabric lists the fastest first, and its best interface. The list holds
/// that entry.
pub fn choose(library: Libfabric, loopback: bool, narrowing: &[String]) -> Result<(ProviderInfo, InfoList)> {
    let list = query(library)?;
    let (fit, unfit): (Vec<_>, Vec<_>) = list.entries().partition(ProviderInfo::is_fit);
    let provider = fit.first().map(|first| first.provider.clone());
    let own = fit.into_iter().filter(|it| Some(&it.provider) == provider.as_ref());
    let info = own
        .filter(|it| it.extra_name_len().is_some())
        .min_by_key(|it| (it.extra_name_len() != Some(0), interface_order(it.address, loopback)))
        .ok_or_else(|| none_usable(&unfit, narrowing))?;
    Ok((info, list))
}

/// The providers that a job could use, the one that it would first. `None` if libfabric does not load.
pub fn providers(file: Option<&std::ffi::OsStr>) -> Option<Vec<String>> {
    let list = query(Libfabric::load(file).ok()?).ok()?;
    let names = list.entries().filter(ProviderInfo::is_fit).map(|info| info.provider);
    Some(indexmap::IndexSet::<_, rustc_hash::FxBuildHasher>::from_iter(names).into_iter().collect())
}

/// Lists all that has reliable messages and reads, within the modes that this module honors.
fn query(library: Libfabric) -> Result<InfoList> {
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

/// The user's variables that narrow what libfabric offers, for the error if nothing is left.
pub fn narrowing() -> Vec<String> {
    let narrows = |name: &str| name == "FI_PROVIDER" || name.starts_with("FI_") && name.ends_with("_IFACE");
    env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(narrows))
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .collect()
}

fn none_usable(unfit: &[ProviderInfo], narrowing: &[String]) -> Error {
    let mut names: Vec<_> = unfit.iter().map(|it| &*it.provider).collect();
    names.sort_unstable();
    names.dedup();
    let passed_over = (!names.is_empty()).then(|| format!(" (rmpi does not use {})", names.join(", ")));
    let passed_over = passed_over.unwrap_or_default();
    let remedy = match narrowing.is_empty() {
        true => "see what `fi_info -t FI_EP_RDM` lists, and that a network interface is up".into(),
        false => format!("change or unset {}", narrowing.join(" and ")),
    };
    error!(Other, "libfabric has no usable provider for messages between nodes{passed_over}; {remedy}")
}
