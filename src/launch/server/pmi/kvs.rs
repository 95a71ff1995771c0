//! The keys and values of one program that runs on another MPI. It does no I/O.

use std::collections::HashMap;

use super::request::KvsQuery;
use crate::job::bootstrap::pmi::mapping;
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
    pub fn new(seed: u64, universe: usize, node_of: &[u32]) -> Self {
        // Without it a client compares the names of the hosts.
        let values =
            HashMap::from_iter(mapping::format(node_of, MAX_VALUE).map(|it| (mapping::KEY.into(), it)));
        Self { seed, universe, values, ..Self::default() }
    }

    /// The answer, after its `cmd=`, to a rank whose `MPI_APPNUM` is `app`.
    pub fn answer(&mut self, query: KvsQuery, app: usize) -> String {
        match query {
            KvsQuery::Maxes => {
                format!("maxes rc=0 kvsname_max=256 keylen_max={MAX_KEY} vallen_max={MAX_VALUE}")
            }
            KvsQuery::Appnum => format!("appnum rc=0 appnum={app}"),
            KvsQuery::StoreName => format!("my_kvsname rc=0 kvsname=kvs_{}", self.seed),
            KvsQuery::Universe => format!("universe_size rc=0 size={}", self.universe),
            KvsQuery::Put(key, value) if self.total + key.len() + value.len() <= MAX_TOTAL => {
                self.total += key.len() + value.len();
                self.values.insert(key.clone(), value.clone());
                self.unshared.push((key, value));
                "put_result rc=0 msg=success".into()
            }
            KvsQuery::Put(..) => format!("put_result rc=-1 msg=a_node_may_put_{MAX_TOTAL}_bytes"),
            KvsQuery::Get(key) => match self.values.get(&key) {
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
