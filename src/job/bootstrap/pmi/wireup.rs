//! The start of a node proxy: it admits its node's ranks, learns of the other nodes, and hands out the job's memory.

use std::collections::hash_map::{Entry, HashMap};
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::gethostname;
use serde::{Deserialize, Serialize};

use super::config::{JobConfig, host_identity};
use super::connection::{Kvs, PmiConnection, deadline};
use super::proxy::{LocalRank, NodeProxy};
use crate::base::{Result, ensure, error};
use crate::job::control::socket::readable;
use crate::job::control::{admission, codec};
use crate::job::wait_graph::rank_list;
use crate::job::{CallerIntent, JobInfo, JobMemory, JoinRequest, Listener, RankLink, placement};
use crate::topo::{CpuSet, Locality, affinity};

/// What a proxy tells the others of its node.
#[derive(Serialize, Deserialize)]
struct NodeSummary {
    host: String,
    identity: u64,
    /// Of its machine and bindings. Most nodes are alike, so others fetch those once for each digest.
    digest: u64,
}

/// The whole life of the proxy of node `here`. `first` is readable once the rank that forked it has ended.
pub fn run(socket: OwnedFd, first: OwnedFd, kvs: &Kvs, config: JobConfig, here: u32) {
    let mut listener = Listener::new(socket);
    listener.jobs.insert(0, config.address(here));
    let mut proxy = NodeProxy { config, here, ranks: Vec::new() };
    match admit(&mut proxy, listener, first, kvs).and_then(|()| welcome(&mut proxy)) {
        Ok(memory) => proxy.serve(&memory),
        Err(error) => proxy.refuse(&error),
    }
}

fn admit(proxy: &mut NodeProxy, mut listener: Listener, first: OwnedFd, kvs: &Kvs) -> Result<()> {
    let failed = |cause: Errno| error!(Other, "its node's steward cannot admit a rank: {}", cause.desc());
    let mut absent =
        Vec::from_iter((0..).zip(&proxy.config.node_of).filter(|it| *it.1 == proxy.here).map(|it| it.0));
    // All leave a barrier to come here. Until one has, the proxy lives as long as the rank that forked it.
    let (timeout, mut limit) = (proxy.config.settings.link_timeout, None);
    while !absent.is_empty() {
        let callers = Vec::from_iter(listener.callers.keys().copied());
        let files = listener.callers.values().map(|caller| &caller.socket).chain([&listener.socket]);
        let files = files.chain(proxy.ranks.is_empty().then_some(&first));
        let ready = readable(files.map(AsFd::as_fd).collect(), limit).map_err(failed)?;
        if ready.is_empty() {
            let late = format!("did not come within {} s (RMPI_LINK_TIMEOUT)", timeout.as_secs_f64());
            return Err(error!(Other, "{} of its node {late}", rank_list(&absent)));
        }
        ensure!(!ready.contains(&(callers.len() + 1)), Other, "the first rank of its node has ended");
        for &caller in ready.iter().filter_map(|&index| callers.get(index)) {
            if let Some((_, CallerIntent::Join(request))) = listener.read_hello(caller).map_err(failed)?
                && let JoinRequest { peer, rank, cpus: Ok(cpus), file: Some(file) } = request
                && let Ok(index) = absent.binary_search(&(rank as u32))
            {
                let connection = PmiConnection::new(file, timeout, kvs.clone());
                proxy.ranks.push(LocalRank { rank, link: RankLink::new(peer.socket, cpus), connection });
                absent.remove(index);
                limit = deadline(timeout);
            }
        }
        listener.accept(|_, _| Ok(())).map_err(failed)?;
    }
    proxy.ranks.sort_unstable_by_key(|local| local.rank);
    Ok(())
}

/// The locality of this node. The launcher has bound the ranks, so its machine is all the CPUs that they have.
fn own_locality(proxy: &NodeProxy) -> Result<Locality> {
    let mut bindings = Vec::from_iter(proxy.ranks.iter().map(|local| local.link.cpus.clone()));
    let cpus = bindings.iter().fold(CpuSet::default(), |all, cpus| all.union(cpus));
    let cpus = if cpus.is_empty() { affinity::current() } else { cpus };
    let machine = placement::machine_of(&proxy.config.settings, &cpus)?;
    if machine.is_synthetic() {
        bindings =
            placement::placement(&proxy.config.settings, Vec::new())?.bindings(&machine, bindings.len())?;
    }
    Ok(Locality::new(machine, bindings))
}

/// The locality of a job on several nodes, and whether they are all on one host.
fn exchange_localities(proxy: &mut NodeProxy, own: Locality) -> Result<(Locality, bool)> {
    let (here, digest) = (proxy.here, codec::digest(codec::encode(&own)));
    let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let summary = NodeSummary { host, identity: host_identity(), digest };
    proxy.put("node", &summary)?;
    proxy.put("cpus", &own)?;
    proxy.barrier()?;

    let (mut localities, mut summaries) = (HashMap::from([(digest, own)]), Vec::new());
    for first in proxy.config.firsts() {
        let summary: NodeSummary = proxy.connection().get(first, "node")?;
        if let Entry::Vacant(locality) = localities.entry(summary.digest) {
            locality.insert(proxy.connection().get(first, "cpus")?);
        }
        summaries.push(summary);
    }
    let mut on_host = HashMap::<u64, usize>::new();
    for &node in &proxy.config.node_of {
        *on_host.entry(summaries[node as usize].identity).or_default() += 1;
    }
    let is_virtual = on_host.len() == 1;
    let parts = summaries.into_iter().enumerate().map(|(node, NodeSummary { host, identity, digest })| {
        let locality = &localities[&digest];
        let locality = locality.clone().crowded_if(on_host[&identity] > locality.machine().capacity());
        (if is_virtual { format!("{host}-v{node}") } else { host }, locality)
    });
    let locality = Locality::across(parts, &proxy.config.node_of)
        .ok_or_else(|| error!(Other, "the launcher has told its nodes different places for the ranks"))?;
    Ok((locality.seen_from(here as usize), is_virtual))
}

/// Makes the node's memory, and lets its ranks go on.
fn welcome(proxy: &mut NodeProxy) -> Result<JobMemory> {
    let JobConfig { seed, universe, mut settings, tuning, .. } = proxy.config.clone();
    let (size, nodes, own) = (proxy.config.node_of.len(), proxy.nodes() as usize, own_locality(proxy)?);
    let (locality, is_virtual) = if nodes == 1 { (own, false) } else { exchange_localities(proxy, own)? };
    settings.virtual_nodes = is_virtual.then_some(nodes);

    let memory = JobMemory::create(size)?;
    memory.set_oversubscription(proxy.ranks.iter().map(|local| local.rank), locality.surplus());
    let info = JobInfo { size, seed, universe, parents: None, settings, locality, tuning };
    // Each rank has its `MPI_APPNUM` from PMI, and no process group dies with the proxy.
    admission::welcome(proxy.ranks.iter().map(|local| (&local.link, 0)), &info, &memory, None)
        .map_err(|cause| error!(Other, "{cause}"))?;
    Ok(memory)
}
