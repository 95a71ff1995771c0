//! TRANSITIONAL: its owner says here what this folder is for.

pub mod args;
pub mod configfile;
pub mod options;
