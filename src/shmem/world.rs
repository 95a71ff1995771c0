//! Agrees on the symmetric memory and maps it, once in a process's life.
//!
//! One range of a node's memory, the mapping, holds an *area* for each of its PEs and then a wait range for each.
//! An area is a heap followed by the global variables. Areas are equally far apart, so the way to any PE's
//! memory is a multiplication, with no table.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use bytemuck::{Pod, Zeroable};
use nix::sys::resource::{Resource, getrlimit};

use super::{Members, Team, env};
use crate::base::error::error;
use crate::base::{Error, Peer, Result};
use crate::job::memory::commit::machine_memory;
use crate::runtime::{self, Engine};
use crate::shm::symmetric::{Areas, Image, is_free};
use crate::shm::{FileExtent, LINE_PAIR};
use crate::transport::rma::{Registration, symmetric};

/// Heaps have a multiple of this size, and at least this alignment: that of a huge page.
pub(super) const GRAIN: usize = 2 << 20;
/// Heaps of at least this size are aligned to it too.
const COARSE_GRAIN: usize = 1 << 30;
/// By default all heaps together take at most an eighth of the address space.
const MOST_BY_DEFAULT: usize = 1 << 44;
/// Salts for [`crate::runtime::Context::derive`].
const WORLD_TEAM: u64 = u64::from_be_bytes(*b"shmem pe");
const SHARED_TEAM: u64 = u64::from_be_bytes(*b"shmem sh");

static WORLD: OnceLock<World> = OnceLock::new();
static STAGE: AtomicU8 = AtomicU8::new(Stage::Unused as u8);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Unused,
    Running,
    Stopped,
    Forked,
}

impl Stage {
    pub fn enter(self) {
        STAGE.store(self as u8, Release);
    }
}

/// The world, if OpenSHMEM is running.
#[inline(always)]
pub fn running() -> Result<&'static World> {
    if is_running() { Ok(world()) } else { Err(not_running()) }
}

#[inline(always)]
pub fn is_running() -> bool {
    STAGE.load(Acquire) == Stage::Running as u8
}

/// Whether this is a child that a PE has forked.
#[inline(always)]
pub fn is_forked() -> bool {
    STAGE.load(Acquire) == Stage::Forked as u8
}

#[cold]
pub(super) fn not_running() -> Error {
    match STAGE.load(Acquire) {
        _ if is_forked() => error!(Other, "it was called in a forked child, which is no PE"),
        stage if stage == Stage::Unused as u8 => error!(Other, "it was called before shmem_init"),
        _ => error!(Other, "it was called after the last shmem_finalize"),
    }
}

/// All PEs, which are the ranks of the job, and their symmetric memory.
pub struct World {
    pub(super) engine: &'static Engine,
    pub team: Team,
    /// The PEs of this node, whose memory is mapped here.
    pub shared: Team,
    /// For each PE: its number on this node if it is there, and its area's address in its own process. It is empty in a
    /// job on one node.
    homes: Vec<(Option<u32>, usize)>,
    has_threads: AtomicBool,
    pub(super) image: Image,
    /// That of each PE's executable.
    fingerprints: Vec<u64>,
    pub(super) heap_size: usize,
    /// The bytes of variables of the PE that has the most.
    pub(super) most_globals: usize,
    /// The alignment of every heap.
    pub(super) alignment: usize,
    pub(super) areas: Areas,
    /// In a job on several nodes, it exposes this PE's area to the others.
    _registration: Option<Registration>,
}

/// What a PE brings to the agreement.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct HeapParams {
    /// The heap that the user asked for plus one, or zero.
    asked: usize,
    /// The largest area that suits it.
    room: usize,
    globals: usize,
    fingerprint: u64,
}

/// The world, which must have been joined.
#[inline(always)]
pub fn world() -> &'static World {
    World::get().expect("OpenSHMEM is used before it is started")
}

impl World {
    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        WORLD.get()
    }

    /// Joins it, unless that has been done. It is collective, and no two threads may call it at once.
    pub(super) fn join(engine: &'static Engine, globals: bool) -> Result<&'static Self> {
        if let Some(world) = Self::get() {
            return Ok(world);
        }
        let (job, image) = (engine.job(), if globals { Image::find() } else { Image::default() });
        let asked = env::symmetric_size()?;
        let everybody = Members::first(job.size);
        let is_local = |&pe: &u32| !job.locality.is_remote(Peer(pe));
        let local = match job.spans_nodes() {
            true => Members::listed(everybody.iter().filter(is_local).collect::<Vec<_>>().leak()),
            false => everybody,
        };
        let team = Team::new(everybody, runtime::Context::WORLD.derive(WORLD_TEAM), "SHMEM_TEAM_WORLD");
        let shared = Team::new(local, runtime::Context::WORLD.derive(SHARED_TEAM), "SHMEM_TEAM_SHARED");
        let local_pes = local.size as usize;
        let params = team.all_gather(HeapParams {
            asked: asked.map_or(0, |size| size + 1),
            room: room(local_pes, image.size()),
            globals: image.size(),
            fingerprint: image.fingerprint,
        })?;
        let most = |field: fn(&HeapParams) -> usize| params.iter().map(field).fold(0, usize::max);
        let globals = most(|it| it.globals).next_multiple_of(GRAIN);
        let room = params.iter().map(|it| it.room).fold(usize::MAX, usize::min);
        let wanted = most(|it| it.asked).checked_sub(1).unwrap_or(room.saturating_sub(globals));
        let heap_size = wanted.max(1).next_multiple_of(GRAIN);
        // The padding for a coarse grain must not be what breaks a limit.
        let is_unlimited = [Resource::RLIMIT_AS, Resource::RLIMIT_FSIZE].map(limit) == [usize::MAX; 2];
        let is_coarse = heap_size >= COARSE_GRAIN && is_unlimited;
        let is_coarse = team.all_gather(u8::from(is_coarse))?.iter().all(|&vote| vote != 0);
        let alignment = if is_coarse { COARSE_GRAIN } else { GRAIN };
        let stride = (heap_size + globals).next_multiple_of(alignment);

        let too_large = |cause| {
            error!(
                NoMem,
                "there is no room for a symmetric heap of {} MiB for each of {local_pes} PEs ({cause}): lower \
                 SHMEM_SYMMETRIC_SIZE, or raise the limits that `ulimit -v -f` shows",
                heap_size >> 20
            )
        };
        let len = (stride + LINE_PAIR).saturating_mul(local_pes).min(1 << 56);
        let first = if shared.me() == 0 { job.memory.reserve(len).map_err(too_large)?.offset } else { 0 };
        let extent = FileExtent::new(team.all_gather(first)?[local.get(0).unwrap_or(0) as usize], len);
        let layout = [stride, local_pes, shared.me() as usize];
        let areas = Areas::map(job.memory.memory(), extent, alignment, layout).map_err(too_large)?;
        // SAFETY: the variables lie beyond the heap, where the area holds nothing else.
        let moved = unsafe { areas.share_variables(&image, heap_size, job.memory.writers(job.rank)) };
        moved.map_err(|cause| error!(NoMem, "cannot make the global variables symmetric: {cause}"))?;
        let (mut homes, _registration) =
            (Vec::new(), job.spans_nodes().then(|| Registration::of_area(&areas)));
        if let Some(registration) = &_registration {
            homes.extend(team.all_gather(registration.address())?.into_iter().map(|area| (None, area)));
            local.iter().zip(0..).for_each(|(pe, local_pe)| homes[pe as usize].0 = Some(local_pe));
        }
        let variables = image.variables.first().map_or(0, |run| run.pages.start);
        symmetric::describe(&areas, local.iter().map(Peer).collect(), variables, heap_size);
        let world = Self {
            engine,
            team,
            shared,
            homes,
            has_threads: AtomicBool::new(false),
            image,
            fingerprints: params.iter().map(|it| it.fingerprint).collect(),
            heap_size,
            most_globals: most(|it| it.globals),
            alignment,
            areas,
            _registration,
        };
        Ok(WORLD.get_or_init(|| world))
    }

    /// Whether any PE may make calls from several threads at once.
    pub fn has_threads(&self) -> bool {
        self.has_threads.load(Relaxed)
    }

    /// A barrier, in which each PE says whether it will from now on.
    pub(super) fn agree_on_threads(&self, here: bool) -> Result<()> {
        let [anywhere] = self.team.all_max([here.into()])?;
        self.has_threads.fetch_or(anywhere != 0, Relaxed);
        Ok(())
    }

    /// This PE's number.
    #[inline(always)]
    pub fn me(&self) -> u32 {
        self.engine.job().rank as u32
    }

    #[inline(always)]
    pub(super) fn spans_nodes(&self) -> bool {
        !self.homes.is_empty()
    }

    /// A valid PE's number on this node if it is there, and else where it has its own area.
    #[inline(always)]
    pub(super) fn home_of(&self, pe: u32) -> (Option<u32>, usize) {
        self.homes.get(pe as usize).copied().unwrap_or((Some(pe), 0))
    }

    /// This PE's heap, with which its area starts.
    pub(super) fn heap(&self) -> *mut u8 {
        self.areas.own(0..0)
    }

    /// Lets this process reach a range of every area.
    pub(super) fn make_accessible(&self, range: Range<usize>) -> Result<()> {
        let refused = |cause| error!(NoMem, "cannot map more of the symmetric memory: {cause}");
        self.areas.make_accessible(range).map_err(refused)
    }

    /// Whether a PE runs the same executable as this one, and so has the same global variables.
    pub fn is_alike(&self, pe: u32) -> bool {
        self.fingerprints.get(pe as usize) == Some(&self.image.fingerprint)
    }
}

fn limit(resource: Resource) -> usize {
    getrlimit(resource).map_or(usize::MAX, |(soft, _)| soft as usize)
}

/// The default area: enough for one PE to fill the machine's memory, if half of each limit allows.
fn room(pes: usize, globals: usize) -> usize {
    let memory = machine_memory().0 as usize;
    let most = MOST_BY_DEFAULT.min(limit(Resource::RLIMIT_FSIZE) / 2) / pes;
    let mut room = (memory + globals).next_multiple_of(COARSE_GRAIN).min(most) / GRAIN * GRAIN;
    // Only the kernel knows what is left under `ulimit -v`, or under a sanitizer.
    while room > GRAIN && !is_free(2 * room * pes) {
        room = room / 4 * 3 / GRAIN * GRAIN;
    }
    room
}
