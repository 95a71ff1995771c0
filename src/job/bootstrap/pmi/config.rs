//! What all ranks of a PMI job must agree on. Rank 0 decides it, from its own environment.

use std::fs;

use serde::{Deserialize, Serialize};

use super::connection::PmiConnection;
use super::mapping;
use crate::base::{Result, Settings, ensure, error};
use crate::job::bootstrap::tuning::load_tuning;
use crate::job::control::{codec, ticket};
use crate::job::tuning::Tuning;
use crate::job::{JobAddress, Secret, placement};

#[derive(Clone, Serialize, Deserialize)]
pub struct JobConfig {
    /// The proxies' sockets are named after this number and the next ones. Any user can see those.
    sockets: u64,
    pub secret: Secret,
    pub seed: u64,
    pub universe: usize,
    pub settings: Settings,
    pub tuning: Tuning,
    /// Each rank's node.
    #[serde(skip)]
    pub node_of: Vec<u32>,
}

impl JobConfig {
    /// All ranks call it.
    pub fn agree(pmi: &mut PmiConnection, rank: usize, size: usize, own: &Settings) -> Result<Self> {
        let mapped = pmi.get_text(mapping::KEY)?.and_then(|text| mapping::parse(&text, size));
        if rank == 0 {
            let config = codec::encode(&Self::new(pmi, size, own)?);
            pmi.put(0, "terms", &(codec::VERSION, config))?;
        }
        if mapped.is_none() {
            pmi.put(rank, "host", &host_identity())?;
        }
        pmi.barrier()?;

        // Every release keeps this much of the form.
        let (version, config): (String, Vec<u8>) = pmi.get(0, "terms")?;
        let (ours, theirs) = (codec::VERSION, version.escape_debug());
        ensure!(
            version == ours,
            Other,
            "it carries rmpi {ours}, but rank 0 carries rmpi {theirs}: build all programs with one release"
        );
        let config: Self =
            codec::decode(&config).ok_or_else(|| error!(Other, "rank 0's settings came garbled"))?;
        let mut node_of = mapped.map_or_else(|| by_identity(pmi, rank, size), Ok)?;
        if let Some(nodes) = config.settings.virtual_nodes {
            ensure!(
                node_of.iter().all(|&node| node == 0),
                Other,
                "RMPI_VIRTUAL_NODES splits one node, but the launcher has started the job on several"
            );
            node_of = placement::virtual_nodes(nodes, size);
        }
        Ok(Self { node_of, ..config })
    }

    fn new(pmi: &mut PmiConnection, size: usize, settings: &Settings) -> Result<Self> {
        let Settings { profile, trace, debug, .. } = settings;
        let asked = [("PROFILE", profile.is_some()), ("TRACE", trace.is_some()), ("DEBUG", debug.is_some())];
        if let Some((name, _)) = asked.iter().find(|(_, asked)| *asked) {
            return Err(error!(Other, "RMPI_{name} needs rmpirun as the launcher: unset it, or use rmpirun"));
        }
        // Each node reads them again, but a mistake is to be told once.
        placement::machine(settings).and(placement::placement(settings, Vec::new()))?;
        pmi.send("get_universe_size", "")?;
        let offered = pmi.receive("universe_size")?.number("size").unwrap_or(0);
        Ok(Self {
            sockets: ticket::random()?,
            secret: ticket::random()?,
            seed: ticket::random()?,
            universe: settings.universe_size.unwrap_or(size.max(offered)),
            // Nobody sees all ranks, so nobody could tell when to let go of a call that `--check` holds.
            settings: Settings { deadlock: false, ..settings.clone() },
            tuning: load_tuning(settings)?,
            node_of: Vec::new(),
        })
    }

    /// The first rank of each node, on whose connection its proxy puts and gets.
    pub fn firsts(&self) -> Vec<usize> {
        let mut firsts = Vec::new();
        for (rank, &node) in self.node_of.iter().enumerate() {
            firsts.extend((node as usize == firsts.len()).then_some(rank));
        }
        firsts
    }

    /// At which a rank reaches its node's proxy.
    pub fn address(&self, node: u32) -> JobAddress {
        let launcher = self.sockets.wrapping_add(node.into());
        JobAddress { launcher, secret: self.secret, seed: self.seed, size: self.node_of.len() }
    }
}

/// The same for processes that can share memory and abstract sockets.
pub fn host_identity() -> u64 {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
    codec::digest((nix::unistd::gethostname().ok(), boot, fs::read_link("/proc/self/ns/net").ok()))
}

/// Each rank's node, where the launcher does not tell. Rank 0 reads all identities, and says it in runs.
fn by_identity(pmi: &mut PmiConnection, rank: usize, size: usize) -> Result<Vec<u32>> {
    if rank == 0 {
        let identities = (0..size).map(|rank| pmi.get::<u64>(rank, "host"));
        let node_of = mapping::numbered(identities.collect::<Result<Vec<_>>>()?);
        let runs: Vec<_> = node_of.chunk_by(u32::eq).map(|run| (run[0], run.len())).collect();
        pmi.put(0, "nodes", &runs)?;
    }
    pmi.barrier()?;
    let runs: Vec<(u32, usize)> = pmi.get(0, "nodes")?;
    let nodes = runs.into_iter().flat_map(|(node, ranks)| std::iter::repeat_n(node, ranks));
    let node_of = mapping::numbered(nodes.take(size));
    ensure!(node_of.len() == size, Other, "rank 0 counts {} ranks, and this one {size}", node_of.len());
    Ok(node_of)
}
