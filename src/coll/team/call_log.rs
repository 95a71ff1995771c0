//! What a rank publishes about each collective call, so that members in different calls are found.
//!
//! Each call goes into its rank's call log, and into a digest of all the team's calls so far. Posts and tags carry the
//! digest, so after a mismatch the members either meet an error or wait. `diag::mismatch` then compares their logs.

use crate::base::Rank;
use crate::job::memory::call_log::LoggedCall;
use crate::runtime::Context;

/// What all members of a team must say alike about a collective.
#[derive(Clone, Copy)]
pub struct CallSignature {
    pub class: CallClass,
    pub root: Option<Rank>,
    /// The size, where each member knows it.
    pub bytes: Option<usize>,
}

/// The collectives that do not match each other.
#[derive(Clone, Copy)]
pub enum CallClass {
    /// Made of several steps, as the construction of a communicator is.
    Compound,
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Neighbors,
}

impl CallSignature {
    #[inline(always)]
    pub const fn of(class: CallClass) -> Self {
        Self { class, root: None, bytes: None }
    }

    /// The digest of a team's calls, after this one. A wrong size does not spoil the calls that follow.
    #[inline(always)]
    pub(super) fn digest(self, before: u32) -> u32 {
        let form = self.class as u32
            | u32::from(self.bytes.is_some()) << 4
            | self.root.map_or(0, |root| root.0 << 5);
        (before.rotate_left(15) ^ form).wrapping_add(1).wrapping_mul(0x9e37_79b1)
    }
}

/// A call in a call log.
#[derive(Clone, Copy)]
pub struct CollectiveCall {
    pub context: Context,
    /// How many the team had before it.
    pub number: u32,
    /// That of the team's calls up to this one.
    pub digest: u32,
    /// The function that the program called. See `base::calls`.
    pub function: u32,
    pub root: Option<Rank>,
    pub bytes: Option<usize>,
}

impl CollectiveCall {
    #[inline(always)]
    pub(super) fn encode(self) -> LoggedCall {
        [
            bytemuck::cast(self.context),
            u64::from(self.number) << 32 | u64::from(self.digest),
            u64::from(self.function) << 32 | u64::from(self.root.map_or(u32::MAX, |root| root.0)),
            self.bytes.map_or(u64::MAX, |bytes| bytes as u64),
        ]
    }

    pub fn decode([context, order, form, bytes]: LoggedCall) -> Self {
        Self {
            context: bytemuck::cast(context),
            number: (order >> 32) as u32,
            digest: order as u32,
            function: (form >> 32) as u32,
            root: (form as u32 != u32::MAX).then_some(Rank(form as u32)),
            bytes: (bytes != u64::MAX).then_some(bytes as usize),
        }
    }
}
