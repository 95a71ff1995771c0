//! What every layer uses: errors, the kinds of rank, settings, locks and copy kernels.
//!
//! - `error`, `handler`, `info` and `rank` are MPI's own small types.
//! - `settings` and `counters` are the tables of what a user may set and see. `calls` numbers the functions.
//! - `lock`, `slab` and `copy` serve the fast paths.
//! - `caching`, `environ` and `unwind` ask the system about a file, the environment and the stack.

pub mod caching;
pub mod calls;
pub mod copy;
pub mod counters;
pub mod environ;
pub mod error;
mod handler;
mod info;
pub mod lock;
mod rank;
pub mod settings;
pub mod slab;
pub mod unwind;

pub use error::{Error, ErrorClass, Result};
pub use handler::{BoundHandler, ErrorHandler, HandlerSlot};
pub use info::Info;
pub use rank::{Peer, Rank};
pub use settings::Settings;

/// Has a property test run the same cases every time.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}
