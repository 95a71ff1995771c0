//! Finds the address from which this host reaches others. Nothing is sent to them.

use std::ffi::{CString, c_char, c_int};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::ptr::{null, null_mut};
use std::{iter, slice};

use libc::addrinfo;

use crate::base::loader::function;

/// It is reserved for documentation, so only the default route leads there.
const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// The source of packets to the first of these hosts that has an address, or else that of the default route.
pub fn source_towards(hosts: &[&str]) -> Option<IpAddr> {
    let targets = hosts.iter().flat_map(|host| resolve(host).unwrap_or_default());
    targets.filter(|target| !target.is_loopback()).chain([ELSEWHERE.into()]).find_map(|target| {
        let any: IpAddr =
            if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        Some(socket.connect((target, 9)).and(socket.local_addr()).ok()?.ip())
    })
}

/// A host's addresses. Naming the resolver would make every static link warn.
fn resolve(host: &str) -> Option<Vec<IpAddr>> {
    type Resolve =
        unsafe extern "C" fn(*const c_char, *const c_char, *const addrinfo, *mut *mut addrinfo) -> c_int;
    let (host, mut list) = (CString::new(host).ok()?, null_mut());
    // SAFETY: both functions have these signatures. The list is read only until it is freed, and each entry has an
    // address of the length that it states.
    unsafe {
        let resolve: Resolve = function(libc::RTLD_DEFAULT, c"getaddrinfo")?;
        let free: unsafe extern "C" fn(*mut addrinfo) = function(libc::RTLD_DEFAULT, c"freeaddrinfo")?;
        (resolve(host.as_ptr(), null(), null(), &mut list) == 0).then_some(())?;
        let entries = iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref());
        let sockets = entries.map(|it| slice::from_raw_parts(it.ai_addr.cast(), it.ai_addrlen as usize));
        let addresses = sockets.filter_map(ip_address).collect();
        free(list);
        Some(addresses)
    }
}

/// The address in a `sockaddr`.
pub fn ip_address(socket: &[u8]) -> Option<IpAddr> {
    match c_int::from(u16::from_ne_bytes(*socket.first_chunk()?)) {
        libc::AF_INET => Some((*socket.get(4..)?.first_chunk::<4>()?).into()),
        libc::AF_INET6 => Some((*socket.get(8..)?.first_chunk::<16>()?).into()),
        _ => None,
    }
}
