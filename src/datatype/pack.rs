//! The loops that move bytes between a dataloop's places and packed form.
//!
//! The length of a block is looked at once for a whole array of blocks, which is then copied by a
//! loop of fixed-width moves.

use std::mem::MaybeUninit;
use std::ptr;

use super::dataloop::{Dataloop, EachRun, FEW_RUNS, Tiling, Visitor, step};
use crate::base::copy::copy;

/// Packed bytes of an array of small structs that are copied field by field before going on. Their
/// cache lines must still be near when the next field is copied.
const TILE_BYTES: usize = 2048;

impl Tiling {
    /// Copies packed bytes `at..at + len` of the data at `base`: to `packed` if `PACK`, or else from it.
    ///
    /// # Safety
    /// Those bytes of the data, and `len` bytes at `packed`, are valid for that and do not overlap.
    pub unsafe fn copy<const PACK: bool>(&self, base: *mut u8, at: usize, packed: *mut u8, len: usize) {
        self.walk(at, len, &mut Mover::<PACK> { base, packed });
    }
}

/// Only [`Tiling::copy`] makes one, so every piece that it is shown is valid, as is the packed side.
struct Mover<const PACK: bool> {
    base: *mut u8,
    packed: *mut u8,
}

/// Copies a block of `WIDTH` bytes if `EXACT`, or else of up to twice that in two moves that overlap.
/// A width of 0 stands for any length.
#[inline(always)]
unsafe fn block<const PACK: bool, const WIDTH: usize, const EXACT: bool>(
    place: *mut u8,
    packed: *mut u8,
    len: usize,
) {
    let (to, from) = if PACK { (packed, place) } else { (place, packed) };
    // SAFETY: the caller vouches for `len` bytes at both ends, and `WIDTH <= len`.
    unsafe {
        if WIDTH == 0 {
            return copy(to, from, len);
        }
        let head = from.cast::<MaybeUninit<[u8; WIDTH]>>().read();
        to.cast::<MaybeUninit<[u8; WIDTH]>>().write(head);
        if !EXACT {
            ptr::copy_nonoverlapping(from.add(len - WIDTH), to.add(len - WIDTH), WIDTH);
        }
    }
}

/// Calls the instance of a copy loop that suits blocks of `$len` bytes.
macro_rules! for_length {
    ($len:expr, $copy:ident $arguments:tt) => {
        match $len {
            8 => $copy::<PACK, 8, true> $arguments,
            4 => $copy::<PACK, 4, true> $arguments,
            16 => $copy::<PACK, 16, true> $arguments,
            1 => $copy::<PACK, 1, true> $arguments,
            2..4 => $copy::<PACK, 2, false> $arguments,
            5..8 => $copy::<PACK, 4, false> $arguments,
            9..16 => $copy::<PACK, 8, false> $arguments,
            17..=32 => $copy::<PACK, 16, false> $arguments,
            33..=64 => $copy::<PACK, 32, false> $arguments,
            65..=128 => $copy::<PACK, 64, false> $arguments,
            _ => $copy::<PACK, 0, false> $arguments,
        }
    };
}

/// Copies `count` blocks of `len` bytes. Each side is an address and a stride.
#[inline(never)]
unsafe fn strided_blocks<const PACK: bool, const WIDTH: usize, const EXACT: bool>(
    (mut place, stride): (*mut u8, isize),
    (mut packed, pitch): (*mut u8, usize),
    len: usize,
    count: usize,
) {
    for _ in 0..count {
        // SAFETY: the caller vouches for every block.
        unsafe { block::<PACK, WIDTH, EXACT>(place, packed, len) };
        (place, packed) = (place.wrapping_offset(stride), packed.wrapping_add(pitch));
    }
}

/// Copies a block of `len` bytes at each offset.
#[inline(never)]
unsafe fn indexed_blocks<const PACK: bool, const WIDTH: usize, const EXACT: bool>(
    base: *mut u8,
    offsets: &[isize],
    (mut packed, pitch): (*mut u8, usize),
    len: usize,
) {
    for &offset in offsets {
        // SAFETY: the caller vouches for every block.
        unsafe { block::<PACK, WIDTH, EXACT>(base.wrapping_offset(offset), packed, len) };
        packed = packed.wrapping_add(pitch);
    }
}

impl<const PACK: bool> Mover<PACK> {
    /// Copies `count` whole items by calling `field` for each run of the item and each tile of the
    /// array, with the tile's range, the run's offset, its packed side and its length. Returns false,
    /// having done nothing, if it is better to go item by item.
    #[inline(always)]
    fn by_fields(
        &mut self,
        item: &Dataloop,
        count: usize,
        field: impl Fn(std::ops::Range<usize>, isize, (*mut u8, usize), usize),
    ) -> bool {
        let size = item.size();
        if let Some(offset) = item.as_dense() {
            field(0..count, offset, (self.packed, size), size);
        } else if item.runs() <= FEW_RUNS && count >= 4 && size <= TILE_BYTES / 4 {
            let tile = (TILE_BYTES / size).min(64);
            for first in (0..count).step_by(tile) {
                let mut packed = self.packed.wrapping_add(first * size);
                let mut each = EachRun(|offset, len| {
                    field(first..count.min(first + tile), offset, (packed, size), len);
                    packed = packed.wrapping_add(len);
                });
                item.walk(0, 0, size, &mut each);
            }
        } else {
            return false;
        }
        self.packed = self.packed.wrapping_add(count * size);
        true
    }
}

impl<const PACK: bool> Visitor for Mover<PACK> {
    #[inline(always)]
    fn run(&mut self, offset: isize, len: usize) {
        let (place, packed) = (self.base.wrapping_offset(offset), self.packed);
        // SAFETY: the run is a piece of the walk, and each arm's width suits its lengths.
        unsafe {
            match len {
                8..=16 => block::<PACK, 8, false>(place, packed, len),
                17..=32 => block::<PACK, 16, false>(place, packed, len),
                4..8 => block::<PACK, 4, false>(place, packed, len),
                _ => block::<PACK, 0, false>(place, packed, len),
            }
        }
        self.packed = packed.wrapping_add(len);
    }

    fn strided(&mut self, base: isize, stride: isize, count: usize, item: &Dataloop) {
        let origin = self.base;
        let done = self.by_fields(item, count, |tile, offset, packed, len| {
            let place = origin.wrapping_offset(step(base, tile.start, stride)).wrapping_offset(offset);
            // SAFETY: these are the blocks of one run in whole items of the walk.
            unsafe { for_length!(len, strided_blocks((place, stride), packed, len, tile.len())) }
        });
        if !done {
            item.walk_copies((0..count).map(|i| step(base, i, stride)), self);
        }
    }

    fn indexed(&mut self, base: isize, offsets: &[isize], item: &Dataloop) {
        let origin = self.base.wrapping_offset(base);
        let done = self.by_fields(item, offsets.len(), |tile, offset, packed, len| {
            let (place, offsets) = (origin.wrapping_offset(offset), &offsets[tile]);
            // SAFETY: these are the blocks of one run in whole items of the walk.
            unsafe { for_length!(len, indexed_blocks(place, offsets, packed, len)) }
        });
        if !done {
            item.walk_copies(offsets.iter().map(|offset| base.wrapping_add(*offset)), self);
        }
    }

    fn runs(&mut self, base: isize, mut start: usize, runs: &[(isize, usize)]) {
        // A copy stays in registers; through `self`, every store might have changed the pointers.
        let mut mover = Self { base: self.base.wrapping_offset(base), packed: self.packed };
        for &(offset, end) in runs {
            mover.run(offset, end - start);
            start = end;
        }
        self.packed = mover.packed;
    }
}
