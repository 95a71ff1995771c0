//! What all communication in a process shares: who it is, whom it can reach, and how it waits.

pub mod activity;
mod blocking;
mod engine;
mod envelope;
mod hooks;
mod peers;
mod polling;
mod task;
mod twin;
mod wait;
pub mod wait_state;

pub use blocking::run_blocking;
pub use engine::{Engine, engine, joined};
pub use envelope::{Context, Envelope, Pattern, scramble};
pub use hooks::{Enabled, Event, Hook, Point, issue_deferred, may_be_deferred, run_hooks};
pub use peers::{LocalPeer, OtherJob, ProcessName};
pub use polling::{ShortCall, note_read, poll, poll_amid_work, poll_for, tick};
pub use task::{Task, TaskQueue, has_tasks, until, when};
pub use wait::{
    Progress, block_on, block_on_stores, look_briefly, progress, set_progress, wait, wait_for,
    wait_for_memory, wait_for_store, wait_on_lane, when_stored,
};
pub use wait_state::{Awaited, ExternalWork, awaiting};
