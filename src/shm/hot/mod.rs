//! Hot buffers: the program's own memory, moved into the job's once it keeps taking part in long transfers.
//!
//! The program must not be able to tell. `docs/hot-buffers.md` has the argument, and which file answers for what.

mod blocks;
mod eligible;
mod forks;
mod heat;
mod hooks;
mod interpose;
mod maps;
mod runs;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use nix::errno::Errno;

use self::eligible::Eligibility;
pub use self::forks::prepare_fork;
use self::heat::Heat;
pub use self::runs::whole_pages;
use self::runs::{Contents, Runs};
use super::kernel_copy::WriteGate;
use super::pause::with_others_paused;
use super::{FileExtent, MemoryFile, fork, size_limit};
use crate::base::counters::{Counter, count, count_by};
use crate::base::lock::lock;
use crate::base::slab::{Id, Slab};

/// Fewer bytes of whole pages are not moved.
pub const SHORTEST: usize = 60 << 10;
/// The same where confirming a mapping is slow.
const SHORTEST_WITHOUT_QUERY: usize = 252 << 10;
/// Only lower addresses are moved.
const ADDRESSES: usize = 1 << 48;
/// Each run takes two of the mappings that the kernel allows.
const MOST_RUNS: usize = 1024;
/// A window repays its move as if it were read at this rate, in bytes a microsecond.
const WINDOW_RATE: usize = 2000;

static STATE: OnceLock<Mutex<HotBuffers>> = OnceLock::new();
/// Set once the hooks have something to watch.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
/// Set once it is known that nothing can move in this process.
static IS_IMPOSSIBLE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread holds [`STATE`].
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// What moving needs of the job.
pub trait Host: Sync {
    fn file(&self) -> &MemoryFile;

    /// A number that no other process with that file gets. They start at zero.
    fn take_number(&self) -> u64;

    /// The most bytes to have moved at once, and the use at which a long buffer is moved.
    fn limits(&self) -> (usize, usize);

    /// Whether several ranks take turns on each CPU.
    fn is_crowded(&self) -> bool;

    /// Where other processes pass that write to this one with the kernel's copy.
    fn gate(&self) -> &WriteGate;

    /// Whether the calling thread is the program's only one.
    fn is_only_thread(&self) -> bool;

    /// The job's handlers before a fork and in its parent, for one that the C library runs none for.
    fn fork_handlers(&self) -> [extern "C" fn(); 2];
}

/// What the caller of [`share`] knows of a range.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// Nothing, so it is not moved now.
    Lookup,
    /// It is all one transfer's, so MPI forbids stores to it.
    Transfer,
    /// A transfer has only so many of its bytes, and the program may be storing to the others.
    Scattered(usize),
    /// It becomes a window, and the program may be storing to it.
    Window,
}

/// Where peers find a range of this process's memory.
pub struct SharedRange {
    /// Where its first byte is in the file, or would be if that were shared.
    pub offset: u64,
    /// Its addresses that map the file. For the others, which lie at its ends, the file has room of its own.
    pub shared: Range<usize>,
    /// Whether all its pages have just been moved, so that no peer has mapped them.
    pub is_new: bool,
    pub hold: Option<Hold>,
}

/// While this lives, pages are neither moved nor freed in the file because of another range.
pub struct Hold {
    id: Id,
    /// For a window.
    since: Option<Instant>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        with_watched(|hot| {
            let range = hot.held.remove(self.id);
            if let (Some(since), Some((runs, _))) = (self.since, &mut hot.moved) {
                runs.credit(whole_pages(&range).start, since.elapsed().as_micros() as usize * WINDOW_RATE);
            }
        });
    }
}

struct HotBuffers {
    host: &'static dyn Host,
    limit: usize,
    heat: Heat,
    /// Made when the first range gets warm.
    moved: Option<(Runs, Eligibility)>,
    /// The range of each [`Hold`].
    held: Slab<Range<usize>>,
}

fn with_state<T>(state: &Mutex<HotBuffers>, work: impl FnOnce(&mut HotBuffers) -> T) -> Option<T> {
    // What rmpi frees while it holds either lock has never been moved.
    if fork::is_child() || fork::holds_regions() || IS_INSIDE.replace(true) {
        return None;
    }
    let (errno, result) = (Errno::last_raw(), work(&mut lock(state)));
    IS_INSIDE.set(false);
    Errno::set_raw(errno);
    Some(result)
}

fn with_watched<T>(work: impl FnOnce(&mut HotBuffers) -> T) -> Option<T> {
    with_state(STATE.get().filter(|_| IS_WATCHING.load(Acquire))?, work)
}

/// Runs `work` on the whole pages of a range, if they might ever move.
fn with_pages<T>(
    host: &'static dyn Host,
    range: &Range<usize>,
    work: impl FnOnce(&mut HotBuffers, Range<usize>) -> Option<T>,
) -> Option<T> {
    let pages = whole_pages(range);
    if pages.len() < SHORTEST || range.end > ADDRESSES || IS_IMPOSSIBLE.load(Relaxed) {
        return None;
    }
    let state = STATE.get_or_init(|| {
        let (limit, after) = host.limits();
        IS_IMPOSSIBLE.store(limit == 0, Relaxed);
        Mutex::new(HotBuffers {
            host,
            limit,
            heat: Heat::new(after, host.is_crowded()),
            moved: None,
            held: Slab::default(),
        })
    });
    with_state(state, |hot| (hot.limit > 0).then(|| work(hot, pages))?).flatten()
}

/// Counts a use of a range, moves its whole pages if that pays now, and says where they are if they have been moved.
///
/// # Safety
/// The range is the program's memory until the result is dropped, and `usage` is true.
pub unsafe fn share(host: &'static dyn Host, range: Range<usize>, usage: Usage) -> Option<SharedRange> {
    with_pages(host, &range, |hot, pages| {
        let usable = |hot: &mut HotBuffers| hot.moved.as_mut()?.0.usable(&pages);
        let known = usable(hot);
        let is_new = known.is_none() && usage == Usage::Transfer;
        // SAFETY: the caller's promise.
        let run = known.or_else(|| unsafe { hot.heat_up(&pages, usage) }.and_then(|()| usable(hot)))?;
        let (runs, _) = hot.moved.as_mut()?;
        runs.credit(pages.start, if let Usage::Scattered(bytes) = usage { bytes } else { range.len() });
        Some(SharedRange {
            offset: runs.base + range.start as u64,
            shared: run.start.max(range.start)..run.end.min(range.end),
            is_new,
            hold: Some(Hold {
                id: hot.held.insert(range.clone()),
                since: (usage == Usage::Window).then(Instant::now),
            }),
        })
    })
}

/// Notes that a range will be used again and again, so that it moves at its next use.
pub fn expect(host: &'static dyn Host, range: Range<usize>) {
    with_pages(host, &range, |hot, pages| Some(hot.heat.add(&pages, hot.heat.usual_wait(pages.len()))));
}

/// Frees the pages of what the program has unmapped unseen, and notes what it has protected.
pub fn confirm_all() {
    with_watched(|hot| hot.moved.as_mut().map(|(runs, _)| runs.confirm(&(0..ADDRESSES))));
}

/// Makes some pages private again for good, while the program may be using them. Says whether it could.
pub fn keep_private(pages: Range<usize>) -> bool {
    with_watched(|hot| hot.exclude(pages, true)).unwrap_or(true)
}

impl HotBuffers {
    fn is_held(&self, range: &Range<usize>) -> bool {
        self.held.iter().any(|(_, held)| held.start < range.end && range.start < held.end)
    }

    fn has_moved(&self, range: &Range<usize>) -> bool {
        self.moved.as_ref().is_some_and(|(runs, _)| runs.within(range).next().is_some())
    }

    fn maps_file(&self, range: &Range<usize>) -> bool {
        self.has_moved(range) || self.moved.as_ref().is_some_and(|(runs, _)| runs.is_copied_on_write(range))
    }

    /// Runs a step while no other thread runs, and no other process writes to this one.
    fn exclusively(host: &dyn Host, step: &mut dyn FnMut()) {
        // If they cannot be paused, the step is not taken.
        let _ = host.gate().exclude(|| with_others_paused(step));
    }

    /// Counts a use of pages that have not all been moved, and moves the rest if that pays.
    ///
    /// # Safety
    /// As for [`share`].
    unsafe fn heat_up(&mut self, pages: &Range<usize>, usage: Usage) -> Option<()> {
        let uses = match usage {
            Usage::Lookup => return None,
            Usage::Transfer => 1.0,
            Usage::Scattered(bytes) => bytes as f32 / pages.len() as f32,
            Usage::Window => 1.0 + self.heat.usual_wait(pages.len()),
        };
        let heat = self.heat.add(pages, uses);
        // Watching starts early, so that a block which is freed after each use never gets hot.
        if heat >= 0.5 && self.moved.is_none() {
            self.moved = self.start_watching();
            IS_WATCHING.store(self.moved.is_some(), Release);
            IS_IMPOSSIBLE.store(self.moved.is_none(), Relaxed);
        }
        let (runs, _) = self.moved.as_mut().filter(|_| heat >= 1.0)?;
        let gaps = runs.confirm(pages).then(|| runs.gaps(pages))?;
        // The file's room for a gap may hold an end of a buffer that is in use.
        if gaps.iter().any(|gap| self.is_held(gap)) {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe { self.move_in(pages, gaps, usage) }.or_else(|| {
            count(Counter::HotRefusals);
            self.heat.refuse(pages);
            None
        })
    }

    #[cold]
    fn start_watching(&self) -> Option<(Runs, Eligibility)> {
        if size_limit() < u64::MAX {
            return None;
        }
        // A signal handler may call `_Fork` while the allocator is locked, which its hook needs.
        let [forks_bare, uses_shmem] =
            interpose::are_imported([&["_Fork"], &["shmem_init", "shmem_init_thread", "start_pes"]]);
        (!forks_bare).then(hooks::install)??;
        // All else stays at low offsets, where a later `ulimit -f` still allows it.
        let base = (self.host.take_number() + 1).checked_mul(ADDRESSES as u64).filter(|&it| it < 1 << 62)?;
        self.host.file().grow(FileExtent::new(base, ADDRESSES)).ok()?;
        Some((Runs::new(self.host.file(), base)?, Eligibility::find(!uses_shmem)?))
    }

    /// # Safety
    /// As for [`share`]. The gaps are those of the pages, and no range that overlaps them is held.
    #[cold]
    unsafe fn move_in(&mut self, pages: &Range<usize>, gaps: Vec<Range<usize>>, usage: Usage) -> Option<()> {
        let ((runs, eligibility), host) = (self.moved.as_mut()?, self.host);
        let (bytes, is_live) = (gaps.iter().map(Range::len).sum::<usize>(), usage != Usage::Transfer);
        let fits = |(runs, moved)| runs < MOST_RUNS && moved + bytes <= self.limit;
        let has_room = fits(runs.size()) || runs.confirm(&(0..ADDRESSES)) && fits(runs.size());
        let is_worth = bytes > 0 && (runs.query.is_fast || pages.len() >= SHORTEST_WITHOUT_QUERY);
        (has_room && is_worth && size_limit() == u64::MAX && (!is_live || host.is_only_thread()))
            .then_some(())?;
        let mappings = maps::all()?;
        let region =
            maps::plain_region(&mappings, pages, runs.base).filter(|_| eligible::is_nothing_pinned())?;
        let owner = eligibility.owner(pages, region, runs.owner_near(pages.start), is_live)?;
        eligibility.are_plain(&gaps, &owner, &mappings).then_some(())?;
        let guard = |step: &mut dyn FnMut()| if is_live { Self::exclusively(host, step) } else { step() };
        // SAFETY: MPI forbids stores to the pages, or the guard keeps them out.
        gaps.into_iter().all(|gap| unsafe { runs.move_in(gap, &owner, is_live, guard) }).then(|| {
            count(Counter::HotMoves);
            count_by(Counter::HotBytes, bytes);
        })
    }

    /// Makes the whole pages of a range private again, and forgets its uses.
    ///
    /// # Safety
    /// Nothing else uses the range.
    unsafe fn release(&mut self, range: Range<usize>, contents: Contents) {
        let pages = whole_pages(&range);
        let Some((runs, _)) = self.moved.as_mut().filter(|_| !pages.is_empty()) else { return };
        self.heat.forget(&pages);
        // SAFETY: the caller's promise.
        if let Some(has_repaid) = unsafe { runs.move_out(&pages, contents, |step| step()) } {
            count(Counter::HotReleases);
            self.heat.note_freed(has_repaid);
            if self.held.iter().next().is_none() {
                runs.punch_around(pages.start);
            }
        }
    }

    /// Makes the moved ones among some pages hold zeroes. Says whether any stay shared, as a window's must.
    ///
    /// # Safety
    /// The program has given their contents up.
    unsafe fn zero(&mut self, pages: Range<usize>) -> bool {
        if !self.is_held(&pages) {
            // SAFETY: the caller's promise.
            unsafe { self.release(pages.clone(), Contents::Discarded) };
        }
        let Some((runs, _)) = &self.moved else { return false };
        let shared = runs.within(&pages).map(|run| run.start.max(pages.start)..run.end.min(pages.end));
        shared.map(|part| runs.punch(part)).count() > 0
    }

    /// Keeps some pages from being moved. With `moves_out`, makes them private again. Says whether all are.
    fn exclude(&mut self, pages: Range<usize>, moves_out: bool) -> bool {
        let (moves_out, host) = (moves_out && !self.is_held(&pages), self.host);
        let Some((runs, eligibility)) = &mut self.moved else { return true };
        eligibility.exclude(pages.clone());
        if moves_out {
            // SAFETY: the guard keeps all else out, and no peer has the pages.
            unsafe { runs.move_out(&pages, Contents::Kept, |step| Self::exclusively(host, step)) };
        }
        !self.has_moved(&pages)
    }
}
