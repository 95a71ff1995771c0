//! What every layer uses: errors, the kinds of rank, settings, locks and copy kernels.

pub mod caching;
pub mod calls;
pub mod copy;
pub mod counters;
pub mod environ;
pub mod error;
mod handler;
mod info;
pub mod loader;
pub mod lock;
mod rank;
pub mod settings;
pub mod slab;
pub mod unwind;

pub use error::{Error, ErrorClass, Result};
pub(crate) use error::{ensure, error};
pub use handler::{BoundHandler, ErrorHandler, HandlerSlot};
pub use info::Info;
pub use lock::lock;
pub use rank::{Peer, Rank};
pub use settings::Settings;

/// Has a property test run the same cases every time.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}
