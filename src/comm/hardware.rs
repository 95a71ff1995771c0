//! Splitting a communicator by what its members share: a part of the machine, or a process set.
//!
//! Every rank knows where it is bound, so each works out its color alone.

pub use super::hints::RESOURCE_KEY;
use super::{Comm, values};
use crate::base::{Info, Peer, Result, lock};
use crate::runtime::{ProcessName, engine};
use crate::topo::{Level, Locality};

const PROCESS_SET_KEY: &str = "mpi_pset_name";
const PROVIDER: &str = "hwloc://";

/// What the members of each new communicator have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shared {
    /// The object of a level that includes their bindings.
    Hardware(Level),
    /// The process set of the whole job.
    Job,
    /// The process set of one process.
    Process,
}

impl Shared {
    /// The hardware that the hints name, if there is such a thing.
    pub fn guided(info: &Info) -> Option<Self> {
        match info.get(RESOURCE_KEY)?.trim() {
            "mpi_shared_memory" => Some(Level::Node),
            name => name.strip_prefix(PROVIDER).unwrap_or(name).parse().ok(),
        }
        .map(Self::Hardware)
    }

    /// The hardware or process set that the hints name. Only sessions have process sets.
    pub fn resource_guided(comm: &Comm, info: &Info) -> Option<Self> {
        match info.get(PROCESS_SET_KEY) {
            None => Self::guided(info),
            Some("mpi://WORLD") if comm.session().is_some() => Some(Self::Job),
            Some("mpi://SELF") if comm.session().is_some() => Some(Self::Process),
            Some(_) => None,
        }
    }

    /// The largest kind of hardware that divides a communicator. No job knows another's bindings.
    pub fn unguided(comm: &Comm) -> Option<Self> {
        if !comm.team().foreign_jobs().is_empty() {
            return None;
        }
        let remote = comm.remote().map_or(&[][..], |remote| remote.peers());
        dividing(&engine().job().locality, &[comm.group().peers(), remote].concat()).map(Self::Hardware)
    }

    /// The value of [`RESOURCE_KEY`] that asks for it.
    pub fn resource(self) -> Option<&'static str> {
        let Self::Hardware(level) = self else { return None };
        (level != Level::Network).then(|| resource(level))
    }
}

impl Comm {
    /// One communicator for each instance of what is shared. A member that is in none gets none.
    pub async fn split_by(&self, shared: Option<Shared>, key: i32) -> Result<Option<Self>> {
        let (me, locality) = (engine().me(), &engine().job().locality);
        let color = shared.and_then(|shared| match shared {
            Shared::Hardware(level) if level >= Level::Node => Some(locality.domain(me, level)? as u32),
            // Nodes number their CPUs alike, so an object goes by the first rank in it.
            Shared::Hardware(level) if locality.nodes() > 1 => {
                let object = locality.object(me, level)?;
                locality.peers().find(|&peer| locality.object(peer, level) == Some(object)).map(|peer| peer.0)
            }
            // Jobs may see different parts of the machine, so an object goes by its first CPU.
            Shared::Hardware(level) => {
                let object = locality.domain(me, level)?;
                locality.machine().cpus_of(level)[object].iter().next().map(|cpu| cpu as u32)
            }
            Shared::Job => Some(ProcessName { rank: 0, ..engine().name_of(me) }.as_source().0),
            Shared::Process => Some(values::source(me).0),
        });
        let comm = self.split(color, key).await?;
        if let (Some(comm), Some(resource)) = (&comm, shared.and_then(Shared::resource)) {
            lock(&comm.hints).resource = Some(resource);
        }
        Ok(comm)
    }
}

/// For each kind of hardware in the machine, whether this process is confined to one instance.
pub fn confinement() -> Info {
    let (locality, mut info) = (&engine().job().locality, Info::default());
    for level in locality.machine().levels().rev() {
        info.set(resource(level), &locality.domain(engine().me(), level).is_some().to_string());
    }
    info
}

/// Nodes are tried first, so the levels below matter only if all are on this one.
fn dividing(locality: &Locality, peers: &[Peer]) -> Option<Level> {
    let divides = |&level: &Level| {
        let first = locality.domain(peers[0], level);
        peers.iter().any(|&peer| locality.domain(peer, level) != first)
    };
    locality.machine().levels().rev().find(divides)
}

/// Programs know hardware by hwloc's names, since the standard's examples use them.
fn resource(level: Level) -> &'static str {
    match level {
        Level::Pu => "hwloc://PU",
        Level::Core => "hwloc://Core",
        Level::L2 => "hwloc://L2Cache",
        Level::L3 => "hwloc://L3Cache",
        Level::Numa => "hwloc://NUMANode",
        Level::Package => "hwloc://Package",
        Level::Node | Level::Network => "hwloc://Machine",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reported_resource_can_be_asked_for() {
        for level in Level::ALL {
            let mut info = Info::default();
            info.set(RESOURCE_KEY, resource(level));
            assert_eq!(Shared::guided(&info), Some(Shared::Hardware(level)));
        }
    }
}
