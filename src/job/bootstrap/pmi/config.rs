//! What all ranks of a PMI job must agree on. Rank 0 decides it, from its own environment.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::kvs::KvsClient;
use super::mapping;
use crate::base::error::{ensure, error};
use crate::base::{Result, Settings};
use crate::job::control::codec;
use crate::job::control::ticket::{self, Secret};
use crate::job::tuning::Tuning;
use crate::job::{RankTicket, placement};

#[derive(Serialize, Deserialize)]
pub struct JobConfig {
    /// The stewards' sockets are named after this number and the next ones. Any user can see those.
    sockets: u64,
    pub secret: Secret,
    pub seed: u64,
    pub universe: usize,
    pub settings: Settings,
    pub tuning: Tuning,
}

impl JobConfig {
    /// The terms, and each rank's node. All ranks call it.
    pub(super) fn settle(
        connection: &mut Connection,
        store: &KvsClient,
        rank: usize,
        size: usize,
        settings: &Settings,
    ) -> Result<(Self, Vec<u32>)> {
        let mapped =
            store.text(connection, "PMI_process_mapping")?.and_then(|text| mapping::parse(&text, size));
        if rank == 0 {
            let terms = codec::encode(&Self::new(connection, size, settings)?);
            store.put(connection, "terms", &(codec::VERSION, terms))?;
        }
        if mapped.is_none() {
            store.put(connection, &format!("host{rank}"), &host_identity())?;
        }
        connection.barrier()?;

        // Every release keeps this much of the form.
        let (version, terms): (String, Vec<u8>) = store.get(connection, "terms")?;
        ensure!(
            version == codec::VERSION,
            Other,
            "it carries rmpi {}, but rank 0 carries rmpi {}: build all programs with one release",
            codec::VERSION,
            version.escape_debug()
        );
        let terms: Self =
            codec::decode(&terms).ok_or_else(|| error!(Other, "rank 0's settings came garbled"))?;
        let mut node_of = mapped.map_or_else(|| by_identity(connection, store, rank, size), Ok)?;
        if let Some(nodes) = terms.settings.virtual_nodes {
            ensure!(
                node_of.iter().all(|&node| node == 0),
                Other,
                "RMPI_VIRTUAL_NODES splits one node, but the launcher has started the job on several"
            );
            node_of = mapping::numbered((0..size).map(|rank| rank * nodes / size));
        }
        Ok((terms, node_of))
    }

    fn new(connection: &mut Connection, size: usize, settings: &Settings) -> Result<Self> {
        let asked = [
            ("PROFILE", settings.profile.is_some()),
            ("TRACE", settings.trace.is_some()),
            ("DEBUG", settings.debug.is_some()),
        ];
        if let Some((name, _)) = asked.iter().find(|(_, asked)| *asked) {
            return Err(error!(Other, "RMPI_{name} needs rmpirun as the launcher: unset it, or use rmpirun"));
        }
        // Each node reads them again, but a mistake is to be told once.
        placement::machine(settings).and(placement::placement(settings, Vec::new()))?;
        connection.tell("get_universe_size", "")?;
        let offered = connection.hear("universe_size")?.number("size").unwrap_or(0);
        Ok(Self {
            sockets: ticket::random()?,
            secret: ticket::random()?,
            seed: ticket::random()?,
            universe: settings.universe_size.unwrap_or(size.max(offered)),
            // Nobody sees all ranks, so nobody could tell when to let go of a call that `--check` holds.
            settings: Settings { deadlock: false, ..settings.clone() },
            tuning: settings.tuning.as_ref().map_or(Ok(Tuning::default()), |path| tuning(path.as_ref()))?,
        })
    }

    /// With which a rank comes to its node's steward.
    pub fn ticket(&self, node: u32, rank: usize) -> RankTicket {
        RankTicket { job: self.sockets.wrapping_add(node.into()), secret: self.secret, rank: rank as u32 }
    }
}

/// The first argument of an `rmpirun` that reads the tuning file named next, and prints the outcome encoded.
pub const TUNING_FLAG: &str = "--encode-tuning";

#[cfg(not(rmpi_library))]
fn tuning(path: &Path) -> Result<Tuning> {
    Tuning::read(path)
}

/// The C library does without a reader of TOML.
#[cfg(rmpi_library)]
fn tuning(path: &Path) -> Result<Tuning> {
    let program = crate::job::bootstrap::singleton::launcher();
    let failed = |cause: &dyn std::fmt::Display| {
        error!(Other, "RMPI_TUNING needs rmpirun on PATH to read the file, and {program:?} did not: {cause}")
    };
    let output = std::process::Command::new(&program).arg(TUNING_FLAG).arg(path).output();
    let output = output.map_err(|cause| failed(&cause))?;
    let (greeting, outcome) =
        codec::split::<codec::VersionTag>(&output.stdout).ok_or_else(|| failed(&output.status))?;
    let outcome = codec::decode(outcome).filter(|_| greeting == codec::VersionTag::ours());
    outcome.ok_or_else(|| failed(&"it is of another release"))?
}

/// What an `rmpirun` with [`TUNING_FLAG`] prints.
#[cfg(not(rmpi_library))]
pub fn encoded_tuning(path: &Path) -> Vec<u8> {
    [bytemuck::bytes_of(&codec::VersionTag::ours()), &codec::encode(&tuning(path))].concat()
}

/// The same for processes that can share memory and abstract sockets.
pub fn host_identity() -> u64 {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
    let identity = (nix::unistd::gethostname().ok(), boot, fs::read_link("/proc/self/ns/net").ok());
    BuildHasherDefault::<DefaultHasher>::new().hash_one(identity)
}

/// Each rank's node, where the launcher does not tell. Rank 0 reads all identities, and says it in runs.
fn by_identity(connection: &mut Connection, store: &KvsClient, rank: usize, size: usize) -> Result<Vec<u32>> {
    if rank == 0 {
        let identities = (0..size).map(|rank| store.get::<u64>(connection, &format!("host{rank}")));
        let node_of = mapping::numbered(identities.collect::<Result<Vec<_>>>()?);
        let runs: Vec<_> = node_of.chunk_by(u32::eq).map(|run| (run[0], run.len())).collect();
        store.put(connection, "nodes", &runs)?;
    }
    connection.barrier()?;
    let runs: Vec<(u32, usize)> = store.get(connection, "nodes")?;
    let nodes = runs.into_iter().flat_map(|(node, ranks)| std::iter::repeat_n(node, ranks));
    let node_of = mapping::numbered(nodes.take(size));
    ensure!(node_of.len() == size, Other, "rank 0 counts {} ranks, and this one {size}", node_of.len());
    Ok(node_of)
}
