//! Maps ranks to the hosts that the options or a scheduler name. It starts nothing.

use std::collections::{HashMap, HashSet};
use std::iter::repeat_n;

use super::allocation::{Allocation, Getenv};
use super::hostfile;
use crate::base::settings::MAX_RANKS;
use crate::base::{Result, Settings, ensure, error};
use crate::job::placement;
use crate::launch::plan::hosts;
use crate::launch::plan::hosts::HostName;
use crate::launch::{HostEntry, Node, NodeList, StartMethod, this_host};

/// The variables of the settings that name hosts. They are not for a launcher that a rank starts.
pub const VARIABLES: [&str; 2] = ["RMPI_HOST", "RMPI_HOSTFILE"];

impl NodeList {
    /// The nodes of a job, unless all its ranks are on this machine. `programs` has the settings of each program,
    /// and gets the numbers of ranks that follow from the hosts.
    pub fn map_ranks(job: &Settings, programs: &mut [Settings], env: Getenv<'_>) -> Result<Option<Self>> {
        let this = this_host();
        let allocation = match job.virtual_nodes {
            Some(_) => Allocation::default(),
            None => Allocation::find(env, &this)?,
        };
        let says = |own: &Settings| own.host.is_some() || own.hostfile.is_some() || own.ppn.is_some();
        if allocation.entries.is_empty() && !programs.iter().any(says) && !job.nolocal {
            return Ok(None);
        }
        let here = LaunchHost { this, allocation };
        let hosts = here.hosts_of_ranks(job, programs)?;
        if hosts.iter().all(|name| here.is_this(name)) {
            return Ok(None);
        }
        let is_whole = job.virtual_nodes.is_none();
        ensure!(is_whole, Arg, "--virtual-nodes splits this machine, so it takes no other hosts");
        here.node_list(&hosts).map(Some)
    }
}

/// The hosts that some settings or a scheduler name, each once.
pub fn distinct_hosts(wanted: &Settings, env: Getenv<'_>) -> Result<Vec<HostName>> {
    let this = this_host();
    let (here, mut seen) = (LaunchHost { allocation: Allocation::find(env, &this)?, this }, HashSet::new());
    Ok(here
        .entries(wanted)?
        .into_iter()
        .map(|entry| entry.name)
        .filter(|name| seen.insert(here.key(name)))
        .collect())
}

/// Where the launcher finds itself.
struct LaunchHost {
    this: String,
    allocation: Allocation,
}

impl LaunchHost {
    fn is_this(&self, name: &HostName) -> bool {
        name.is_of(&self.this) || name.user.is_none() && self.allocation.this.as_ref() == Some(&name.host)
    }

    /// The same for all names of a node.
    fn key(&self, name: &HostName) -> Option<HostName> {
        (!self.is_this(name)).then(|| name.key())
    }

    /// The host of each rank. A program that names no hosts goes on where the one before it has stopped.
    fn hosts_of_ranks(&self, job: &Settings, programs: &mut [Settings]) -> Result<Vec<HostName>> {
        let map = placement::placement(job, Vec::new())?.map_by;
        let (is_alone, mut hosts) = (programs.len() == 1, Vec::new());
        let (mut wanted, mut kept) = (Settings::default(), None);
        for own in programs {
            let before = wanted.clone();
            let names_hosts = own.host.is_some() || own.hostfile.is_some();
            if names_hosts {
                (wanted.host, wanted.hostfile) = (own.host.clone(), own.hostfile.clone());
            }
            wanted.ppn = own.ppn.or(wanted.ppn);
            let each = wanted.ppn.or(map.as_ref().and_then(|map| map.ranks_for_each_node()));
            let (mut mapper, is_counted) = match kept.take().filter(|_| wanted == before) {
                Some(kept) => kept,
                None => {
                    let mut entries = self.entries(&wanted)?;
                    entries.retain(|entry| !job.nolocal || !self.is_this(&entry.name));
                    ensure!(!entries.is_empty(), Arg, "--nolocal leaves no host; name others with --hosts");
                    let is_local = entries.iter().all(|entry| self.is_this(&entry.name));
                    let map = map.as_ref();
                    // That count depends on the hardware, which only this machine's placement knows.
                    let per_part = map.filter(|map| map.counts_for_each_part() && each.is_none());
                    if let Some(map) = per_part.filter(|_| !is_local) {
                        let why = "on other hosts needs -ppn, the ranks for each host";
                        return Err(error!(Arg, "--map-by {map} {why}"));
                    }
                    let has_count = match &entries[..] {
                        _ if per_part.is_some() && !names_hosts => false,
                        [HostEntry { slots: None, .. }] => !is_local,
                        _ => true,
                    };
                    let singly = map.is_some_and(|map| map.is_by_node());
                    (RankMapper::new(&entries, MapPolicy { each, singly }), has_count || each.is_some())
                }
            };
            if is_counted && (is_alone || names_hosts || own.ppn.is_some()) {
                let copies = each.and(job.virtual_nodes).unwrap_or(1);
                own.ranks.get_or_insert(mapper.slots() * copies);
            }
            let size = hosts.len() + own.ranks.unwrap_or(1);
            ensure!(size <= MAX_RANKS, Arg, "this job has {size} ranks, but a job has from 1 to {MAX_RANKS}");
            while hosts.len() < size {
                hosts.push(mapper.next_host()?.clone());
            }
            kept = Some((mapper, is_counted));
        }
        Ok(hosts)
    }

    /// The hosts that some settings choose. A name without a count has the slots that a file or the scheduler gives it.
    fn entries(&self, wanted: &Settings) -> Result<Vec<HostEntry>> {
        let known = match &wanted.hostfile {
            Some(file) => hostfile::read(file.as_ref())?,
            None => self.allocation.entries.clone(),
        };
        let hosts = match &wanted.host {
            Some(hosts) => hosts,
            None if known.is_empty() => "localhost",
            None => return Ok(known),
        };
        let mut chosen = hosts::parse(hosts).map_err(|cause| error!(Arg, "--hosts: {cause}"))?;
        chosen.retain(|entry| entry.slots != Some(0));
        ensure!(!chosen.is_empty(), Arg, "--hosts names no host that has a slot");
        let mut mentions = HashMap::<_, Vec<_>>::new();
        for entry in known {
            mentions.entry(self.key(&entry.name)).or_default().push(entry);
        }
        // `-H a,a` is Open MPI's way to say 2.
        let distinct: HashSet<_> = chosen.iter().map(|entry| self.key(&entry.name)).collect();
        let picks = distinct.len() == chosen.len();
        let with_slots = |entry: HostEntry| {
            let known = mentions.remove(&self.key(&entry.name)).filter(|_| picks && entry.slots.is_none());
            known.unwrap_or_else(|| vec![entry])
        };
        Ok(chosen.into_iter().flat_map(with_slots).collect())
    }

    fn node_list(&self, hosts: &[HostName]) -> Result<NodeList> {
        let methods = self.allocation.methods()?;
        let (mut nodes, mut indices) = (Vec::new(), HashMap::new());
        for (rank, name) in (0..).zip(hosts) {
            let index = *indices.entry(self.key(name)).or_insert_with(|| {
                let (name, method) = match self.is_this(name) {
                    true => (self.this.clone(), StartMethod::Direct),
                    false => (name.to_string(), methods.get(name).copied().unwrap_or(StartMethod::Shell)),
                };
                nodes.push(Node { name, ranks: Vec::new(), method });
                nodes.len() - 1
            });
            nodes[index].ranks.push(rank);
        }
        Ok(NodeList { nodes })
    }
}

/// How ranks go to the hosts of a list.
#[derive(Clone, Copy, Default)]
struct MapPolicy {
    /// So many to each host, whatever its slots.
    each: Option<usize>,
    /// One at a time, rather than all of a host's slots.
    singly: bool,
}

/// A list of hosts, and how far ranks have filled it. After the last slot comes the first again.
struct RankMapper {
    /// Each host once, with its slots added up.
    hosts: Vec<Host>,
    /// For each slot in turn, an index into `hosts`.
    round: Vec<usize>,
    next: usize,
}

struct Host {
    name: HostName,
    slots: usize,
    /// The ranks that it can still take.
    room: usize,
}

impl RankMapper {
    fn new(entries: &[HostEntry], policy: MapPolicy) -> Self {
        let (mut hosts, mut indices, mut turns) = (Vec::new(), HashMap::new(), Vec::new());
        for HostEntry { name, slots, most } in entries {
            let index = *indices.entry(name.key()).or_insert_with(|| {
                hosts.push(Host { name: name.clone(), slots: 0, room: 0 });
                hosts.len() - 1
            });
            let (host, slots) = (&mut hosts[index], slots.unwrap_or(1));
            host.slots = policy.each.unwrap_or(host.slots + slots);
            host.room = host.room.saturating_add(most.unwrap_or(usize::MAX));
            turns.push((index, slots));
        }
        if policy.each.is_some() || policy.singly {
            turns = hosts.iter().map(|host| host.slots.min(host.room)).enumerate().collect();
        }
        let mut round = Vec::new();
        let turn = if policy.singly { 1 } else { MAX_RANKS };
        while !turns.is_empty() && round.len() < MAX_RANKS {
            turns.retain_mut(|(index, left)| {
                let taken = turn.min(*left).min(MAX_RANKS - round.len());
                round.extend(repeat_n(*index, taken));
                *left -= taken;
                *left > 0
            });
        }
        Self { hosts, round, next: 0 }
    }

    fn slots(&self) -> usize {
        self.hosts.iter().map(|host| host.slots).sum()
    }

    fn next_host(&mut self) -> Result<&HostName> {
        loop {
            ensure!(!self.round.is_empty(), Arg, "there are more ranks than the hosts' max_slots allow");
            self.next %= self.round.len();
            let index = self.round[self.next];
            if let Some(room) = self.hosts[index].room.checked_sub(1) {
                (self.hosts[index].room, self.next) = (room, self.next + 1);
                return Ok(&self.hosts[index].name);
            }
            self.round.remove(self.next);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn one_round_fills_every_slot_and_the_last_rank_fills_every_host(
            hosts in prop::collection::vec(("[a-d]", 1usize..5, 0usize..4), 1..7), singly: bool,
        ) {
            let entry = |(name, slots, spare): &(String, _, _)| {
                HostEntry { name: HostName::parse(name).unwrap(), slots: Some(*slots), most: Some(slots + spare) }
            };
            let mut mapper = RankMapper::new(&hosts.iter().map(entry).collect::<Vec<_>>(), MapPolicy { each: None, singly });
            let slots: Vec<_> = hosts.iter().flat_map(|(name, slots, _)| repeat_n(name.clone(), *slots)).collect();
            let spare: Vec<_> = hosts.iter().flat_map(|(name, _, spare)| repeat_n(name.clone(), *spare)).collect();
            prop_assert_eq!(mapper.slots(), slots.len());
            for (mut expected, is_ordered) in [(slots, !singly), (spare, false)] {
                let mut mapped: Vec<_> = expected.iter().map(|_| mapper.next_host().unwrap().to_string()).collect();
                if !is_ordered {
                    mapped.sort();
                    expected.sort();
                }
                prop_assert_eq!(mapped, expected);
            }
            prop_assert!(mapper.next_host().is_err());
        }
    }
}
