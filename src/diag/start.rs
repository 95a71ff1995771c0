//! Starts a rank with its diagnosis.

use super::{crash, deadlock, mismatch, profile};
use crate::base::Result;
use crate::p2p;
use crate::runtime::Engine;

/// Starts to use the engine, until [`p2p::release`]. The first call joins the job.
pub fn acquire() -> Result<&'static Engine> {
    let engine = p2p::acquire(|engine| {
        crash::install(engine.job());
        deadlock::probe::install();
        mismatch::install();
    })?;
    engine.or_abort(profile::start(engine.job()));
    Ok(engine)
}
