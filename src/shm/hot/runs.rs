//! The runs of the program's pages that lie in the job's memory: moving them there, and back.
//!
//! Each has its address, plus one base, as its offset in the file. So runs join and split with no allocator, and the
//! file has room for the rest of a buffer beside its run. The table may be out of date, since not all that the program
//! does is seen: each entry is confirmed before it is used.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use super::ADDRESSES;
use super::maps::{self, Query};
use crate::shm::pages::{self, HUGE_PAGE, PageMap, Pages, READ_WRITE, Scan, Snapshot};
use crate::shm::{FileExtent, MemoryFile, fork, page_size};

/// So many bytes are in memory twice during a move.
const STEP: usize = 4 * HUGE_PAGE;
/// A run has repaid its move once it has taken part in so many transfers.
const REPAID: usize = 32;

/// What becomes of the contents of pages that are made private again.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Kept,
    /// Kept, while other threads use them. Nothing may be moved to their place in the file afterwards.
    InUse,
    Discarded,
}

#[derive(Clone)]
struct Run {
    end: usize,
    protection: i32,
    /// The heap or the block that it lies in.
    owner: Range<usize>,
    /// The bytes of the transfers that it has served.
    served: usize,
}

pub struct Runs {
    file: &'static MemoryFile,
    pub base: u64,
    pub query: Query,
    /// By their starts. Each is also one of [`fork::regions`].
    runs: BTreeMap<usize, Run>,
    /// Former runs that are [private](Contents::InUse) but may still map the file.
    copied_on_write: Vec<Range<usize>>,
    /// Whether the kernel has given huge pages so far.
    has_huge_pages: bool,
}

impl Runs {
    /// `base` starts a range of the file that is this process's, and as long as its addresses reach.
    pub fn new(file: &'static MemoryFile, base: u64) -> Option<Self> {
        let (query, (runs, copied_on_write)) = (Query::open()?, Default::default());
        Some(Self { file, base, query, runs, copied_on_write, has_huge_pages: true })
    }

    /// Their number, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.runs.len(), self.runs.iter().map(|(start, run)| run.end - start).sum())
    }

    /// Those that overlap a range, last first.
    pub fn within(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let runs = self.runs.range(..range.end).rev().map(|(&start, run)| start..run.end);
        runs.take_while(|run| run.end > range.start)
    }

    /// The parts of a range that are in none.
    pub fn gaps(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let (mut gaps, mut end) = (Vec::new(), range.end);
        for run in self.within(range).chain(std::iter::once(0..range.start)) {
            gaps.extend((run.end < end).then_some(run.end..end));
            end = run.start;
        }
        gaps
    }

    /// The owner of the last one that starts before an address, or else of the first after.
    pub fn owner_near(&self, address: usize) -> Option<Range<usize>> {
        let near =
            self.runs.range(..address).next_back().into_iter().chain(self.runs.range(address..).next());
        near.map(|(_, run)| run.owner.clone()).find(|owner| owner.contains(&address))
    }

    /// The run that holds all of some pages, if the kernel confirms it and the program has not protected it.
    pub fn usable(&mut self, pages: &Range<usize>) -> Option<Range<usize>> {
        let (&start, run) = self.runs.range(..=pages.start).next_back()?;
        let run = (run.end >= pages.end && run.protection == READ_WRITE).then_some(start..run.end)?;
        let is_confirmed = self.query.confirms(&run, self.base);
        if !is_confirmed {
            self.reread();
        }
        is_confirmed.then_some(run)
    }

    /// Counts some bytes of transfers for the run at an address.
    pub fn credit(&mut self, address: usize, bytes: usize) {
        if let Some((_, run)) = self.runs.range_mut(..=address).next_back() {
            run.served = run.served.saturating_add(bytes);
        }
    }

    /// Brings the entries within a range up to date, and says whether it could.
    pub fn confirm(&mut self, range: &Range<usize>) -> bool {
        let is_current = |run: Range<usize>| {
            self.query.confirms(&run, self.base) && self.runs[&run.start].protection == READ_WRITE
        };
        self.within(range).all(is_current) || self.reread()
    }

    /// Cuts the entries down to what the kernel lists, and frees the pages of the rest.
    #[cold]
    fn reread(&mut self) -> bool {
        let Some(mut mappings) = maps::all() else { return false };
        mappings.retain(|it| it.has_base(self.base));
        let (old, mut regions) = (std::mem::take(&mut self.runs), fork::regions());
        old.keys().for_each(|&start| regions.remove_exactly(self.pages(start..start)));
        for mapping in mappings {
            let known = old.range(..mapping.range.end).next_back().map(|(_, run)| run.clone());
            let (owner, served) = known.map_or((0..0, 0), |run| (run.owner, run.served));
            let run = Run { end: mapping.range.end, protection: mapping.protection, owner, served };
            self.insert(mapping.range.start, run, &mut regions);
        }
        old.iter().flat_map(|(&start, run)| self.gaps(&(start..run.end))).for_each(|gone| self.punch(gone));
        true
    }

    fn pages(&self, range: Range<usize>) -> Pages {
        self.file.pages_at(range.start, self.extent(range))
    }

    fn extent(&self, range: Range<usize>) -> FileExtent {
        FileExtent { offset: self.base + range.start as u64, len: range.len() }
    }

    /// Makes the file hold zeroes for some pages, unless the program has closed it.
    pub fn punch(&self, pages: Range<usize>) {
        if pages::is_open(self.file.as_fd().as_raw_fd()) {
            self.file.punch(self.extent(pages));
        }
    }

    /// Frees what transfers have left in the file beside the runs, around an address. None may be under way.
    pub fn punch_around(&self, address: usize) {
        let start = self.runs.range(..address).next_back().map_or(0, |(_, run)| run.end);
        self.punch(
            start..self.runs.range(address..).next().map_or(ADDRESSES, |(&start, _)| start).max(start),
        );
    }

    fn insert(&mut self, start: usize, run: Run, regions: &mut fork::ForkRegions) {
        // SAFETY: the pages map that range, or did when they were last confirmed, which a fork does first.
        unsafe { regions.insert_protected(self.pages(start..run.end), run.protection) };
        self.runs.insert(start, run);
    }

    fn remove(&mut self, start: usize, regions: &mut fork::ForkRegions) -> Run {
        regions.remove_exactly(self.pages(start..start));
        self.runs.remove(&start).expect("a run starts there")
    }

    /// Moves ordinary pages, a step at a time. `guard` runs each step, and may refuse it. With `is_sparse`, pages that
    /// have not been touched stay so.
    ///
    /// # Safety
    /// They lie in `owner` and are in no run. Nothing stores to them during a step, or uses their place in the file.
    pub unsafe fn move_in(
        &mut self,
        pages: Range<usize>,
        owner: &Range<usize>,
        is_sparse: bool,
        guard: impl Fn(&mut dyn FnMut()),
    ) -> bool {
        let pagemap = PageMap::open();
        let mut start = pages.start;
        while start < pages.end {
            let step = start..(start + 1).next_multiple_of(STEP).min(pages.end);
            self.punch(step.clone());
            let is_sparse = is_sparse && !pagemap.has_all(step.clone());
            if !is_sparse {
                self.make_huge(&step);
            }
            let (mut regions, place, mut is_moved) = (fork::regions(), self.pages(step.clone()), false);
            guard(&mut || {
                // SAFETY: the caller's promise.
                is_moved = unsafe {
                    let written =
                        if is_sparse { place.write_touched(0, &pagemap) } else { place.write(0..place.len) };
                    written.and_then(|()| place.share()).is_ok()
                };
            });
            if !is_moved {
                self.punch(step);
                return false;
            }
            if !is_sparse {
                pages::populate(step.clone());
            }
            start = step.end;
            self.join(step, owner, &mut regions);
        }
        true
    }

    /// Gives the file huge pages for those that lie within a range. They are made and mapped several times as fast,
    /// and the program may have had such.
    fn make_huge(&mut self, range: &Range<usize>) {
        let huge = range.start.next_multiple_of(HUGE_PAGE)..range.end - range.end % HUGE_PAGE;
        if self.has_huge_pages && !huge.is_empty() {
            self.has_huge_pages = self.file.make_huge(self.extent(huge));
        }
    }

    /// Adds pages that have just been mapped. The kernel has joined them to their neighbors, and so does this.
    fn join(&mut self, pages: Range<usize>, owner: &Range<usize>, regions: &mut fork::ForkRegions) {
        let (mut start, protection) = (pages.start, READ_WRITE);
        let mut run = Run { end: pages.end, protection, owner: owner.clone(), served: 0 };
        for neighbor in Vec::from_iter(self.within(&(pages.start - 1..pages.end + 1))) {
            (start, run.end) = (start.min(neighbor.start), run.end.max(neighbor.end));
            run.served = run.served.saturating_add(self.remove(neighbor.start, regions).served);
        }
        self.insert(start, run, regions);
    }

    /// Makes the moved ones among some pages private again. If there were any, says whether they had repaid their moves.
    /// `guard` runs each replacement, and may refuse it.
    ///
    /// # Safety
    /// Nothing uses them during a replacement but what `contents` allows, and no peer afterwards.
    pub unsafe fn move_out(
        &mut self,
        pages: &Range<usize>,
        contents: Contents,
        guard: impl Fn(&mut dyn FnMut()),
    ) -> Option<bool> {
        if contents != Contents::InUse && self.is_copied_on_write(pages) {
            // SAFETY: the caller's promise.
            unsafe { self.make_anonymous(pages, contents, &guard) };
        }
        self.within(pages).next().filter(|_| !pages.is_empty())?;
        self.confirm(pages).then_some(())?;
        let mut have_repaid = None;
        for whole in Vec::from_iter(self.within(pages)) {
            let Run { protection, served, .. } = self.runs[&whole.start];
            have_repaid = Some(have_repaid.unwrap_or(true) && served / REPAID >= whole.len());
            let (mut start, end) = (whole.start.max(pages.start), whole.end.min(pages.end));
            while start < end {
                let step = start..if contents == Contents::Discarded { end } else { end.min(start + STEP) };
                let (mut regions, place, mut is_private) = (fork::regions(), self.pages(step.clone()), false);
                // SAFETY: the caller's promise, and the pages have just been confirmed.
                guard(&mut || is_private = unsafe { make_private(place, contents, protection) }.is_ok());
                if is_private {
                    self.cut(&step, &mut regions);
                    self.punch(step.clone());
                    self.copied_on_write.extend((contents == Contents::InUse).then(|| step.clone()));
                }
                start = step.end;
            }
        }
        have_repaid
    }

    pub fn is_copied_on_write(&self, range: &Range<usize>) -> bool {
        self.copied_on_write.iter().any(|it| it.start < range.end && range.start < it.end)
    }

    /// Ends the private mappings of the file among some pages.
    ///
    /// # Safety
    /// As for [`Self::move_out`].
    #[cold]
    unsafe fn make_anonymous(
        &mut self,
        pages: &Range<usize>,
        contents: Contents,
        guard: impl Fn(&mut dyn FnMut()),
    ) {
        let base = self.base;
        let found = || Some(maps::all()?.into_iter().filter(move |it| it.copies_base(base)));
        for mapping in found().into_iter().flatten() {
            let part = mapping.range.start.max(pages.start)..mapping.range.end.min(pages.end);
            if !part.is_empty()
                && (contents == Contents::Discarded || mapping.protection & libc::PROT_READ != 0)
            {
                // Their contents are in memory, and not in any file.
                let place = Pages { file: -1, ..self.pages(part.clone()) };
                // SAFETY: the caller's promise, and the kernel has just listed them.
                guard(&mut || _ = unsafe { make_private(place, contents, mapping.protection) });
                self.punch(part);
            }
        }
        if let Some(left) = found() {
            self.copied_on_write = left.map(|it| it.range).collect();
        }
    }

    /// Takes a part out of the run that holds it.
    fn cut(&mut self, part: &Range<usize>, regions: &mut fork::ForkRegions) {
        let whole = self.within(part).next().expect("a run holds the part");
        let run = Run { owner: 0..0, ..self.remove(whole.start, regions) };
        for rest in [whole.start..part.start, part.end..whole.end].into_iter().filter(|it| !it.is_empty()) {
            self.insert(rest.start, Run { end: rest.end, ..run.clone() }, regions);
        }
    }
}

/// It allocates nothing.
///
/// # Safety
/// The pages map that range of the file, and nothing uses them meanwhile but what `contents` allows.
unsafe fn make_private(place: Pages, contents: Contents, protection: i32) -> io::Result<()> {
    let range = place.start..place.start + place.len;
    // SAFETY: the caller's promise.
    unsafe {
        match contents {
            Contents::Kept => {
                let copy = Snapshot::new(place.len)?;
                place.copy_to(copy.start(), &mut Scan::default())?;
                copy.restore(place.start)?;
            }
            Contents::InUse if protection == READ_WRITE => place.unshare()?,
            Contents::InUse => return Err(io::ErrorKind::PermissionDenied.into()),
            Contents::Discarded => pages::discard(range.clone())?,
        }
        if protection != READ_WRITE {
            // The pages are private whatever comes of this.
            let _ = pages::protect(range, protection);
        }
    }
    Ok(())
}

/// The whole pages within a range of addresses.
pub fn whole_pages(range: &Range<usize>) -> Range<usize> {
    let end = range.end - range.end % page_size();
    range.start.next_multiple_of(page_size()).min(end)..end
}
