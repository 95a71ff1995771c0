//! A buffer that peers can map, and a peer's view of one.
//!
//! Only the whole pages of a hot buffer are shared. The bytes at its ends have room beside those in the job's memory,
//! so a peer sees one range. The owner copies them there before a peer reads, and from there after one has written.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::base::Result;
use crate::base::copy::{StoreTuner, copy};
use crate::datatype::{Buffer, StridedLayout};
use crate::job::{JobMemory, Membership};
use crate::shm::hot::{self, SharedRange, Usage};
use crate::shm::{View, pages};

/// A peer copies shorter runs no faster than their owner packs them.
const SHORTEST_RUN: usize = 256;
/// A long copy goes through its tuner in parts of this length.
const PART: usize = 128 << 10;

/// [`Membership::share`], or what a test has in its place.
pub type Share = unsafe fn(&'static Membership, Range<usize>, Usage) -> Option<SharedRange>;

/// Names an offered buffer to the peers. All zeroes names none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MappedKey {
    /// Where its lowest byte is in its owner's job's memory.
    pub offset: u64,
    /// Nonzero if its pages are best mapped all at once.
    pub is_new: u64,
    pub layout: StridedLayout,
}

impl MappedKey {
    pub fn is_some(&self) -> bool {
        self.offset != 0
    }
}

pub struct Offer {
    key: MappedKey,
    /// The addresses from its lowest byte to its highest.
    span: Range<usize>,
    range: SharedRange,
    /// The span in the job's memory, unless all of it is shared.
    view: Option<View>,
}

impl Offer {
    /// Offers a buffer, if it is mapped or has just become so. Only with `may_move` does this use count.
    ///
    /// # Safety
    /// The buffer is that of a transfer, and stays so while the offer lives.
    pub unsafe fn new(
        job: &'static Membership,
        share: Share,
        data: &Buffer<'_>,
        may_move: bool,
    ) -> Option<Self> {
        let (start, layout) = data.strided().filter(|(_, layout)| layout.run >= SHORTEST_RUN)?;
        let span = start.expose_provenance()..start.addr() + layout.span();
        let usage = match data.as_contiguous() {
            _ if !may_move => Usage::Lookup,
            Some(_) => Usage::Transfer,
            None => Usage::Scattered(data.len().min(span.len())),
        };
        // SAFETY: the caller's promise.
        let range = unsafe { share(job, span.clone(), usage) }?;
        let view = (range.shared != span).then(|| job.memory.memory().view(range.offset, span.len()));
        Some(Self {
            key: MappedKey { offset: range.offset, is_new: range.is_new.into(), layout },
            span,
            view: view.transpose().ok()?,
            range,
        })
    }

    pub fn key(&self) -> MappedKey {
        self.key
    }

    /// What its addresses lack to be offsets in the job's memory.
    pub fn shift(&self) -> u64 {
        self.key.offset.wrapping_sub(self.span.start as u64)
    }

    /// Lets peers read those bytes of a buffer that lie within this one.
    pub fn publish(&self, part: &Buffer<'_>) {
        // SAFETY: both have these bytes, and no peer writes them.
        self.for_each_end(part, 0..part.len(), |own, shared, len| unsafe { copy(shared, own, len) });
    }

    /// Takes in what peers have written of some packed bytes of a buffer, as far as those lie within this one.
    pub fn collect(&self, part: &Buffer<'_>, range: Range<usize>) {
        // SAFETY: both have these bytes, and the buffer's maker vouches for writing to it.
        self.for_each_end(part, range, |own, shared, len| unsafe { copy(own, shared, len) });
    }

    /// Calls `visit` for each run that is not shared, with its address and that of its room in the job's memory.
    fn for_each_end(&self, part: &Buffer<'_>, range: Range<usize>, visit: impl Fn(*mut u8, *mut u8, usize)) {
        let (Some(view), Self { span, range: SharedRange { shared, .. }, .. }) = (&self.view, self) else {
            return;
        };
        part.for_each_run(range, |run, len| {
            for end in [span.start..shared.start, shared.end..span.end] {
                let both = end.start.max(run.addr())..end.end.min(run.addr() + len);
                if !both.is_empty() {
                    visit(
                        run.with_addr(both.start),
                        view.start().wrapping_add(both.start - span.start),
                        both.len(),
                    );
                }
            }
        });
    }
}

/// Notes that a buffer will be used again and again, as that of a persistent request is.
pub fn expect(job: &'static Membership, data: &Buffer<'_>) {
    data.as_contiguous()
        .into_iter()
        .for_each(|start| hot::expect(job, start.addr()..start.addr() + data.len()));
}

/// A peer's buffer, mapped here.
pub struct PeerBuffer {
    buffer: Buffer<'static>,
    _view: View,
}

impl PeerBuffer {
    /// Maps the buffer of a key from a rank with this memory.
    ///
    /// # Safety
    /// It is read or written only as the protocol with that rank allows.
    pub unsafe fn open(memory: &JobMemory, key: &MappedKey) -> Result<Self> {
        let view = memory.memory().view(key.offset, key.layout.span())?;
        if key.is_new != 0 {
            pages::populate(view.start().addr()..view.start().addr() + key.layout.span());
        }
        // SAFETY: the view holds the span for as long as the buffer is lent out, and the rest is the caller's promise.
        Ok(Self { buffer: unsafe { key.layout.at(view.start()) }, _view: view })
    }

    pub fn get(&self) -> &Buffer<'_> {
        &self.buffer
    }
}

/// Copies the same packed bytes from one buffer to another that it does not overlap. Those that are contiguous on both
/// sides go through the tuner.
pub fn copy_between(to: &Buffer<'_>, from: &Buffer<'_>, range: Range<usize>, tuner: &mut StoreTuner) {
    let (Some(target), Some(source)) = (to.as_contiguous(), from.as_contiguous()) else {
        return to.copy_range_from(from, range);
    };
    assert!(range.end <= to.len().min(from.len()));
    for at in range.clone().step_by(PART) {
        // SAFETY: both have these bytes, and their makers vouch for this use.
        unsafe { tuner.copy(target.add(at), source.add(at), PART.min(range.end - at)) };
    }
}
