//! What only the `rmpirun` command needs to read.

pub mod allocation;
pub mod args;
pub mod configfile;
pub mod foreign;
pub mod hostfile;
pub mod nodes;
pub mod options;
mod queries;
pub mod rankfile;
pub mod status;
