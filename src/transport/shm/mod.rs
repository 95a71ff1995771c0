//! Packets between the ranks of a node, through shared memory.

mod budget;
mod channel;
pub(super) mod credit;
mod poll_set;
mod pool;
mod rx;
mod token;
mod traded;
mod tx;

pub use budget::Budget;
pub use poll_set::PollSet;
pub use pool::Pool;
pub use rx::{Packet, look_ahead};
pub use token::Token;
pub use tx::ShmTx;
