//! TRANSITIONAL: the old ways to take part in progress.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Enabled, Engine, Hook, Point};

pub struct Deferral(#[allow(dead_code)] Enabled);

impl Deferral {
    pub fn new(issue: fn()) -> Self {
        static ISSUE: OnceLock<fn()> = OnceLock::new();
        static HOOK: Hook = Hook::new(Point::Flush, |_| ISSUE.get().map(|issue| issue()).is_none());
        ISSUE.get_or_init(|| issue);
        Self(HOOK.enabled())
    }
}

pub type Errand = fn() -> bool;

pub fn set_errand(errand: Option<&'static Errand>) {
    static ERRAND: OnceLock<Errand> = OnceLock::new();
    static ON: AtomicBool = AtomicBool::new(false);
    static HOOK: Hook = Hook::new(Point::Poll, |_| ERRAND.get().is_some_and(|errand| errand()));
    errand.inspect(|errand| _ = ERRAND.get_or_init(|| **errand));
    match (ON.swap(errand.is_some(), Relaxed), errand.is_some()) {
        (false, true) => HOOK.enable(),
        (true, false) => HOOK.disable(),
        _ => {}
    }
}

impl Engine {
    pub fn set_chore(&self, chore: fn()) {
        static CHORE: OnceLock<fn()> = OnceLock::new();
        static HOOK: Hook = Hook::new(Point::Housekeeping, |_| CHORE.get().map(|chore| chore()).is_none());
        CHORE.get_or_init(|| chore);
        HOOK.enable();
    }
}
