//! Communicators: how one derives from another, and their names, hints, attributes and topologies.
//!
//! A communicator is a [`crate::coll::Team`] with what the program has attached to it. Making one
//! takes one small collective: each member proposes a context, and the new rank 0's is taken.
//! Contexts are unique without agreement, so nothing is reserved, retried or given back.
//!
//! Constructors are futures. Other ranks wait for them, so once started they must be driven to their end.

pub mod attribute;
mod communicator;
mod create;
pub mod dynamic;
mod from_group;
pub mod group;
pub mod hardware;
mod hints;
mod inter;
pub mod topology;
pub mod values;

pub use communicator::Comm;
pub use group::Similarity;
pub use inter::Bridge;
