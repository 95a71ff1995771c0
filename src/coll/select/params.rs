//! The arguments of a call that select its algorithm.

use crate::base::Rank;
use crate::coll::group::LeafOrder;
use crate::datatype::Reducer;
use crate::job::tuning::Collective;

/// They are the same on all ranks of a correct program.
#[derive(Clone, Copy)]
pub struct CallParams {
    pub collective: Collective,
    pub root: Rank,
    pub bytes: usize,
    pub order: LeafOrder,
    /// The most bytes that must travel in one post.
    pub indivisible: usize,
    /// A digest of the blocks' sizes, where `bytes` does not tell them.
    pub counts: u32,
}

impl CallParams {
    /// Those of a collective that only moves data.
    #[inline(always)]
    pub fn new(collective: Collective, bytes: usize) -> Self {
        Self { collective, root: Rank(0), bytes, order: LeafOrder::Locality, indivisible: 0, counts: 0 }
    }

    #[inline(always)]
    pub fn reducing(collective: Collective, bytes: usize, reducer: &Reducer) -> Self {
        let order = if reducer.commutative() { LeafOrder::Locality } else { LeafOrder::Rank };
        Self { order, indivisible: reducer.unit(), ..Self::new(collective, bytes) }
    }

    #[inline(always)]
    pub fn rooted(self, root: Rank) -> Self {
        Self { root, ..self }
    }
}
