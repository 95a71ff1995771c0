//! Maps ranks to hosts, by slot or by node.

use std::collections::HashMap;
use std::iter::repeat_n;

use crate::base::settings::MAX_RANKS;
use crate::base::{Result, ensure};
use crate::launch::HostEntry;
use crate::launch::plan::hosts::HostName;

/// How ranks go to the hosts of a list.
#[derive(Clone, Copy, Default)]
pub struct MapPolicy {
    /// So many to each host, whatever its slots.
    pub each: Option<usize>,
    /// One at a time, rather than all of a host's slots.
    pub singly: bool,
}

/// A list of hosts, and how far ranks have filled it. After the last slot comes the first again.
pub struct RankMapper {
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
    pub fn new(entries: &[HostEntry], policy: MapPolicy) -> Self {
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

    pub fn slots(&self) -> usize {
        self.hosts.iter().map(|host| host.slots).sum()
    }

    /// The host of the next rank.
    pub fn next_host(&mut self) -> Result<&HostName> {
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
