//! Makes shared memory that the program takes for its own behave so, in a fork and when the process ends.
//!
//! That is the memory of `MPI_Alloc_mem`, the symmetric heap and the global variables. Just before a fork their
//! touched pages are copied, and the child puts the copy in their place. `posix_spawn` and `vfork` run no handlers,
//! and so cost nothing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use super::pages::{Pages, Snapshot, set_accessible};

/// Shorter holes are not worth a mapping each.
const LONG_HOLE: usize = 1 << 20;

static REGIONS: Mutex<Regions> = Mutex::new(Regions(BTreeMap::new()));
static HAS_JOINED: AtomicBool = AtomicBool::new(false);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// The memory that is treated so, by address.
pub struct Regions(BTreeMap<usize, Region>);

struct Region {
    pages: Pages,
    /// Whether no child can run without it.
    is_vital: bool,
    state: State,
}

enum State {
    Shared,
    /// For the fork that is under way.
    Copied(io::Result<Snapshot>),
    /// This is a child, and has its own.
    Private,
}

/// No thread forks while this is held.
pub fn regions() -> MutexGuard<'static, Regions> {
    REGIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Regions {
    /// Adds pages, in the place of any that start at the same address.
    ///
    /// # Safety
    /// They map that range of the file until they are removed.
    pub unsafe fn insert(&mut self, pages: Pages) {
        self.0.insert(pages.start, Region { pages, is_vital: false, state: State::Shared });
    }

    /// The same for pages that every child needs.
    ///
    /// # Safety
    /// As for [`Self::insert`].
    pub unsafe fn insert_vital(&mut self, pages: Pages) {
        self.0.insert(pages.start, Region { pages, is_vital: true, state: State::Shared });
    }

    /// The bytes that a fork would copy.
    pub fn touched_bytes(&mut self) -> usize {
        self.shared().map(|region| region.pages.touched_bytes()).sum()
    }

    pub fn remove(&mut self, start: usize) {
        self.0.remove(&start);
    }

    pub fn contains(&self, address: usize) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(start, region)| address - start < region.pages.len)
    }

    fn shared(&mut self) -> impl Iterator<Item = &mut Region> {
        self.0.values_mut().filter(|region| matches!(region.state, State::Shared))
    }
}

/// Notes that this process has joined a job, so that one which it forks from now on is a [child](is_child).
pub fn watch() {
    std::hint::black_box((&ON_LOAD, &ON_EXIT));
    register();
    HAS_JOINED.store(true, Relaxed);
}

/// Whether this process is a copy of a rank. What it frees or finalizes is its parent's.
#[inline(always)]
pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// Fork handlers nest, and these are registered before the program's own. So the snapshot sees what
/// those prepare, and the child has its copy before they write to it.
#[cfg_attr(rmpi_library, used, unsafe(link_section = ".init_array.00101"))]
static ON_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    static REGISTERED: Once = Once::new();
    // SAFETY: the child's handler makes only calls that are allowed after a fork.
    REGISTERED
        .call_once(|| unsafe { _ = libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
}

thread_local! {
    /// The regions, during a fork that this thread makes.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Regions>>>> = const { Cell::new(None) };
    static LACKS_ROOM: Cell<bool> = const { Cell::new(false) };
}

/// Has the fork that this thread is beginning copy only what is vital.
pub fn copy_only_vital() {
    LACKS_ROOM.set(true);
}

extern "C" fn before() {
    let (mut regions, lacks_room) = (regions(), LACKS_ROOM.take());
    for region in regions.shared() {
        region.state = State::Copied(match lacks_room && !region.is_vital {
            true => Err(io::ErrorKind::OutOfMemory.into()),
            // SAFETY: a region is mapped.
            false => unsafe { region.pages.snapshot() },
        });
    }
    HELD.set(Some(ManuallyDrop::new(regions)));
}

/// Gives each copy to `settle`, and lets other threads at the regions again.
fn after(state: fn() -> State, settle: impl Fn(Pages, io::Result<Snapshot>)) {
    let Some(mut regions) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    for region in regions.0.values_mut().filter(|region| matches!(region.state, State::Copied(_))) {
        if let State::Copied(copy) = std::mem::replace(&mut region.state, state()) {
            settle(region.pages, copy);
        }
    }
}

extern "C" fn in_parent() {
    after(|| State::Shared, |_, _| {});
}

extern "C" fn in_child() {
    IS_CHILD.store(HAS_JOINED.load(Relaxed), Relaxed);
    let has_said = Cell::new(false);
    // SAFETY: the child has one thread. It gets the same contents, or else a fault where it would have reached its
    // parent's memory. So one that only starts another program can go on.
    after(
        || State::Private,
        |pages, copy| unsafe {
            if copy.and_then(|copy| copy.restore(pages.start)).is_err() {
                let text = "rmpi: there is no memory for a forked child's copy of MPI_Alloc_mem's blocks or of \
                        symmetric memory; the child will crash if it uses them\n";
                if !has_said.replace(true) {
                    libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
                }
                if set_accessible(pages.start, pages.len, false).is_err() {
                    libc::abort();
                }
            }
        },
    );
}

/// It runs after the program's own destructors, and before a leak checker.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static ON_EXIT: extern "C" fn() = {
    extern "C" fn on_exit() {
        // SAFETY: the process is ending.
        unsafe { unshare_holes() }
    }
    on_exit
};

/// Keeps a leak checker or a core dump, which read everything, from allocating the pages that nobody has touched.
/// A signal handler may call it.
///
/// # Safety
/// The process is about to end.
pub unsafe fn unshare_holes() {
    let Ok(mut regions) = REGIONS.try_lock() else { return };
    for region in regions.shared().filter(|region| region.pages.len >= LONG_HOLE) {
        // SAFETY: a region is mapped, and nobody can count on what a process stores as it ends.
        unsafe { region.pages.unshare_holes(LONG_HOLE) };
    }
}
