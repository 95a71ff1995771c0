//! Makes shared memory that the program takes for its own behave so, in a fork and when the process ends.
//!
//! That is the memory of `MPI_Alloc_mem`, the symmetric heap and the global variables. Just before a fork their
//! touched pages are copied, and the child puts the copy in their place. `posix_spawn` and `vfork` run no handlers,
//! and so cost nothing. The kernel limits mappings, so adjacent regions share one copy. The handlers allocate nothing,
//! since the allocator may be locked.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once};

use super::pages::{Pages, Scan, Snapshot, set_accessible};

/// Shorter holes are not worth a mapping each.
const LONG_HOLE: usize = 1 << 20;

static REGIONS: Mutex<ForkRegions> =
    Mutex::new(ForkRegions { by_address: BTreeMap::new(), by_offset: BTreeSet::new() });
static HAS_JOINED: AtomicBool = AtomicBool::new(false);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// The memory that is treated so.
pub struct ForkRegions {
    by_address: BTreeMap<usize, ForkRegion>,
    /// The offset and address of each.
    by_offset: BTreeSet<(u64, usize)>,
}

struct ForkRegion {
    pages: Pages,
    /// Whether no child can run without it.
    is_vital: bool,
    /// Unless this is a child, and has its own.
    is_shared: bool,
    /// During a fork: where it has been copied to, and for the first region of a run the mapping that holds all copies.
    copy: Cell<Option<usize>>,
    snapshot: Cell<Option<Snapshot>>,
}

/// No thread forks while this is held.
pub fn regions() -> MutexGuard<'static, ForkRegions> {
    crate::base::lock::lock(&REGIONS)
}

impl ForkRegions {
    /// Adds pages, in the place of any that start at the same address. Every child needs those that are vital.
    ///
    /// # Safety
    /// They map that range of the file until they are removed.
    pub unsafe fn insert(&mut self, pages: Pages, is_vital: bool) {
        self.remove(pages.start);
        let (copy, snapshot) = Default::default();
        self.by_address.insert(pages.start, ForkRegion { pages, is_vital, is_shared: true, copy, snapshot });
        self.by_offset.insert((pages.offset, pages.start));
    }

    /// The bytes that a fork would copy.
    pub fn touched_bytes(&self) -> usize {
        let mut scan = Scan::default();
        self.shared().map(|region| region.pages.touched_bytes(&mut scan)).sum()
    }

    pub fn remove(&mut self, start: usize) {
        if let Some(region) = self.by_address.remove(&start) {
            self.by_offset.remove(&(region.pages.offset, start));
        }
    }

    pub fn contains(&self, address: usize) -> bool {
        let last = self.by_address.range(..=address).next_back();
        last.is_some_and(|(start, region)| address - start < region.pages.len)
    }

    /// In the order of the file.
    fn shared(&self) -> impl Iterator<Item = &ForkRegion> {
        self.by_offset.iter().map(|(_, start)| &self.by_address[start]).filter(|region| region.is_shared)
    }

    /// The first region and the addresses of each run of adjacent shared ones. The vital ones come first.
    fn runs(&self) -> impl Iterator<Item = (&ForkRegion, Range<usize>)> {
        [true, false].into_iter().flat_map(move |is_vital| {
            let all = self.by_address.values();
            let mut alike =
                all.filter(move |region| region.is_shared && region.is_vital == is_vital).peekable();
            std::iter::from_fn(move || {
                let first = alike.next()?;
                let mut end = first.pages.start + first.pages.len;
                while let Some(next) = alike.next_if(|next| next.pages.start == end) {
                    end += next.pages.len;
                }
                Some((first, first.pages.start..end))
            })
        })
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

/// Fork handlers nest, and these are registered before those of the executable's constructors and of `main`. So the
/// snapshot sees what those prepare, and the child has its copy before they write to it. A handler that was registered
/// earlier still finds the memory shared. `-z initfirst` would not do: this library's constructors read the environment.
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
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, ForkRegions>>>> = const { Cell::new(None) };
    static LACKS_ROOM: Cell<bool> = const { Cell::new(false) };
}

/// Has the fork that this thread is beginning copy only what is vital.
pub fn copy_only_vital() {
    LACKS_ROOM.set(true);
}

extern "C" fn before() {
    let (regions, lacks_room, mut scan) = (regions(), LACKS_ROOM.take(), Scan::default());
    for (first, run) in regions.runs().filter(|(first, _)| first.is_vital || !lacks_room) {
        let Ok(snapshot) = Snapshot::new(run.len()) else { continue };
        for (start, region) in regions.by_address.range(run.clone()) {
            region.copy.set(Some(snapshot.start() + (start - run.start)));
        }
        first.snapshot.set(Some(snapshot));
    }
    for region in regions.shared() {
        // SAFETY: a region is mapped, and has that place in a new snapshot.
        let copy = region.copy.get().filter(|&to| unsafe { region.pages.copy_to(to, &mut scan) }.is_ok());
        region.copy.set(copy);
    }
    HELD.set(Some(ManuallyDrop::new(regions)));
}

/// Gives each run to `settle`, with its copy if that is complete, and gives the regions to let go of.
fn after(mut settle: impl FnMut(Range<usize>, Option<Snapshot>)) -> Option<MutexGuard<'static, ForkRegions>> {
    let regions = ManuallyDrop::into_inner(HELD.take()?);
    for (first, run) in regions.runs() {
        let missing =
            regions.by_address.range(run.clone()).filter(|(_, region)| region.copy.take().is_none()).count();
        settle(run, first.snapshot.take().filter(|_| missing == 0));
    }
    Some(regions)
}

extern "C" fn in_parent() {
    after(|_, _| {});
}

extern "C" fn in_child() {
    IS_CHILD.store(HAS_JOINED.load(Relaxed), Relaxed);
    let (mut lacks_some, mut shares_some) = (false, false);
    // SAFETY: the child has one thread. It gets the same contents, or else a fault where it would have reached its
    // parent's memory, if the kernel allows that. So one that only starts another program can go on.
    let regions = after(|run, copy| unsafe {
        if copy.is_none_or(|copy| copy.restore(run.start).is_err()) {
            lacks_some = true;
            shares_some |= set_accessible(run.start, run.len(), false).is_err();
        }
    });
    if let Some(mut regions) = regions {
        regions.by_address.values_mut().for_each(|region| region.is_shared = false);
    }
    let text = match (lacks_some, shares_some) {
        (false, _) => return,
        (true, false) => {
            "rmpi: there is no memory for a forked child's copy of MPI_Alloc_mem's blocks or of symmetric memory; \
             the child will crash if it uses them\n"
        }
        (true, true) => {
            "rmpi: vm.max_map_count is too low for a forked child's copy of MPI_Alloc_mem's blocks; the child shares \
             some with its parent, and must not use them\n"
        }
    };
    // SAFETY: it only reads the text.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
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
    let Ok(regions) = REGIONS.try_lock() else { return };
    let mut scan = Scan::default();
    for region in regions.shared().filter(|region| region.pages.len >= LONG_HOLE) {
        // SAFETY: a region is mapped, and nobody can count on what a process stores as it ends.
        unsafe { region.pages.unshare_holes(LONG_HOLE, &mut scan) };
    }
}
