//! The keys and values of one program that runs on another MPI. It does no I/O.

use std::collections::HashMap;

use super::request::{MAPPING, Query};
use crate::job::control::codec;

/// What MPICH's launcher allows, each with its NUL.
const MAX_KEY: usize = 64;
const MAX_VALUE: usize = 1024;
/// What the ranks of one node may put, in bytes.
const MAX_TOTAL: usize = 64 << 20;

#[derive(Default)]
pub struct KvsServer {
    seed: u64,
    universe: usize,
    values: HashMap<String, String>,
    /// What this node's ranks have put since the last barrier.
    unshared: Vec<(String, String)>,
    total: usize,
}

impl KvsServer {
    /// `node_of` has each rank's node.
    pub fn new(seed: u64, universe: usize, node_of: &[usize]) -> Self {
        // Without it a client compares the names of the hosts.
        let values = mapping(node_of).map(|mapping| (MAPPING.into(), mapping)).into_iter().collect();
        Self { seed, universe, values, ..Self::default() }
    }

    /// The answer, after its `cmd=`, to a rank whose `MPI_APPNUM` is `app`.
    pub fn answer(&mut self, query: Query, app: usize) -> String {
        match query {
            Query::Maxes => format!("maxes rc=0 kvsname_max=256 keylen_max={MAX_KEY} vallen_max={MAX_VALUE}"),
            Query::Appnum => format!("appnum rc=0 appnum={app}"),
            Query::StoreName => format!("my_kvsname rc=0 kvsname=kvs_{}", self.seed),
            Query::Universe => format!("universe_size rc=0 size={}", self.universe),
            Query::Put(key, value) if self.total + key.len() + value.len() <= MAX_TOTAL => {
                self.total += key.len() + value.len();
                self.values.insert(key.clone(), value.clone());
                self.unshared.push((key, value));
                "put_result rc=0 msg=success".into()
            }
            Query::Put(..) => format!("put_result rc=-1 msg=a_node_may_put_{MAX_TOTAL}_bytes"),
            Query::Get(key) => match self.values.get(&key) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
        }
    }

    /// What this node brings to a barrier.
    pub fn take_unshared(&mut self) -> Vec<u8> {
        codec::encode(&std::mem::take(&mut self.unshared))
    }

    /// Adds what a node has brought to a barrier.
    pub fn add(&mut self, brought: &[u8]) {
        self.values.extend(codec::decode::<Vec<(String, String)>>(brought).unwrap_or_default());
    }
}

/// The value of [`MAPPING`], if a value has room for it.
fn mapping(node_of: &[usize]) -> Option<String> {
    // A client repeats a list that is too short. Intel MPI does that wrongly, so it is the second choice.
    let period = || (1..node_of.len()).find(|&period| node_of[period..] == node_of[..node_of.len() - period]);
    blocks(node_of).or_else(|| blocks(&node_of[..period()?]))
}

/// Each is a first node, a count of nodes, and the ranks on each.
fn blocks(node_of: &[usize]) -> Option<String> {
    let mut blocks = Vec::<[usize; 3]>::new();
    for run in node_of.chunk_by(usize::eq) {
        match blocks.last_mut() {
            Some([first, count, ranks]) if *first + *count == run[0] && *ranks == run.len() => *count += 1,
            _ => blocks.push([run[0], 1, run.len()]),
        }
    }
    let blocks = blocks.iter().map(|[first, count, ranks]| format!(",({first},{count},{ranks})"));
    Some(format!("(vector{})", String::from_iter(blocks))).filter(|text| text.len() < MAX_VALUE)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::job::bootstrap::pmi::mapping::{numbered, parse};

    #[test]
    fn the_usual_mappings_are_one_block() {
        assert_eq!(mapping(&Vec::from_iter((0..4096).map(|rank| rank / 8))).unwrap(), "(vector,(0,512,8))");
        assert_eq!(mapping(&Vec::from_iter((0..4096).map(|rank| rank % 8))).unwrap(), "(vector,(0,8,1))");
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_mapping_reads_back(nodes in prop::collection::vec(0..3_u8, 1..12)) {
            let nodes = numbered(nodes);
            let text = mapping(&Vec::from_iter(nodes.iter().map(|&node| node as usize))).unwrap();
            prop_assert_eq!(parse(&text, nodes.len()), Some(nodes));
        }
    }
}
