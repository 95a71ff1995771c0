//! The ranks as Unix processes.
//!
//! | | |
//! |---|---|
//! | [`spawn`], [`start`] | start one process, and a job's one after another |
//! | [`group`] | a job's processes: how each has ended, and how to reach them all |
//! | [`signals`], [`deferred`] | signals to the launcher, and those held back from wrappers |
//! | [`inspect`], [`oom`] | what `/proc` shows of process trees, handlers and kills for memory |

pub mod deferred;
pub mod group;
pub mod inspect;
pub mod oom;
pub mod signals;
pub mod spawn;
pub mod start;
