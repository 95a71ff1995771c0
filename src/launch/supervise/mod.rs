//! The launcher of one node: an event loop over its jobs.
//!
//! The first job is the one that it was started for, and the others are spawned. A failure of the first ends them all.
//! The loop ends when every job is over and their output is out.

mod event_loop;
pub mod frontend;
mod requests;
pub mod running;
pub mod singleton;
pub mod starting;
pub mod supervisor;
