//! What most parts of the checker use.

pub use std::ops::{Range, RangeInclusive};

pub use rustc_hash::{FxHashMap, FxHashSet};
pub use serde::{Deserialize, Serialize};

pub use super::call_site::CallSite;
pub use crate::base::{Peer, Rank, calls};
pub use crate::comm::Comm;
pub use crate::datatype::{Buffer, Datatype, Digest, Op, SignatureMatch};
pub use crate::job::control::codec;
pub use crate::job::control::finding::FindingKind;
pub use crate::runtime::{Context, engine};
