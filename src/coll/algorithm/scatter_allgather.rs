//! Bcast among the nodes' leaders as a scatter and an allgather.
//!
//! - **Source:** van de Geijn's, as in Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication
//!   Operations in MPICH", 2005.
//! - **Chosen** from 512 KiB and 5 nodes on, if each slice has 8 KiB.
//! - **Restrictions:** none. The root's buffer is not written.
//! - **Cost:** 2⌈log₂ K⌉ messages one after another. A leader sends at most about 2n bytes, rather than n log₂ K.

use super::prelude::*;
use super::{binomial_tree, recursive_doubling};

/// Copies from the leader of the leaf at `root`. The leaders are [`slicing`](Leaders::slicing).
pub async fn bcast(leaders: Leaders<'_>, data: &ByteString<'_>, root: usize) -> Result<()> {
    binomial_tree::scatter(leaders, data, root).await?;
    recursive_doubling::allgather(leaders, data, Some(leaders.subgroup.toward(root))).await
}
