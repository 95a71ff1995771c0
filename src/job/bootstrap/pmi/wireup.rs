//! A steward's first work: it admits its node's ranks, learns of the other nodes, and hands out the memory.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::unistd::gethostname;
use serde::{Deserialize, Serialize};

use super::config::{JobConfig, host_identity};
use super::connection::{Connection, deadline};
use super::kvs::KvsClient;
use super::proxy::{LocalRank, NodeProxy, readable};
use crate::base::error::{ensure, error};
use crate::base::{Result, Settings};
use crate::job::control::codec::{self, Hello, JobInfo, RankInfo};
use crate::job::control::socket;
use crate::job::{JobMemory, placement, wait_graph};
use crate::shm::FileExtent;
use crate::topo::{CpuSet, Locality, affinity};

/// What a steward tells the others of its node.
#[derive(Serialize, Deserialize)]
struct NodeSummary {
    host: String,
    identity: u64,
    /// Of its machine and bindings. Most nodes are alike, so others fetch those once for each digest.
    digest: u64,
}

/// The whole life of the steward of node `here`.
pub fn found(listener: OwnedFd, store: &KvsClient, terms: JobConfig, node_of: &[u32], here: u32) {
    let mut steward = NodeProxy::new(store, terms.settings.clone(), node_of, here);
    let outcome = admit(&mut steward, listener, &terms).and_then(|cpus| welcome(&mut steward, terms, cpus));
    match outcome {
        Ok(memory) => steward.serve(&memory),
        Err(error) => steward.refuse(&error),
    }
}

/// Waits until all the node's ranks have come with the secret, and gives their CPUs.
fn admit(steward: &mut NodeProxy<'_>, listener: OwnedFd, terms: &JobConfig) -> Result<Vec<CpuSet>> {
    let failed = |cause: Errno| error!(Other, "its node's steward cannot admit a rank: {}", cause.desc());
    let (ranks, patience) = (steward.ranks_of(steward.here), terms.settings.link_timeout);
    let (mut bindings, mut callers) = (vec![None; ranks.len()], Vec::<OwnedFd>::new());
    // All leave a barrier to come here. Until the first has, the steward lives as long as its founder does.
    let mut limit: Option<Instant> = None;
    while bindings.contains(&None) {
        let founder = steward.ranks.is_empty().then(super::detach::founder);
        let sockets = callers.iter().map(AsFd::as_fd).chain([listener.as_fd()]).chain(founder);
        let mut ready = readable(sockets, limit).map_err(failed)?;
        if ready.is_empty() {
            let absent = ranks.iter().zip(&bindings).filter(|(_, cpus)| cpus.is_none());
            let absent: Vec<_> = absent.map(|(&rank, _)| rank as u32).collect();
            let (absent, seconds) = (wait_graph::rank_list(&absent), patience.as_secs_f64());
            return Err(error!(
                Other,
                "{absent} of its node did not come within {seconds} s (RMPI_LINK_TIMEOUT)"
            ));
        }
        ensure!(!ready.contains(&(callers.len() + 1)), Other, "the first rank of its node has ended");
        let is_called = ready.pop_if(|index| *index == callers.len()).is_some();
        for index in ready.into_iter().rev() {
            let link = callers.swap_remove(index);
            let (packet, file) = match codec::receive(link.as_fd()) {
                Err(cause @ Errno::EMFILE) => return Err(failed(cause)),
                heard => heard.unwrap_or_default(),
            };
            if let (Some((hello, cpus)), Some(file)) = (codec::split::<Hello>(&packet), file)
                && u128::from_ne_bytes(hello.secret) == u128::from_ne_bytes(terms.secret)
                && let Ok(seat) = ranks.binary_search(&(hello.rank as usize))
                && bindings[seat].is_none()
            {
                bindings[seat] = Some(codec::decode::<CpuSet>(cpus).unwrap_or_default());
                steward.ranks.push(LocalRank::new(ranks[seat], link, Connection::new(file, patience)));
                limit = deadline(patience);
            }
        }
        match is_called.then(|| socket::accept(listener.as_fd())) {
            Some(Ok(link)) => callers.extend(link.map(|link| link.socket)),
            Some(Err(Errno::EAGAIN)) | None => {}
            Some(Err(cause)) => return Err(failed(cause)),
        }
    }
    steward.ranks.sort_unstable_by_key(|seat| seat.rank);
    Ok(bindings.into_iter().flatten().collect())
}

/// That of one node. The launcher has bound the ranks, so its machine is all the CPUs that they have.
fn seating(settings: &Settings, mut bindings: Vec<CpuSet>) -> Result<Locality> {
    let cpus = bindings.iter().fold(CpuSet::default(), |all, cpus| all.union(cpus));
    let machine = placement::machine_of(settings, &if cpus.is_empty() { affinity::current() } else { cpus })?;
    if machine.is_synthetic() {
        bindings = placement::placement(settings, Vec::new())?.bindings(&machine, bindings.len())?;
    }
    Ok(Locality::new(machine, bindings))
}

/// The locality of a job on several nodes, and whether they are all on one host.
fn survey(steward: &mut NodeProxy<'_>, own: Locality) -> Result<(Locality, bool)> {
    let (store, here) = (steward.store, steward.here);
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(codec::encode(&own));
    let (host, identity) =
        (gethostname().unwrap_or_default().to_string_lossy().into_owned(), host_identity());
    store.put(steward.connection(), &format!("node{here}"), &NodeSummary { host, identity, digest })?;
    store.put(steward.connection(), &format!("seats{here}"), &own)?;
    steward.barrier()?;

    let (mut seatings, mut plates) = (HashMap::from([(digest, own)]), Vec::new());
    for node in 0..steward.nodes() {
        let plate: NodeSummary = store.get(steward.connection(), &format!("node{node}"))?;
        if let Entry::Vacant(seating) = seatings.entry(plate.digest) {
            seating.insert(store.get(steward.connection(), &format!("seats{node}"))?);
        }
        plates.push(plate);
    }
    let mut on_host = HashMap::<u64, usize>::new();
    steward.node_of.iter().for_each(|&node| *on_host.entry(plates[node as usize].identity).or_default() += 1);
    let is_virtual = on_host.len() == 1;
    let parts = plates.into_iter().enumerate().map(|(node, NodeSummary { host, identity, digest })| {
        let seating = &seatings[&digest];
        let seating = seating.clone().crowded_if(on_host[&identity] > seating.machine().capacity());
        (if is_virtual { format!("{host}-v{node}") } else { host }, seating)
    });
    let locality = Locality::across(parts, steward.node_of)
        .ok_or_else(|| error!(Other, "the launcher has told its nodes different places for the ranks"))?;
    Ok((locality.seen_from(here as usize), is_virtual))
}

/// Makes the node's memory, and lets its ranks go on.
fn welcome(steward: &mut NodeProxy<'_>, terms: JobConfig, bindings: Vec<CpuSet>) -> Result<JobMemory> {
    let JobConfig { seed, universe, mut settings, tuning, .. } = terms;
    let (size, nodes) = (steward.node_of.len(), steward.nodes() as usize);
    let own = seating(&settings, bindings)?;
    let (locality, is_virtual) = if nodes == 1 { (own, false) } else { survey(steward, own)? };
    settings.virtual_nodes = is_virtual.then_some(nodes);
    let surplus = locality.surplus();

    let memory = JobMemory::create(size)?;
    let charter = codec::encode(&JobInfo { size, seed, universe, parents: None, settings, locality, tuning });
    let FileExtent { offset, .. } = memory.reserve(charter.len())?;
    ensure!(memory.memory().write(offset, &charter), NoMem, "cannot write to the job's shared memory");
    // No rank is in a group that dies with the steward, so each tethers itself.
    let welcome = codec::encode(&RankInfo { app: 0, group: -1, job_offset: offset, job_len: charter.len() });
    steward.ranks.iter().for_each(|seat| memory.control_blocks()[seat.rank].rx.set_oversubscription(surplus));
    steward.ranks.iter().for_each(|seat| seat.answer(&welcome, Some(memory.memory().as_fd())));
    Ok(memory)
}
