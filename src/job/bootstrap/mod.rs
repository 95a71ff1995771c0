//! TRANSITIONAL: its owner says here what this folder is for.

pub mod ancestry;
pub mod pmi;
pub mod singleton;
