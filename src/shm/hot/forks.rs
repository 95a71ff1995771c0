//! Readies moved pages for a fork, whose [handlers](fork) give the child a copy of those that are still shared.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;

use super::runs::Contents;
use super::{ADDRESSES, HotBuffers, IS_IMPOSSIBLE, confirm_all, keep_private, with_watched};
use crate::shm::{fork, page_size};

/// How much stack a fork needs at most.
const DEPTH: usize = 32 << 10;

/// Comes before a fork by this thread.
pub fn prepare_fork() {
    confirm_all();
    // The copy is made just before the fork, and so would lack the last stores of other threads.
    with_watched(|hot| (hot.has_moved(&(0..ADDRESSES)) && !hot.host.is_only_thread()).then(|| hot.retire()));
    // A coroutine's stack may be a block in which a local array has been moved. No child can start on shared pages.
    let page = page_size();
    let top = (&raw const page).addr().next_multiple_of(page);
    let is_moved = |hot: &mut HotBuffers| hot.has_moved(&(top - DEPTH..top + page));
    if with_watched(is_moved) == Some(true) {
        let move_out = || [top - DEPTH..top, top..top + page].map(keep_private);
        std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, move_out)));
    }
}

/// Comes before a fork whose child starts on a stack of its own, or can run no handler.
pub fn retire() {
    with_watched(|hot| hot.has_moved(&(0..ADDRESSES)).then(|| hot.retire()));
}

/// Runs a call that forks and that runs no handlers itself, with all of rmpi's around it.
pub fn with_handlers<T: From<i32> + PartialEq>(call: impl FnOnce() -> T) -> T {
    let Some([before, in_parent]) = with_watched(|hot| hot.host.fork_handlers()) else {
        return fork::with_handlers(call);
    };
    before();
    let (child, errno) = (fork::with_handlers(call), Errno::last_raw());
    if child != T::from(0) {
        in_parent();
    }
    Errno::set_raw(errno);
    child
}

impl HotBuffers {
    /// Makes all pages private that no peer is using, and ends all moving, since they still map their place in the file.
    fn retire(&mut self) {
        let Some((runs, _)) = &mut self.moved else { return };
        let (page, gate) = (page_size(), self.host.gate());
        let pages = |held: &Range<usize>| (held.start - held.start % page, held.end.next_multiple_of(page));
        let mut held = Vec::from_iter(self.held.iter().map(|(_, held)| pages(held)));
        held.sort_unstable();
        self.limit = 0;
        IS_IMPOSSIBLE.store(true, Relaxed);
        let mut free = 0;
        for (start, end) in held.into_iter().chain([(ADDRESSES, ADDRESSES)]) {
            // SAFETY: no peer maps the pages, and the guard keeps out the kernel's copy.
            unsafe { runs.move_out(&(free.min(start)..start), Contents::InUse, |step| gate.exclude(step)) };
            free = free.max(end);
        }
    }
}
