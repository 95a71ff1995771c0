//! What most algorithms use.

pub use std::ops::Range;

pub use crate::base::counters::{Counter, count};
pub use crate::base::{Rank, Result};
pub use crate::coll::blocks::*;
pub use crate::coll::bytes::*;
pub use crate::coll::exchange::leaders::{Leaders, NodeRange};
pub use crate::coll::exchange::messenger::StepMessenger;
pub use crate::coll::exchange::reduction_tree::{ReductionTree, combine};
pub use crate::coll::exchange::rounds::{Exchange, Operand, Readers};
pub use crate::coll::select::{CallParams, leaders_slice};
pub use crate::coll::team::state::TeamGuard;
pub use crate::coll::team::traversal::{PathLevel, Traversal};
pub use crate::datatype::{Buffer, Reducer};
pub use crate::job::tuning::{Algorithm, Collective};
