//! Packets between the ranks of a node, through shared memory.
//!
//! | file | holds |
//! |---|---|
//! | `channel` | the memory through which one rank sends to another on one lane |
//! | `tx`, `rx` | its two ends |
//! | `poll_set` | which channels a lane polls |
//! | `pool`, `traded` | the two sources of chunks for long payloads |
//! | `budget` | the limit on the memory that a rank sends through |
//! | `credit` | back-pressure |
//! | `token` | decides between a match and a cancellation |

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
