//! Marks the times when something outside the job can end a rank's wait.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

static LIVE: AtomicUsize = AtomicUsize::new(0);

/// While one exists, this rank is never taken to be deadlocked.
pub struct ExternalWork(());

impl ExternalWork {
    pub fn begin() -> Self {
        LIVE.fetch_add(1, SeqCst);
        Self(())
    }

    pub fn exists() -> bool {
        LIVE.load(SeqCst) != 0
    }
}

impl Drop for ExternalWork {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, SeqCst);
    }
}
