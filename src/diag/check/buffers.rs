//! The program's memory that operations under way read and write.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::hash::Hasher;

use rustc_hash::FxHasher;

use super::prelude::*;
use super::report::{PeerCall, Reporter};

/// Of scattered data, about so many of the first runs are compared.
const RUNS: usize = 1 << 16;
/// A buffer is compared with so many others of each power of two in size: the nearest.
const NEAREST: usize = 32;

/// An address, a count and a datatype that make sense together.
#[derive(Clone)]
pub struct Items {
    pub(super) base: usize,
    count: usize,
    pub(super) datatype: Datatype,
    pub(super) buffer: Buffer<'static>,
}

impl Items {
    /// `None` if the call will refuse them.
    ///
    /// # Safety
    /// The memory can be read for as long as the checker is told that an operation on it is under way.
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Option<Self> {
        // SAFETY: it is only read, and only for that long.
        let buffer = unsafe { Buffer::new(base, count, datatype) }.ok()?;
        Some(Self { base: base.addr(), count, datatype: datatype.clone(), buffer })
    }

    pub(super) fn digest(&self) -> Digest {
        self.datatype.digest(self.count)
    }

    fn span(&self) -> Range<usize> {
        let span = self.datatype.span(self.count).unwrap_or_default();
        self.base.wrapping_add_signed(span.start)..self.base.wrapping_add_signed(span.end)
    }
}

/// The runs of `count` items at an address, sorted by their starts.
pub fn runs(base: usize, count: usize, datatype: &Datatype) -> Vec<Range<usize>> {
    let (mut runs, mut at, bytes) = (Vec::<Range<usize>>::new(), 0, count * datatype.size());
    while at < bytes && runs.len() < RUNS {
        // Steps that double go far where runs are long, and overshoot little where they are short.
        let step = at.max(RUNS).min(bytes - at).min(RUNS << 8);
        datatype.for_each_run(at, step, |offset, len| {
            let (start, has_room) = (base.wrapping_add_signed(offset), runs.len() < RUNS);
            match runs.last_mut() {
                Some(last) if last.end == start => last.end += len,
                _ if has_room => runs.push(start..start.saturating_add(len)),
                _ => {}
            }
        });
        at += step;
    }
    runs.sort_unstable_by_key(|run| run.start);
    runs
}

/// The first bytes that two sorted lists of runs share.
pub fn shared(mut ours: &[Range<usize>], mut theirs: &[Range<usize>]) -> Option<Range<usize>> {
    loop {
        let (our, their) = (ours.first()?, theirs.first()?);
        if our.end <= their.start {
            ours = &ours[1..];
        } else if their.end <= our.start {
            theirs = &theirs[1..];
        } else {
            return Some(our.start.max(their.start)..our.end.min(their.end));
        }
    }
}

/// What an operation does with some items.
#[derive(Clone)]
pub struct BufferUse {
    pub items: Items,
    pub writes: bool,
}

struct UsedBuffer {
    items: Items,
    span: Range<usize>,
    runs: OnceCell<Vec<Range<usize>>>,
    site: CallSite,
}

impl UsedBuffer {
    fn runs(&self) -> &[Range<usize>] {
        self.runs.get_or_init(|| match self.items.buffer.as_contiguous() {
            Some(_) => vec![self.span.clone()],
            None => runs(self.items.base, self.items.count, &self.items.datatype),
        })
    }
}

/// Names a buffer in use. Those of about one size are in the order of their addresses, so an overlap is found quickly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UseKey {
    writes: bool,
    /// The span has less than two to this power of bytes.
    class: u32,
    start: usize,
    serial: u64,
}

#[derive(Default)]
pub struct BuffersInUse {
    order: BTreeSet<UseKey>,
    buffers: FxHashMap<UseKey, UsedBuffer>,
    /// A bit for each class that has had a buffer since there were none.
    classes: u64,
    made: u64,
}

impl BuffersInUse {
    /// Marks memory that is not empty as in use. Reports if it overlaps what another operation or this one writes.
    pub fn add(&mut self, buffer: &BufferUse, site: CallSite, reporter: &mut Reporter) -> UseKey {
        let BufferUse { items, writes } = buffer.clone();
        let used = UsedBuffer { span: items.span(), items, runs: OnceCell::new(), site };
        let verb = |writes| if writes { "receives into" } else { "sends from" };
        if let Some((key, other, bytes)) = self.overlap(&used, writes) {
            reporter.report(FindingKind::Overlap, [other.site, site].map(PeerCall::own), |_| {
                let first = format!("{} {} bytes at {:#x}", verb(key.writes), bytes.len(), bytes.start);
                (String::new(), [first, format!("{} them too, before that is complete", verb(writes))])
            });
        }
        if writes && let Some(twice) = used.runs().windows(2).find(|pair| pair[1].start < pair[0].end) {
            let words = format!("receives with a datatype that has the byte at {:#x} twice", twice[1].start);
            reporter.report_own(FindingKind::Overlap, site, words, None);
        }
        self.made += 1;
        let class = used.span.len().max(1).ilog2() + 1;
        let key = UseKey { writes, class, start: used.span.start, serial: self.made };
        self.classes |= 1 << class;
        self.order.insert(key);
        self.buffers.insert(key, used);
        key
    }

    fn overlap(&self, used: &UsedBuffer, writes: bool) -> Option<(UseKey, &UsedBuffer, Range<usize>)> {
        let classes = || (1..u64::BITS).filter(|class| self.classes & 1 << class != 0);
        let kinds = [true, false].into_iter().filter(|&theirs| theirs || writes);
        let kinds = kinds.flat_map(|writes| classes().map(move |class| (writes, class)));
        let mut near = kinds.flat_map(|(writes, class)| {
            let key = |start| UseKey { writes, class, start, serial: 0 };
            let first = used.span.start.saturating_sub(1 << class);
            self.order.range(key(first)..key(used.span.end.max(first))).rev().take(NEAREST)
        });
        near.find_map(|key| {
            let other = Some(&self.buffers[key]).filter(|other| other.span.end > used.span.start)?;
            Some((*key, other, shared(other.runs(), used.runs())?))
        })
    }

    pub fn remove(&mut self, key: UseKey) {
        self.order.remove(&key);
        self.buffers.remove(&key);
        if self.order.is_empty() {
            self.classes = 0;
        }
    }
}

/// Data that must stay as it is.
pub struct Checksum {
    buffer: Buffer<'static>,
    sum: u64,
}

impl Checksum {
    pub fn new(buffer: Buffer<'static>) -> Self {
        Self { sum: sum(&buffer), buffer }
    }

    pub fn has_changed(&self) -> bool {
        sum(&self.buffer) != self.sum
    }
}

fn sum(buffer: &Buffer<'_>) -> u64 {
    const STAGE: usize = 4096;
    let (mut hasher, mut stage) = (FxHasher::default(), [0; STAGE]);
    for at in (0..buffer.len()).step_by(STAGE) {
        let len = STAGE.min(buffer.len() - at);
        // SAFETY: the range is within the buffer, which an operation under way may read, and fits the stage.
        unsafe { buffer.pack(at, stage.as_mut_ptr(), len) };
        hasher.write(&stage[..len]);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn runs_share_bytes_just_if_any_two_do(
            lists in prop::array::uniform2(prop::collection::vec((0..200usize, 1..12usize), 0..6))
        ) {
            let [ours, theirs] = lists.map(|mut list| {
                list.sort_unstable();
                Vec::from_iter(list.into_iter().map(|(start, len)| start..start + len))
            });
            let in_both = |byte: usize| [&ours, &theirs].iter().all(|runs| runs.iter().any(|run| run.contains(&byte)));
            match shared(&ours, &theirs) {
                Some(mut bytes) => prop_assert!(!bytes.is_empty() && bytes.all(in_both)),
                None => prop_assert!(!(0..220).any(in_both)),
            }
        }
    }
}
