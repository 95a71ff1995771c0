//! The lock-free protocols of windows. Nothing here waits, and `tests/models` runs each under loom.

pub mod meeting;
mod turn;
mod turnstile;

pub use turn::{Claim, MailboxState};
pub use turnstile::{LockTicket, TicketLock};
