//! How the ranks of all nodes come to open one provider.
//!
//! Each opens its best, and publishes a [`Proposal`] with its address. Usually all have the same. Otherwise each draws
//! the same conclusion from the same table, and tries again. Every second round at least drops a provider.

use std::hash::BuildHasher;
use std::io::Write;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxBuildHasher;

use super::links::Links;
use crate::base::error::error;
use crate::base::{Error, Peer, Result};
use crate::job::Membership;
use crate::net::{Offers, Reach, active_rdma_device};
use crate::runtime::Engine;
use crate::topo::CpuSet;

/// Each of these has a bit of its own in a set of providers. Others share the upper half.
const PROVIDERS: [&str; 13] = [
    "cxi",
    "efa",
    "gni",
    "lnx",
    "net",
    "net;ofi_rxm",
    "opx",
    "psm2",
    "psm3",
    "tcp",
    "tcp;ofi_rxm",
    "ucx",
    "verbs;ofi_rxm",
];

fn bit(provider: &str) -> u64 {
    let known = PROVIDERS.iter().position(|&name| name == provider);
    1 << known.unwrap_or_else(|| 32 + FxBuildHasher.hash_one(provider) as usize % 32)
}

/// What a rank publishes in front of its endpoint's name.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Proposal {
    /// The set of its provider, and that of all that have not failed there.
    opened: u64,
    offered: u64,
    /// Whether its node has an RDMA device.
    has_rdma: u64,
}

/// The name of a peer's endpoint.
pub fn endpoint_name(job: &Membership, peer: Peer) -> Vec<u8> {
    job.memory.addresses()[peer.index()].get().split_off(size_of::<Proposal>())
}

fn proposals(job: &Membership) -> impl Iterator<Item = Proposal> + Clone {
    job.memory.addresses().iter().map(|slot| slot.start())
}

/// The providers of which to open one next. `None` if all have opened the same.
fn next_choice(mut all: impl Iterator<Item = Proposal>) -> Option<u64> {
    let first = all.next()?;
    let (opened, common) = all.fold((first.opened, first.offered), |(opened, common), it| {
        (opened | it.opened, common & it.offered)
    });
    (opened != first.opened).then_some(if common & first.opened == 0 { common } else { first.opened })
}

/// Opens this rank's endpoint, and waits until all ranks have theirs on the same provider.
pub fn open_links(engine: &'static Engine) -> Result<Links> {
    let job = engine.job();
    let here = |cause| error!(Other, "on {}, {cause}", job.locality.host(job.locality.here()));
    let (mut offers, device) = (find_offers(job).map_err(here)?, active_rdma_device());
    let (mut choice, mut kept) = (u64::MAX, None);
    loop {
        let is_chosen = |provider: &str| bit(provider) & choice != 0;
        let links = match kept.filter(|links: &Links| is_chosen(&links.endpoint.info().provider)) {
            Some(links) => links,
            None => offers.open(is_chosen, |endpoint| Links::new(engine, endpoint)).map_err(here)?,
        };
        let offered = offers.providers().into_iter().fold(0, |set, provider| set | bit(provider));
        let (opened, has_rdma) = (bit(&links.endpoint.info().provider), device.is_some().into());
        let proposal = Proposal { opened, offered, has_rdma };
        job.exchange_addresses(&[bytemuck::bytes_of(&proposal), &links.endpoint.name()?].concat())?;
        match next_choice(proposals(job)) {
            None => {
                let is_slow =
                    links.endpoint.info().is_over_sockets() && std::env::var_os("FI_PROVIDER").is_none();
                device.filter(|_| is_slow).inspect(|device| warn_of_sockets(job, device, &offers));
                return Ok(links);
            }
            Some(0) => return Err(nothing_in_common(job, &offers)),
            Some(next) => (choice, kept) = (next, Some(links)),
        }
        // Nobody may publish again while another reads the table.
        job.fence();
    }
}

fn find_offers(job: &Membership) -> Result<Offers> {
    const HOSTS_TO_RESOLVE: usize = 2;
    let (locality, is_virtual) = (&job.locality, job.settings.virtual_nodes.is_some());
    let others = (1..locality.nodes()).map(|step| locality.host((locality.here() + step) % locality.nodes()));
    let hosts = others.filter_map(|login| login.rsplit('@').next()).filter(|_| !is_virtual);
    let hosts = Vec::from_iter(hosts.take(HOSTS_TO_RESOLVE));
    let binding = locality.binding(Peer(job.rank as u32));
    let runs_within = |list: &str| list.parse().is_ok_and(|cpus: CpuSet| cpus.includes(binding));
    let reach =
        Reach { peers: job.size - locality.ranks_here(), hosts: &hosts, runs_within: Some(&runs_within) };
    Offers::find(job.settings.libfabric.as_deref(), &reach)
}

/// A rank's host, and the providers that work there.
fn describe(job: &Membership, rank: usize, offered: u64) -> String {
    let names = Vec::from_iter(PROVIDERS.into_iter().filter(|name| bit(name) & offered != 0));
    let names = if names.is_empty() { "another provider".into() } else { names.join(" and ") };
    format!("{} has {names}", job.locality.host(job.locality.node(Peer(rank as u32))))
}

fn nothing_in_common(job: &Membership, offers: &Offers) -> Error {
    let (mut common, mut facts) = (u64::MAX, Vec::new());
    for (rank, Proposal { offered, .. }) in proposals(job).enumerate() {
        facts.extend((common & offered != common).then(|| describe(job, rank, offered)));
        common &= offered;
    }
    facts.extend(offers.failures.iter().map(|failure| format!("here {failure}")));
    error!(Other, "no provider of libfabric works on all nodes: {}", facts.join("; "))
}

/// Of the ranks with a device, the one with the fewest providers says it, since it is likely to know the cause.
fn warn_of_sockets(job: &Membership, device: &str, offers: &Offers) {
    let fewest = |only_rdma: bool| {
        let ranks = proposals(job).enumerate().filter(|(_, it)| it.has_rdma != 0 || !only_rdma);
        ranks.min_by_key(|(_, it)| it.offered.count_ones())
    };
    let (Some((speaker, _)), Some((rank, poorest))) = (fewest(true), fewest(false)) else { return };
    if speaker == job.rank {
        let cause = offers.failures.first().cloned().unwrap_or_else(|| describe(job, rank, poorest.offered));
        let line = format!(
            "rmpi: warning: the job runs over TCP, though {} has the RDMA device {device}: {cause}; \
             FI_PROVIDER=tcp chooses that without a warning\n",
            job.locality.host(job.locality.here())
        );
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(512))]

        /// Each rank lists some providers in an order of its own, and some of those fail to open.
        #[test]
        fn ranks_agree_just_if_some_provider_works_on_all(
            ranks in prop::collection::vec((subsequence(vec![1, 2, 4, 8], 1..=4).prop_shuffle(), 0..16_u64), 1..5),
        ) {
            let set = |listed: &[u64]| listed.iter().sum::<u64>();
            let mut ranks = Vec::from_iter(ranks.into_iter().map(|(listed, fails)| {
                let fails = fails & !listed[listed.len() - 1];
                (listed, fails)
            }));
            let works = ranks.iter().fold(u64::MAX, |common, (listed, fails)| common & set(listed) & !fails);
            let (mut choice, mut rounds) = (Some(u64::MAX), 0..10);
            while let Some(chosen @ 1..) = choice {
                prop_assert!(rounds.next().is_some());
                let open = |(listed, fails): &mut (Vec<u64>, u64)| loop {
                    let at = listed.iter().position(|provider| provider & chosen != 0).unwrap_or(0);
                    if listed[at] & *fails == 0 {
                        break Proposal { opened: listed[at], offered: set(listed), has_rdma: 0 };
                    }
                    listed.remove(at);
                };
                choice = next_choice(ranks.iter_mut().map(open));
            }
            prop_assert_eq!(choice.is_none(), works != 0);
        }
    }
}
