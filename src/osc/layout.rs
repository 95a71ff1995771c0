//! Where a window's control state and data lie. `docs/windows.md` draws it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::protocol::TicketLock;
use super::protocol::barrier::{BarrierFlag, distances};
use crate::base::{Error, Rank};
use crate::runtime::engine;
use crate::shm::heap::MappedAs;
use crate::shm::{Field, LINE_PAIR, LayoutBuilder, Padded, Shared};
use crate::transport::rma::RegionDirectory;

/// Marks an entry in a lock's queue. Its other bits are a round.
const WAITING: u32 = 1 << 31;

/// The start of each rank's control block.
#[repr(C)]
pub struct ControlHeader {
    /// Written by all that lock this rank.
    pub lock: Padded<TicketLock>,
    /// The access epochs towards this rank that have been completed. Written by their origins.
    pub completed: Padded<AtomicU64>,
    /// What is attached, in a dynamic window.
    regions: Padded<RegionDirectory>,
}

// SAFETY: only atomics, and cells of integers.
unsafe impl Shared for ControlHeader {}
// SAFETY: an atomic integer.
unsafe impl Shared for BarrierFlag {}

const _: () =
    assert!(align_of::<ControlHeader>() == LINE_PAIR && size_of::<ControlHeader>() == 3 * LINE_PAIR);

/// The layout of a control block, which is the same on all ranks of a window.
#[derive(Clone, Copy)]
pub struct ControlLayout {
    /// For each of [`distances`], written by the rank that distance back.
    pub flags: Field<Padded<BarrierFlag>>,
    /// A bit for each target that has posted to this rank.
    pub posts: Field<AtomicU64>,
    /// For each rank that waits for this rank's lock, what it waits for.
    pub queue: Field<AtomicU32>,
    pub bytes: usize,
}

impl ControlLayout {
    pub fn new(ranks: usize) -> Self {
        let mut layout = LayoutBuilder::default();
        layout.array::<ControlHeader>(1);
        let flags = layout.array(distances(ranks).count());
        let (posts, queue) = (layout.array(ranks.div_ceil(64)), layout.array(ranks));
        Self { flags, posts, queue, bytes: layout.size().next_multiple_of(LINE_PAIR) }
    }

    /// The flag by which a target tells an origin that it has posted.
    pub fn post_flag<'a>(&self, origin: &'a WindowControl, target: Rank) -> (&'a AtomicU64, u64) {
        (&origin.mapping().get(self.posts)[target.index() / 64], 1 << (target.index() % 64))
    }

    /// Asks that a rank be woken for a round of a target's lock, until the entry is cleared.
    pub fn add_waiter<'a>(&self, target: &'a WindowControl, rank: Rank, round: u32) -> &'a AtomicU32 {
        let entry = &target.mapping().get(self.queue)[rank.index()];
        entry.store(WAITING | round, Relaxed);
        entry
    }

    /// The ranks that are to be woken for a round.
    pub fn waiters<'a>(&self, target: &'a WindowControl, round: u32) -> impl Iterator<Item = Rank> + use<'a> {
        let queue = target.mapping().get(self.queue).iter().enumerate();
        queue.filter(move |(_, entry)| entry.load(Relaxed) == WAITING | round).map(|(rank, _)| Rank::at(rank))
    }
}

/// A rank's control block, which has a [`ControlLayout`].
pub type WindowControl = MappedAs<ControlHeader>;

pub fn region_directory(control: &WindowControl) -> MappedAs<RegionDirectory> {
    MappedAs::new(control.mapping().after(std::mem::offset_of!(ControlHeader, regions)))
}

/// Ends the job. Other ranks are waiting for this one, so an error would only make them hang.
pub fn out_of_reach(error: &Error) -> ! {
    engine().job().abort(1, &format!("a window's control state is out of reach: {error}"))
}

/// What a deadlock report calls a wait for the lock in a control block.
pub fn describe_lock(rank: Rank) -> String {
    format!("the lock on rank {rank} of a window")
}

/// Where each part of a shared window starts, and after those where the last ends. Each starts at a
/// multiple of `alignment`. `None` if that overflows an address.
pub fn shared_offsets(sizes: impl Iterator<Item = usize>, alignment: usize) -> Option<Vec<usize>> {
    let (mut offsets, mut end) = (Vec::new(), 0_usize);
    for size in sizes {
        let start = end.checked_next_multiple_of(alignment)?;
        offsets.push(start);
        end = start.checked_add(size)?;
    }
    offsets.push(end);
    Some(offsets)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::settings::MAX_RANKS;
    use crate::osc::protocol::barrier::WIDTH;

    #[test]
    fn control_blocks_have_the_documented_offsets() {
        for (ranks, wanted) in [
            (1, [384, 384, 512, 640]),
            (2, [384, 512, 640, 768]),
            (3, [384, 640, 768, 896]),
            (7, [384, 896, 1024, 1152]),
            (65, [384, 1664, 1792, 2176]),
            (1025, [384, 2432, 2688, 6912]),
        ] {
            let ControlLayout { flags, posts, queue, bytes } = ControlLayout::new(ranks);
            assert_eq!([flags.offset(), posts.offset(), queue.offset(), bytes], wanted, "{ranks} ranks");
        }
    }

    #[test]
    fn the_regions_of_a_control_block_share_no_cache_line() {
        for ranks in 1..=MAX_RANKS {
            let ControlLayout { flags, posts, queue, bytes } = ControlLayout::new(ranks);
            let starts = [flags.offset(), posts.offset(), queue.offset(), bytes];
            let ends = [size_of::<ControlHeader>(), starts[0] + LINE_PAIR * distances(ranks).count()]
                .into_iter()
                .chain([starts[1] + ranks.div_ceil(8), starts[2] + 4 * ranks]);
            let padded_ends = ends.map(|end| end.next_multiple_of(LINE_PAIR));
            assert!(padded_ends.eq(starts), "{ranks} ranks");
        }
    }

    #[test]
    fn a_barrier_hears_from_every_rank() {
        for ranks in 1..300 {
            let mut heard: Vec<_> = (0..ranks).map(|back| back == 0).collect();
            for round in distances(ranks).collect::<Vec<_>>().chunks(WIDTH) {
                let before = heard.clone();
                for (back, distance) in
                    (0..ranks).flat_map(|back| round.iter().map(move |distance| (back, distance)))
                {
                    heard[(back + distance) % ranks] |= before[back];
                }
            }
            assert!(heard.iter().all(|&heard| heard), "{ranks} ranks");
        }
    }

    #[test]
    fn odd_parts_of_a_shared_window_touch_or_start_on_pages() {
        let sizes = [3, 0, 4097, 1, 0];
        assert_eq!(shared_offsets(sizes.into_iter(), 1).unwrap(), [0, 3, 3, 4100, 4101, 4101]);
        assert_eq!(shared_offsets(sizes.into_iter(), 4096).unwrap(), [0, 4096, 4096, 12288, 16384, 16384]);
        assert_eq!(shared_offsets([usize::MAX / 2; 3].into_iter(), 1), None);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn shared_parts_are_aligned_with_the_least_padding(
            sizes in prop::collection::vec(0..20_000usize, 1..40), power in 0..17u32
        ) {
            let offsets = shared_offsets(sizes.iter().copied(), 1 << power).unwrap();
            for (rank, size) in sizes.iter().enumerate() {
                let padding = offsets[rank + 1] - offsets[rank] - size;
                prop_assert!(offsets[rank].is_multiple_of(1 << power));
                prop_assert!(padding < 1 << power && (padding == 0 || rank + 1 < sizes.len()));
            }
        }
    }
}
