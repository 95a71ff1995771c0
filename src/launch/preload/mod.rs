//! TRANSITIONAL: its owner says here what this folder is for.

pub mod audit;
pub mod embedded;
pub mod linkage;
pub mod loader;
