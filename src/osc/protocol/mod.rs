//! The lock-free protocols of windows. Nothing here waits, and `tests/models` runs each under loom.

pub mod barrier;
mod ticket_lock;

pub use ticket_lock::{LockTicket, TicketLock};
