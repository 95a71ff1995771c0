//! The thread that carries out independent nonblocking transfers, in the order of their calls, while the program computes.
//!
//! It lives only while it has work, and touches no lane. All else that a rank does with a file waits for that file's
//! [`Backlog`], so results are those of blocking calls.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use crate::base::lock;
use crate::job::threads;
use crate::runtime::{ExternalWork, engine, until, wait};

/// The work that has not begun, or `None` while no thread serves it.
static QUEUE: Mutex<Option<VecDeque<(Work, ExternalWork)>>> = Mutex::new(None);
/// Work is numbered from one, under that lock, and ends in that order.
static ADDED: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);

type Work = Box<dyn FnOnce() + Send>;

fn has_ended(number: u64) -> bool {
    // Acquires the release in `serve`.
    ENDED.load(Acquire) >= number
}

/// One file's work in the background: the number of its last.
#[derive(Default)]
pub struct Backlog(AtomicU64);

impl Backlog {
    pub fn is_empty(&self) -> bool {
        has_ended(self.0.load(Relaxed))
    }

    /// Waits until the work so far has ended.
    pub fn wait(&self) {
        let last = self.0.load(Relaxed);
        if !has_ended(last) {
            wait(|| has_ended(last));
        }
    }

    /// Queues some work now, and gives the future of its result.
    pub fn add<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let result = Arc::new(Mutex::new(None));
        let (place, mut queue) = (Arc::clone(&result), lock(&QUEUE));
        let needs_thread = queue.is_none();
        let work = Box::new(move || _ = lock(&place).replace(work()));
        queue.get_or_insert_default().push_back((work, ExternalWork::begin()));
        let number = ADDED.fetch_add(1, Relaxed) + 1;
        self.0.store(number, Relaxed);
        drop(queue);
        if needs_thread && threads::spawn_helper(serve).is_err() {
            serve();
        }
        async move {
            until(|| has_ended(number)).await;
            lock(&result).take().expect("the work has ended")
        }
    }
}

fn serve() {
    let next = || {
        let mut queue = lock(&QUEUE);
        queue.take_if(|queue| queue.is_empty());
        queue.as_mut()?.pop_front()
    };
    while let Some((work, _keeps_the_rank_live)) = next() {
        work();
        ENDED.fetch_add(1, Release);
        engine().control.wakeup.wake();
    }
}

/// Waits for the transfers so far on all files, also those whose requests have been freed.
pub fn finish() {
    Backlog(ADDED.load(Relaxed).into()).wait();
}
