//! Buffers whose runs lie at fixed strides, described in a few numbers from which another process rebuilds them.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::Buffer;
use super::dataloop::{Dataloop, EachRun, Tiling};

/// With the repetition of the type itself, that describes a subarray of four dimensions.
const LEVELS: usize = 3;

/// Where the packed bytes of a buffer lie, from its lowest byte on.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct StridedLayout {
    /// The bytes of each contiguous run.
    pub run: usize,
    /// The count and the stride of each repetition, innermost first.
    levels: [[usize; 2]; LEVELS],
}

impl StridedLayout {
    pub fn contiguous(len: usize) -> Self {
        Self { run: len, levels: [[1, 0]; LEVELS] }
    }

    /// The packed bytes.
    pub fn len(&self) -> usize {
        self.levels.iter().map(|[count, _]| count).product::<usize>() * self.run
    }

    /// The bytes from the lowest to the highest.
    pub fn span(&self) -> usize {
        self.levels.iter().map(|[count, stride]| (count - 1) * stride).sum::<usize>() + self.run
    }

    /// The buffer whose lowest byte is at `start`.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn at<'a>(&self, start: *mut u8) -> Buffer<'a> {
        let repeat = |item: Dataloop, &[count, stride]: &[usize; 2]| item.repeat(count, stride as isize);
        let item = self.levels.iter().fold(Dataloop::dense(0, self.run), repeat);
        let tiling = item.as_dense().is_none().then(|| Arc::new(Tiling { item, extent: 0, skip: 0 }));
        // SAFETY: the caller's promise.
        unsafe { Buffer::tiled(start, self.len(), tiling) }
    }
}

impl Buffer<'_> {
    /// Its lowest byte and its layout, if it is whole items whose runs all have one length and ascend at fixed strides.
    pub fn strided(&self) -> Option<(*mut u8, StridedLayout)> {
        let (base, Some(Tiling { item, extent, skip })) = self.parts() else {
            return Some((self.parts().0, StridedLayout::contiguous(self.len())));
        };
        if *skip != 0 || self.is_empty() || !self.len().is_multiple_of(item.size()) {
            return None;
        }
        let (offset, run, levels) = item.repeat(self.len() / item.size(), *extent).as_strides()?;
        let mut layout = StridedLayout::contiguous(run);
        for (level, &(count, stride)) in levels.iter().rev().enumerate() {
            *layout.levels.get_mut(level)? = [count, usize::try_from(stride).ok()?];
        }
        Some((base.wrapping_offset(offset), layout))
    }

    /// The mean length of its contiguous runs, or less.
    pub fn mean_run(&self) -> usize {
        self.parts().1.map_or(self.len(), |tiling| tiling.item.size() / tiling.item.runs())
    }

    /// Calls `visit` with the address and the length of each run of some packed bytes, in packed order.
    #[inline]
    pub fn for_each_run(&self, range: Range<usize>, mut visit: impl FnMut(*mut u8, usize)) {
        assert!(range.start <= range.end && range.end <= self.len());
        match self.parts() {
            (base, None) => visit(base.wrapping_add(range.start), range.len()),
            (base, Some(tiling)) => {
                let mut each = EachRun(|offset, len| visit(base.wrapping_offset(offset), len));
                tiling.walk(range.start, range.len(), &mut each);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn addresses(buffer: &Buffer<'_>) -> Vec<usize> {
        let mut all = Vec::new();
        buffer.for_each_run(0..buffer.len(), |start, len| all.extend(start.addr()..start.addr() + len));
        all
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_rebuilt_layout_has_the_same_bytes_in_the_same_order(
            (offset, run) in (-9..9_isize, 1..5_usize),
            levels in prop::collection::vec((1..4_usize, -3..40_isize), 0..5),
            (items, extent) in (1..4_usize, 0..200_isize),
        ) {
            let item = levels.iter().fold(Dataloop::dense(offset, run), |item, it| item.repeat(it.0, it.1));
            let (base, len) = (std::ptr::without_provenance_mut(1 << 20), items * item.size());
            // SAFETY: only addresses are compared.
            let buffer = unsafe { Buffer::tiled(base, len, Some(Arc::new(Tiling { item, extent, skip: 0 }))) };
            let described = buffer.strided();
            prop_assert!(described.is_some() || levels.len() >= LEVELS || levels.iter().any(|it| it.1 < 0));
            if let Some((start, layout)) = described {
                let all = addresses(&buffer);
                // SAFETY: as above.
                prop_assert_eq!(&addresses(&unsafe { layout.at(start) }), &all);
                let ends = (all.iter().min().copied(), all.iter().max().copied());
                prop_assert_eq!(ends, (Some(start.addr()), Some(start.addr() + layout.span() - 1)));
            }
        }
    }
}
