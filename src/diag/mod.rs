//! A rank's side of diagnosis. The layers below only publish their state, and run hooks.

pub mod check;
mod crash;
mod deadlock;
pub mod mismatch;
pub mod profile;

use crate::base::Result;
use crate::p2p;
use crate::runtime::Engine;

/// Starts to use the engine and its diagnosis, until [`p2p::release`]. The first call joins the job.
pub fn acquire() -> Result<&'static Engine> {
    let engine = p2p::acquire(|engine| {
        crash::install(engine.job());
        deadlock::probe::install();
        mismatch::install();
    })?;
    engine.or_abort(profile::start(engine.job()));
    Ok(engine)
}
