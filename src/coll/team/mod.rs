//! TRANSITIONAL: its owner says here what this folder is for.

pub mod registry;
mod reuse;
pub mod state;
pub mod traversal;
pub mod trim;
