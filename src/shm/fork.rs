//! Makes shared memory that the program takes for its own behave so, in a fork and when the process ends.
//!
//! That is the memory of `MPI_Alloc_mem`, the symmetric heap, the global variables and hot buffers. Just before a fork their
//! touched pages are copied, and the child puts the copy in their place. `posix_spawn` and `vfork` run no handlers,
//! and so cost nothing. The kernel limits mappings, so adjacent regions share one copy. The handlers allocate nothing,
//! since the allocator may be locked.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::slice::from_raw_parts_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once};

use memmap2::MmapMut;

use super::pages::{Pages, READ_WRITE, Scan, Snapshot, protect, set_accessible};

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
    protection: i32,
    /// Unless this is a child, and has its own.
    is_shared: bool,
    /// Before a fork: where it has been copied to.
    copy: Cell<Option<usize>>,
}

/// The address and the copy of each run, if there is room for this list. It has a mapping of its own, since the heap may
/// hold moved pages that were freed unseen, and the child must have its copies before it uses those.
struct Copies(Option<MmapMut>, usize);

impl Copies {
    fn new(runs: usize) -> Self {
        Self((runs > 0).then(|| MmapMut::map_anon(runs * size_of::<RunCopy>()).ok()).flatten(), 0)
    }

    fn push(&mut self, copy: impl FnOnce() -> RunCopy) {
        let Some(room) = &mut self.0 else { return };
        let place = &mut room[self.1 * size_of::<RunCopy>()..][..size_of::<RunCopy>()];
        // SAFETY: the place is as large as an entry, and aligned as one.
        unsafe { place.as_mut_ptr().cast::<RunCopy>().write(copy()) };
        self.1 += 1;
    }

    fn all(&mut self) -> &mut [RunCopy] {
        // SAFETY: so many entries have been written.
        self.0
            .as_mut()
            .map_or(&mut [], |room| unsafe { from_raw_parts_mut(room.as_mut_ptr().cast(), self.1) })
    }
}

struct RunCopy {
    start: usize,
    snapshot: Option<Snapshot>,
    is_restored: bool,
}

/// No thread forks while this is held.
pub fn regions() -> RegionsGuard {
    HOLDS.set(true);
    RegionsGuard(crate::base::lock::lock(&REGIONS))
}

/// Whether this thread has them, as it does throughout a fork.
pub fn holds_regions() -> bool {
    HOLDS.get()
}

pub struct RegionsGuard(MutexGuard<'static, ForkRegions>);

impl Deref for RegionsGuard {
    type Target = ForkRegions;

    fn deref(&self) -> &ForkRegions {
        &self.0
    }
}

impl DerefMut for RegionsGuard {
    fn deref_mut(&mut self) -> &mut ForkRegions {
        &mut self.0
    }
}

impl Drop for RegionsGuard {
    fn drop(&mut self) {
        HOLDS.set(false);
    }
}

impl ForkRegions {
    /// Adds pages, in the place of any that start at the same address. Every child needs those that are vital.
    ///
    /// # Safety
    /// They map that range of the file until they are removed.
    pub unsafe fn insert(&mut self, pages: Pages, is_vital: bool) {
        self.add(pages, is_vital, READ_WRITE);
    }

    /// The same for vital pages, which get a protection in the child.
    ///
    /// # Safety
    /// As for [`Self::insert`].
    pub unsafe fn insert_protected(&mut self, pages: Pages, protection: i32) {
        self.add(pages, true, protection);
    }

    fn add(&mut self, pages: Pages, is_vital: bool, protection: i32) {
        self.remove(pages.start);
        let region = ForkRegion { pages, is_vital, protection, is_shared: true, copy: None.into() };
        self.by_address.insert(pages.start, region);
        self.by_offset.insert((pages.offset, pages.start));
    }

    /// Removes the region that starts as some pages do, unless another has taken its place.
    pub fn remove_exactly(&mut self, pages: Pages) {
        if self.by_offset.contains(&(pages.offset, pages.start)) {
            self.remove(pages.start);
        }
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
    /// The regions and their copies, during a fork that this thread makes.
    static HELD: Cell<Option<ManuallyDrop<(RegionsGuard, Copies)>>> = const { Cell::new(None) };
    static HOLDS: Cell<bool> = const { Cell::new(false) };
    static LACKS_ROOM: Cell<bool> = const { Cell::new(false) };
}

/// Has the fork that this thread is beginning copy only what is vital.
pub fn copy_only_vital() {
    LACKS_ROOM.set(true);
}

/// Runs a bare call that forks, with this module's handlers around it. One that interrupts them runs without.
pub fn with_handlers<T: From<i32> + PartialEq>(fork: impl FnOnce() -> T) -> T {
    if holds_regions() {
        return fork();
    }
    before();
    let (child, errno) = (fork(), nix::errno::Errno::last_raw());
    if child == T::from(0) {
        in_child()
    } else {
        in_parent()
    }
    nix::errno::Errno::set_raw(errno);
    child
}

extern "C" fn before() {
    let (regions, lacks_room, mut scan) = (regions(), LACKS_ROOM.take(), Scan::default());
    let mut copies = Copies::new(regions.runs().count());
    for (_, run) in regions.runs().filter(|(first, _)| first.is_vital || !lacks_room) {
        copies.push(|| {
            let snapshot = Snapshot::new(run.len()).ok();
            for (start, region) in regions.by_address.range(run.clone()) {
                region.copy.set(snapshot.as_ref().map(|it| it.start() + (start - run.start)));
            }
            RunCopy { start: run.start, snapshot, is_restored: false }
        });
    }
    for region in regions.shared() {
        // SAFETY: a region is mapped, and has that place in a new snapshot.
        let copy = region.copy.get().filter(|&to| unsafe { region.pages.copy_to(to, &mut scan) }.is_ok());
        region.copy.set(copy);
    }
    for ((_, run), copy) in regions.runs().zip(copies.all()) {
        let missing =
            regions.by_address.range(run).filter(|(_, region)| region.copy.take().is_none()).count();
        copy.snapshot.take_if(|_| missing > 0);
    }
    HELD.set(Some(ManuallyDrop::new((regions, copies))));
}

extern "C" fn in_parent() {
    if let Some((_regions, mut copies)) = HELD.take().map(ManuallyDrop::into_inner) {
        copies.all().iter_mut().for_each(|copy| copy.snapshot = None);
    }
}

/// The child of a call that does not return there runs this itself, inside [`with_handlers`].
pub extern "C" fn in_child() {
    let Some((mut regions, mut copies)) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    for RunCopy { start, snapshot, is_restored } in copies.all() {
        // SAFETY: the child has one thread, and gets the same contents.
        *is_restored = snapshot.take().is_some_and(|copy| unsafe { copy.restore(*start) }.is_ok());
    }
    IS_CHILD.store(HAS_JOINED.load(Relaxed), Relaxed);
    let (mut lacks_some, mut shares_some) = (false, false);
    let restored = copies.all().iter().map(|copy| copy.is_restored).chain(std::iter::repeat(false));
    for ((_, run), _) in regions.runs().zip(restored).filter(|(_, is_restored)| !is_restored) {
        lacks_some = true;
        // SAFETY: the child gets a fault where it would have reached its parent's memory, if the kernel allows that. So
        // one that only starts another program can go on.
        shares_some |= unsafe { set_accessible(run.start, run.len(), false) }.is_err();
    }
    for ForkRegion { pages, protection, is_shared, copy, .. } in regions.by_address.values_mut() {
        copy.take();
        if std::mem::take(is_shared) && *protection != READ_WRITE && !lacks_some {
            // SAFETY: the parent has protected them so.
            let _ = unsafe { protect(pages.start..pages.start + pages.len, *protection) };
        }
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
