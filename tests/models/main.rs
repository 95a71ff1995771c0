//! Loom runs the real source of the lock-free structures through their interleavings.
//!
//! Loom misses a race between a load and a later thread that loads the same word before it writes it. So a reader that
//! does not wait belongs in a thread that starts after the writer's. `weakening` shows what a model has overlooked.

#[path = "../../src/shm/biased/dekker.rs"]
mod biased_lock;
#[path = "../../src/job/memory/call_log.rs"]
mod call_log;
#[path = "../../src/shm/doorbell.rs"]
mod doorbell;
#[path = "../../src/transport/rma/mailbox_state.rs"]
mod mailbox_state;
#[path = "../../src/coll/exchange/board/protocol.rs"]
mod protocol;
#[path = "../../src/shmem/queue_lock.rs"]
mod queue_lock;
#[path = "../../src/shm/reply_slot.rs"]
mod reply_slot;
#[path = "../../src/shm/ring.rs"]
mod ring;
#[path = "../../src/shm/slot.rs"]
mod slot;
#[path = "../../src/shm/spin_lock.rs"]
mod spin_lock;
mod sync;
#[path = "../../src/shm/claims.rs"]
mod transfer_claims;
#[path = "../../src/runtime/twin.rs"]
mod twin;
#[path = "../../src/shm/wakeup.rs"]
mod wakeup;
#[path = "../../src/osc/protocol/mod.rs"]
#[expect(unused_imports, dead_code, reason = "the models need not name all of it")]
mod window;
/// Where code outside `src/shm` looks for it.
mod shm {
    pub(crate) use super::sync;
}
/// In a model, threads are always allowed.
mod base {
    pub mod copy {
        pub fn prefetch_for_write<T>(_at: *const T) {}
    }

    pub mod lock {
        pub fn threaded() -> bool {
            true
        }
    }
}

mod biased;
mod board;
mod call_logs;
mod claims;
mod doorbells;
mod lock;
mod owners;
mod queue;
mod waking;
mod weakening;
mod windows;

/// Explores every schedule of `model` with up to three preemptions.
fn explore(model: impl Fn() + Send + Sync + 'static) {
    explore_up_to(3, model);
}

fn explore_up_to(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(builder.preemption_bound.unwrap_or(usize::MAX).min(preemptions));
    builder.check(move || {
        sync::boot();
        model();
    });
}
