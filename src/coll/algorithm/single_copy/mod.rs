//! Collectives straight between the users' buffers.
//!
//! The ranks exchange the keys of their buffers through the hierarchy, copy or reduce their shares, and meet again. If a
//! buffer that is needed is not mapped, all go on with the usual algorithm instead. Each such call makes it hotter.
//!
//! - **Source:** Hashmi and others, "Designing Efficient Shared Address Space Reduction Collectives for
//!   Multi-/Many-cores", 2018, and for the kernel's copy `process_vm_readv(2)`.
//! - **Chosen** from 128 KiB, unless tuning asks for `"messages"`. With the tuning `"single-copy"` at any size, and then
//!   the kernel's copy reads what is not mapped. That is built in where ranks share CPUs, for an alltoall of 2 MiB from
//!   each rank.
//! - **Restrictions:** a team on one node. What other ranks read or write is contiguous. An alltoall is not in place.
//! - **Cost:** two rounds on each level whatever the size, and each byte is copied once.

mod keys;
mod moves;
mod reductions;

pub use moves::{Movement, try_moving};
pub use reductions::{Reduction, try_reducing};

use super::prelude::*;

/// Shorter buffers are seldom mapped, and pass through a board without leaving the caches.
const LONG: usize = 128 << 10;

/// Whether to try, for an operation whose longest buffer has so many bytes. All ranks say the same.
#[inline(always)]
fn applies(op: &Traversal<'_>, bytes: usize) -> bool {
    let algorithm = op.choice.algorithm;
    (algorithm == Algorithm::SingleCopy || bytes >= LONG && algorithm != Algorithm::Messages)
        && !op.path.spans_nodes
}
