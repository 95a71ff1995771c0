//! Puts libfabric's offers in order, and opens the best that works.

use std::cell::LazyCell;
use std::ffi::OsStr;
use std::net::IpAddr;
use std::{env, fs};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::endpoint::OfiEndpoint;
use super::environment::ProviderEnvironment;
use super::library::Libfabric;
use super::provider::{InfoList, ProviderInfo, query};
use super::route::source_towards;
use crate::base::error::{ensure, error};
use crate::base::{Error, Result};

/// Whom an endpoint is to reach, and from where.
#[derive(Default)]
pub struct Reach<'a> {
    pub peers: usize,
    /// A few of the other hosts. There are none if all peers are on this one.
    pub hosts: &'a [&'a str],
    /// Whether a list of CPUs, as the kernel writes it, has all that the process runs on.
    pub runs_within: Option<&'a dyn Fn(&str) -> bool>,
}

/// The ways to open an endpoint that have not failed, the best first.
pub struct Offers {
    /// They lie in `_list`.
    left: Vec<ProviderInfo>,
    /// Why each of the others has.
    pub failures: Vec<String>,
    peers: usize,
    _list: InfoList,
    library: Libfabric,
}

impl Offers {
    /// Loads `library`, or else the system's libfabric. It lists the fastest provider first.
    pub fn find(library: Option<&OsStr>, reach: &Reach<'_>) -> Result<Self> {
        let (narrowing, peers) = (narrowing(), reach.peers);
        let prepared = ProviderEnvironment::new(peers);
        let library = Libfabric::load(library)?;
        let list = query(library)?;
        drop(prepared);
        let (mut left, unfit): (Vec<_>, Vec<_>) = list.entries().partition(ProviderInfo::is_fit);
        left.retain(|offer| offer.extra_name_len().is_some());
        if left.is_empty() {
            return Err(none_usable(&unfit, &narrowing));
        }
        sort(&mut left, reach);
        Ok(Self { left, failures: Vec::new(), peers, _list: list, library })
    }

    /// The providers that are left, the best first.
    pub fn providers(&self) -> Vec<&str> {
        providers(&self.left).into_iter().collect()
    }

    /// Opens the best offer of a `preferred` provider, or else of any, whose endpoint `prepare` accepts.
    pub fn open<T>(
        &mut self,
        preferred: impl Fn(&str) -> bool,
        prepare: impl Fn(OfiEndpoint) -> Result<T>,
    ) -> Result<T> {
        let _prepared = ProviderEnvironment::new(self.peers);
        loop {
            let causes = self.failures.join("; ");
            ensure!(!self.left.is_empty(), Other, "libfabric opens no endpoint: {causes}");
            let at = self.left.iter().position(|offer| preferred(&offer.provider)).unwrap_or(0);
            // SAFETY: the offer lies in this library's list.
            match unsafe { OfiEndpoint::open(self.library, &self.left[at]) }.and_then(&prepare) {
                Ok(prepared) => return Ok(prepared),
                Err(cause) => {
                    let ProviderInfo { provider, domain, .. } = self.left.remove(at);
                    let failure = format!("{provider} fails on {domain} ({cause})");
                    self.failures.extend((!self.failures.contains(&failure)).then_some(failure));
                }
            }
        }
    }
}

fn providers(offers: &[ProviderInfo]) -> IndexSet<&str, FxBuildHasher> {
    offers.iter().map(|offer| &*offer.provider).collect()
}

/// Orders each provider's interfaces. Of those that are alike, sockets take the one that leads to the other hosts, and
/// devices the nearest in the fabric of the first.
fn sort(offers: &mut [ProviderInfo], reach: &Reach<'_>) {
    let listed = Vec::from_iter(providers(offers).into_iter().map(str::to_owned));
    let rough = |offer: &ProviderInfo| {
        let provider = listed.iter().position(|name| *name == offer.provider);
        (provider, offer.extra_name_len() != Some(0), address_order(offer.address, reach.hosts.is_empty()))
    };
    offers.sort_by_key(rough);
    // A resolver may be slow, so it is asked only where there is a choice.
    let source = LazyCell::new(|| source_towards(reach.hosts));
    for alike in offers.chunk_by_mut(|one, other| rough(one) == rough(other)) {
        let (fabric, has_choice) =
            (alike[0].fabric.clone(), alike.iter().any(|it| it.domain != alike[0].domain));
        alike.sort_by_cached_key(|offer| match offer.is_over_sockets() {
            true => has_choice && !reach.hosts.is_empty() && offer.address != *source,
            false => offer.fabric != fabric || !is_near(&offer.domain, reach),
        });
    }
}

/// Orders a provider's addresses, the best first. verbs also lists each device without one, which fails on RoCE.
pub fn address_order(address: Option<IpAddr>, loopback: bool) -> impl Ord {
    let kind = address.map(|address| {
        let link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        (address.is_loopback() != loopback, link_local, address.is_ipv6())
    });
    (kind.is_none(), kind)
}

fn is_near(domain: &str, reach: &Reach<'_>) -> bool {
    // Some providers append a kind of endpoint to the device's name.
    let device = domain.split('-').next().unwrap_or_default();
    let cpus = |class| fs::read_to_string(format!("/sys/class/{class}/{device}/device/local_cpulist")).ok();
    let cpus = ["infiniband", "cxi"].into_iter().find_map(cpus);
    cpus.zip(reach.runs_within).is_some_and(|(cpus, runs_within)| runs_within(&cpus))
}

/// The user's variables that narrow what libfabric offers, for the error if nothing is left.
fn narrowing() -> Vec<String> {
    let narrows = |name: &str| name == "FI_PROVIDER" || name.starts_with("FI_") && name.ends_with("_IFACE");
    env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(narrows))
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .collect()
}

fn none_usable(unfit: &[ProviderInfo], narrowing: &[String]) -> Error {
    let names = Vec::from_iter(providers(unfit));
    let passed_over = (!names.is_empty()).then(|| format!(" (rmpi does not use {})", names.join(", ")));
    let passed_over = passed_over.unwrap_or_default();
    let remedy = match narrowing.is_empty() {
        true => "see what `fi_info -t FI_EP_RDM` lists, and that a network interface is up".into(),
        false => format!("change or unset {}", narrowing.join(" and ")),
    };
    error!(Other, "libfabric has no usable provider for messages between nodes{passed_over}; {remedy}")
}
