//! TRANSITIONAL: its owner says here what this folder is for.

pub mod debugger;
pub mod deferred;
pub mod group;
pub mod oom;
pub mod procfs;
pub mod signals;
pub mod spawn;
pub mod start;
