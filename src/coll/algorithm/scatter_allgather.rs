//! Bcast among the nodes' leaders as a scatter and an allgather.
//!
//! - **Source:** van de Geijn's, as in Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication
//!   Operations in MPICH", 2005.
//! - **Chosen** from 512 KiB and 5 nodes on, if each slice has 8 KiB.
//! - **Restrictions:** none. The root's buffer is not written.
//! - **Cost:** 2⌈log₂ K⌉ messages one after another. A leader sends at most about 2n bytes, rather than n log₂ K.

use super::{binomial_tree, recursive_doubling};
use crate::base::Result;
use crate::coll::blocks::ByteString;
use crate::coll::exchange::leaders::{Leaders, Partition};

/// Copies the first `len` bytes from the leader of the leaf at `root`.
pub async fn bcast(
    leaders: Leaders<'_>,
    slice: usize,
    data: &ByteString<'_>,
    len: usize,
    root: usize,
) -> Result<()> {
    let (leaders, slices) = (leaders.slicing(len), Partition::Slices { len, slice });
    binomial_tree::scatter(leaders, data, slices, root).await?;
    recursive_doubling::allgather(leaders, data, slices, Some(leaders.subgroup.toward(root))).await
}
