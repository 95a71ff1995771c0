//! The ranks as Unix processes.

pub mod deferred;
pub mod group;
pub mod inspect;
pub mod oom;
pub mod signals;
pub mod spawn;
