//! The launcher of one node: an event loop over its jobs.
//!
//! The first job is the one that it was started for, and the others are spawned. A failure of the first ends them all.
//! The loop ends when every job is over and their output is out.
//!
//! | | |
//! |---|---|
//! | [`frontend`] | stdio, signals and the deadlock monitor, also for the head of several nodes |
//! | [`running`] | one job |
//! | [`supervisor`] | all jobs, and what a signal does to them |
//! | `starting`, `requests`, `monitoring` | add jobs, serve the ranks' requests, and look at the ranks |
//! | `event_loop`, [`singleton`] | the loop, and the two ways into it on one node |

mod event_loop;
pub mod frontend;
mod monitoring;
mod requests;
pub mod running;
pub mod singleton;
pub mod starting;
pub mod supervisor;
