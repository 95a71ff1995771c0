//! What one measurement is of.

use serde::{Deserialize, Serialize};

use crate::job::tuning::Collective;

/// A collective at one size.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TuningPoint {
    pub collective: Collective,
    /// As the tuning table counts them.
    pub bytes: usize,
}

impl TuningPoint {
    /// The bytes of the largest buffer that a rank needs.
    pub fn buffer_bytes(self, ranks: usize) -> usize {
        use Collective::*;
        self.bytes
            * if matches!(self.collective, Gather | Scatter | Allgather | Alltoall) { ranks } else { 1 }
    }
}
