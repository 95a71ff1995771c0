//! Bounds the memory that a rank's teams keep between their operations, and gives back what is idle.
//!
//! A bank takes pages as it is written. Its owner may punch them out whenever it could post there, so no other rank
//! takes part, and the next post only costs page faults.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::registry;
use crate::coll::exchange::board::bank_bytes;

/// The bytes of banks that a rank keeps. A team needs up to 0.5 MiB for each level, or 2.5 MiB for a pair.
const BUDGET: usize = 16 << 20;
/// Each trimming makes so much room. Teams that take turns then keep most of their pages.
const SLACK: usize = BUDGET / 8;

/// Trims the teams that have had no operation since the last call.
pub fn trim_idle() {
    if bank_bytes() > 0 {
        registry::teams().iter().filter(|team| !team.take_activity()).for_each(|team| team.trim());
    }
}

/// Trims teams with no operation under way, the idle ones first, if the banks have outgrown the budget.
pub fn keep_to_budget() {
    /// Above the budget while operations under way need more.
    static LIMIT: AtomicUsize = AtomicUsize::new(BUDGET);
    if bank_bytes() <= BUDGET {
        return LIMIT.store(BUDGET, Relaxed);
    }
    if bank_bytes() > LIMIT.load(Relaxed) {
        let (active, idle): (Vec<_>, Vec<_>) =
            registry::teams().into_iter().partition(|team| team.take_activity());
        idle.iter().chain(&active).take_while(|_| bank_bytes() > BUDGET - SLACK).for_each(|team| team.trim());
        LIMIT.store(BUDGET.max(bank_bytes() + SLACK), Relaxed);
    }
}
