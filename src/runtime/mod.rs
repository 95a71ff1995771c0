//! TRANSITIONAL: its owner says here what this folder is for.

pub mod blocking;
pub mod engine;
mod envelope;
pub mod hooks;
pub mod peers;
mod task;
mod transitional;
mod twin;
pub mod wait;
mod wait_state;

pub use blocking::run_blocking;
pub use engine::{Engine, acquire, engine, joined, release};
pub use envelope::{Context, Envelope, Pattern, Status, scramble};
pub use hooks::{Enabled, Event, Hook, Point, issue_deferred, may_be_deferred, run_hooks};
pub use peers::ProcessName;
pub use task::Task;
pub use transitional::{Deferral, Errand, set_errand};
pub use wait::{
    block_on, block_on_stores, poll, poll_amid_work, poll_for, progress, until, wait, wait_for,
    wait_for_memory, wait_for_store, when,
};
pub use wait_state::ExternalWork;
