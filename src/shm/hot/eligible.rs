//! Says which of the program's pages can be shown safe to move. `docs/hot-buffers.md` has the argument.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::blocks::{self, BlockSearch};
use super::maps::{self, Mapping, own_text};
use crate::shm::symmetric::Image;

/// More ranges than this are not remembered one by one.
const MOST_SPECIAL: usize = 4096;
/// The devices that cannot pin memory, by the starts of their paths.
const PLAIN_DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/pt",
    "/dev/console",
    "/dev/shm/",
];

pub struct Eligibility {
    /// Where the heap that `brk` grows starts.
    heap: usize,
    /// The executable's variables, unless OpenSHMEM may want to move them.
    variables: Vec<Range<usize>>,
    /// What the program has given advice for. That from before the watching began is added when it is first needed.
    special: Vec<Range<usize>>,
    has_all_special: bool,
    /// Ranges that are known to have had none of that.
    unsplit: Vec<Range<usize>>,
    has_nodes: bool,
    search: BlockSearch,
}

impl Eligibility {
    pub fn find(with_variables: bool) -> Option<Self> {
        const START_BRK: usize = 47 - 3;
        let heap = own_text("stat")?.rsplit_once(')')?.1.split_whitespace().nth(START_BRK)?.parse().ok()?;
        let variables = Image::find().variables.into_iter().filter(|_| with_variables);
        Some(Self {
            heap: Some(heap).filter(|&start| start != 0)?,
            variables: variables.map(|it| it.pages).collect(),
            special: Vec::new(),
            has_all_special: false,
            unsplit: Vec::new(),
            search: BlockSearch::default(),
            has_nodes: Path::new("/sys/devices/system/node/node1").exists(),
        })
    }

    /// Keeps a range for which the program has given advice from being moved.
    pub fn exclude(&mut self, range: Range<usize>) {
        if self.special.len() >= MOST_SPECIAL {
            self.special.fill(0..usize::MAX);
        } else if !self.special.contains(&range) {
            self.special.push(range);
        }
    }

    /// The heap, block or variables that hold some pages, if this thread does not run on them. The pages lie in a
    /// [plain](maps::plain_region) `region`. `known` is an owner that may hold them, and has not been freed. With
    /// `may_span_blocks`, they need not be one object of the program's, and are refused unless they are.
    pub fn owner(
        &mut self,
        pages: &Range<usize>,
        region: Range<usize>,
        known: Option<Range<usize>>,
        may_span_blocks: bool,
    ) -> Option<Range<usize>> {
        let holds = |owner: &Range<usize>| owner.start <= pages.start && pages.end <= owner.end;
        // SAFETY: the call only asks.
        let heap = self.heap..unsafe { libc::sbrk(0) }.addr();
        let owner = match self.variables.iter().chain([&heap]).find(|owner| holds(owner)) {
            Some(owner) if may_span_blocks && *owner == heap => {
                blocks::is_in_one_chunk(heap.start, pages).then(|| heap.clone())?
            }
            Some(owner) => owner.clone(),
            None if may_span_blocks => self.search.mapped_block(pages, region)?,
            None => known
                .filter(holds)
                .or_else(|| blocks::thread_heap(pages.start, &region).filter(holds))
                .or_else(|| self.search.mapped_block(pages, region))?,
        };
        Some(owner).filter(|owner| !owner.contains(&(&raw const holds).addr()))
    }

    /// Whether the program has asked for nothing on some runs of an owner's pages that they would lose.
    pub fn are_plain(&mut self, runs: &[Range<usize>], owner: &Range<usize>, mappings: &[Mapping]) -> bool {
        // Advice splits a mapping, and none that matters is given for the allocator's own words at an owner's start.
        let holds =
            |outer: &Range<usize>, inner: &Range<usize>| outer.start <= inner.start && inner.end <= outer.end;
        let first = mappings.iter().map(|it| &it.range).find(|range| range.contains(&owner.start));
        if let Some(first) = first.filter(|first| !self.unsplit.iter().any(|known| holds(known, first))) {
            self.unsplit.truncate(MOST_SPECIAL);
            self.unsplit.insert(0, first.clone());
        }
        let is_unsplit = |pages| self.unsplit.iter().any(|known| holds(known, pages));
        if !self.has_all_special && !runs.iter().all(is_unsplit) {
            let Some(special) = maps::special() else { return false };
            special.into_iter().for_each(|range| self.exclude(range));
            self.has_all_special = true;
        }
        let is_plain = |pages: &Range<usize>| {
            let overlap = |other: &Range<usize>| other.start.max(pages.start)..other.end.min(pages.end);
            let parts = mappings.iter().filter(|it| it.is_ordinary()).map(|it| overlap(&it.range));
            let parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
            parts.iter().map(Range::len).sum::<usize>() == pages.len()
                && parts.iter().all(|part| has_default_policy(part.start))
                && self.special.iter().all(|special| overlap(special).is_empty())
                && (!self.has_nodes || is_on_this_node(pages))
        };
        runs.iter().all(is_plain)
    }
}

/// Whether `mbind` has left an address alone. Where this call is denied, so is that one.
fn has_default_policy(address: usize) -> bool {
    const MPOL_F_ADDR: usize = 2;
    let mut mode = 0_i32;
    // SAFETY: the call writes only `mode`.
    unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, 0_usize, 0_usize, address, MPOL_F_ADDR) };
    mode == 0
}

/// Whether samples of some pages lie on this thread's NUMA node, where the move would put them all.
fn is_on_this_node(pages: &Range<usize>) -> bool {
    const SAMPLES: usize = 32;
    let addresses: [usize; SAMPLES] =
        std::array::from_fn(|index| pages.start + pages.len() / SAMPLES * index);
    let (mut nodes, mut here, none) = ([0_i32; SAMPLES], 0_i32, 0_usize);
    // SAFETY: the calls only ask, and write `here` and one of `nodes` for each address.
    let is_known = unsafe {
        libc::syscall(libc::SYS_getcpu, none, &raw mut here, none) == 0
            && libc::syscall(libc::SYS_move_pages, none, SAMPLES, &addresses, none, &raw mut nodes, none) == 0
    };
    // A page that nobody has written has no node.
    is_known && nodes.iter().all(|&node| node == here || node < 0)
}

/// Whether no device and nothing in the kernel can be using pages of this process, which would go on with the old ones.
/// GPU drivers count their pins nowhere, so any open device is a sign.
pub fn is_nothing_pinned() -> bool {
    let (Some(status), Ok(links)) = (own_text("status"), fs::read_dir("/proc/self/fd")) else { return false };
    let is_counted = |line: &str| {
        let amount = line.strip_prefix("VmPin:").or(line.strip_prefix("VmLck:"));
        amount.is_some_and(|amount| amount.trim() != "0 kB")
    };
    let can_pin = |link: &Path| {
        let file = fs::read_link(link).unwrap_or_default().to_string_lossy().into_owned();
        let is_device = || fs::metadata(link).is_ok_and(|it| it.file_type().is_char_device());
        ["anon_inode:[io_uring]", "anon_inode:[userfaultfd]"].contains(&&*file)
            || file.starts_with('/') && !PLAIN_DEVICES.iter().any(|it| file.starts_with(it)) && is_device()
    };
    !status.lines().any(is_counted) && !links.flatten().any(|link| can_pin(&link.path()))
}
