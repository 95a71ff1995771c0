//! What an accumulate does to the elements of its target.
//!
//! It works under a spin lock of the target's, and so on elements of any type and alignment.

use std::ops::Range;

use super::control::GRANULE;
use super::request::{Code, RequestHeader};
use crate::base::Result;
use crate::base::copy::copy;
use crate::base::error::ensure;
use crate::datatype::{Buffer, Datatype, Named, Op, Reducer};
use crate::transport::completion::AmFailure;

/// No element spans more bytes.
pub const WIDEST: usize = 64;

/// In a [`Code`], the unused byte; or in place of the operation, compare and swap.
const NONE: u8 = u8::MAX;

/// An operation, bound to a type of element.
pub struct Accumulate {
    /// The operation, the element's type, and an unused byte.
    code: Code,
    /// `None` compares and swaps.
    reducer: Option<Reducer>,
    /// The packed bytes of an element.
    unit: usize,
    /// For a pair with padding between value and index: the bytes of the value, and those of the padding.
    gap: Option<(usize, usize)>,
}

/// The last two bytes of the [`Code`] for arrays of a type.
fn element_code(ty: &Datatype) -> [u8; 2] {
    [ty.element_type().unwrap_or(Named::Byte) as u8, NONE]
}

impl Accumulate {
    /// An operation on the elements of a type.
    pub fn new(op: Op, ty: &Datatype) -> Result<Self> {
        let Some(element) = ty.element_type() else {
            // Replacing needs no types, and programs use it on structures.
            if op.commutative() {
                Reducer::new(op, ty)?;
            }
            let op = if op.commutative() { Op::Replace } else { op };
            return Self::new(op, Named::Byte.datatype());
        };
        let (reducer, [first, second]) = (Reducer::new(op, ty)?, element_code(ty));
        let gap = gap(element.datatype());
        Ok(Self { code: [op as u8, first, second], unit: reducer.unit(), reducer: Some(reducer), gap })
    }

    /// Compare and swap, on one element. Its operands are the new value and then the expected one.
    #[inline(always)]
    pub fn compare_and_swap(ty: &Datatype) -> Result<Self> {
        let compares = ty.named().is_some_and(|named| named.compares_bytewise());
        ensure!(compares, Type, "only named integer, logical and byte types can be compared and swapped");
        let [first, second] = element_code(ty);
        Ok(Self { code: [NONE, first, second], reducer: None, unit: ty.size(), gap: None })
    }

    fn decode(code @ [op, element, _]: Code) -> Option<Self> {
        let ty = Named::ALL.get(usize::from(element))?.datatype();
        let decoded =
            Op::ALL.get(usize::from(op)).map_or_else(|| Self::compare_and_swap(ty), |&op| Self::new(op, ty));
        decoded.ok().filter(|decoded| decoded.code == code && decoded.unit > 0)
    }

    pub(super) fn code(&self) -> Code {
        self.code
    }

    /// The packed bytes of an element.
    pub fn unit(&self) -> usize {
        self.unit
    }

    /// The bytes of operands for each byte of the target.
    #[inline(always)]
    pub(super) fn operands(&self) -> usize {
        match self.code[0] {
            NONE => 2,
            op => usize::from(op != Op::NoOp as u8),
        }
    }

    /// Whether it can work on `len` packed bytes at once, and as asked.
    #[inline(always)]
    pub(super) fn takes(&self, len: usize, fetches: bool) -> bool {
        match self.reducer {
            None => len == self.unit && fetches,
            Some(_) => len == self.unit || len.is_multiple_of(self.unit),
        }
    }

    /// Whether it is for the elements of a type.
    pub(super) fn is_for(&self, ty: &Datatype) -> bool {
        self.code[1..] == element_code(ty)
    }

    /// The offset and length of the bytes that a piece of `len` packed bytes has in memory.
    pub(super) fn extents(&self, len: usize) -> [(usize, usize); 2] {
        self.gap.map_or([(0, len), (len, 0)], |(value, gap)| [(0, value), (value + gap, len - value)])
    }

    /// The bytes from the first of those to the last.
    pub(super) fn span(&self, len: usize) -> usize {
        len + self.gap.map_or(0, |(_, gap)| gap)
    }

    /// Cuts a range of the packed bytes of an array at an address into pieces: whole elements, side by side, under one
    /// lock. Calls `visit` with the offset and packed length of each, in packed order.
    pub fn pieces(&self, ty: &Datatype, at: usize, range: Range<usize>, mut visit: impl FnMut(isize, usize)) {
        if self.gap.is_some() {
            let pair = |start| ty.for_each_run(start, 1, |offset, _| visit(offset, self.unit));
            return range.step_by(self.unit).for_each(pair);
        }
        ty.for_each_run(range.start, range.len(), |mut offset, mut left| {
            while left > 0 {
                let piece = first_piece(at.wrapping_add_signed(offset), left, self.unit);
                visit(offset, piece);
                (offset, left) = (offset + piece as isize, left - piece);
            }
        });
    }

    /// Updates a piece of `len` packed bytes, and writes what they were to `old`.
    ///
    /// # Safety
    /// The piece's lock is held, and it [takes](Self::takes) so many. The operands and `old` have their lengths and lie
    /// apart from the piece.
    #[inline(always)]
    pub(super) unsafe fn apply(&self, piece: *mut u8, operands: *const u8, old: Option<*mut u8>, len: usize) {
        let old = old.unwrap_or_default();
        // SAFETY: the caller's promise.
        unsafe {
            match &self.reducer {
                None => swap(piece, operands, operands.add(len), old, len),
                Some(reducer) if self.gap.is_some() => self.apply_to_pair(reducer, piece, operands, old),
                Some(reducer) => reduce(reducer, self.operands() > 0, piece, operands, old, len),
            }
        }
    }

    #[inline(never)]
    unsafe fn apply_to_pair(&self, reducer: &Reducer, pair: *mut u8, operands: *const u8, old: *mut u8) {
        let mut packed = [0; WIDEST];
        let (packed, [(_, value), (at, index)]) = (packed.as_mut_ptr(), self.extents(self.unit));
        // SAFETY: as for `apply`, and the element fits `packed`.
        unsafe {
            copy(packed, pair, value);
            copy(packed.add(value), pair.add(at), index);
            reduce(reducer, self.operands() > 0, packed, operands, old, self.unit);
            if self.operands() > 0 {
                copy(pair, packed, value);
                copy(pair.add(at), packed.add(value), index);
            }
        }
    }
}

/// An operation, its operands, and where its results go if it fetches.
pub type AccumulateArgs<'a> = (&'a Accumulate, &'a Buffer<'a>, Option<&'a Buffer<'static>>);

/// Checks the accumulates among requests, and spares a run of like ones the decoding of each.
#[derive(Default)]
pub struct Decoder(Option<Accumulate>);

impl Decoder {
    #[inline]
    pub fn decode(&mut self, header: RequestHeader) -> std::result::Result<&Accumulate, AmFailure> {
        if self.0.as_ref().is_none_or(|last| last.code != header.code) {
            self.0 = Accumulate::decode(header.code);
        }
        let is_valid = |it: &&Accumulate| {
            let is_piece = it.gap.is_none() || header.len == it.unit;
            is_piece && it.takes(header.len, header.fetches) && it.operands() == usize::from(header.operands)
        };
        self.0.as_ref().filter(is_valid).ok_or(AmFailure::Refused)
    }
}

/// How many of `len` bytes of elements at an address share the lock of the first.
#[inline(always)]
pub fn first_piece(address: usize, len: usize, unit: usize) -> usize {
    let room = GRANULE - address % GRANULE;
    if len <= room { len } else { room.next_multiple_of(unit) }
}

fn gap(element: &Datatype) -> Option<(usize, usize)> {
    let gap = if element.is_flat() { 0 } else { element.true_extent() as usize - element.size() };
    let mut first = None;
    if gap > 0 {
        element.for_each_run(0, element.size(), |_, len| first = first.or(Some((len, gap))));
    }
    first
}

/// [`Accumulate::apply`] for elements without padding. Unless it `changes` them, it only reads.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn reduce(op: &Reducer, changes: bool, piece: *mut u8, new: *const u8, old: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if !old.is_null() {
            copy(old, piece, len);
        }
        if changes {
            op.combine(piece, new, piece, len);
        }
    }
}

/// [`Accumulate::apply`] for a swap. `old` may be either operand.
///
/// # Safety
/// As for that, and `len` is that of an integer.
#[inline(always)]
pub unsafe fn swap(piece: *mut u8, new: *const u8, expected: *const u8, old: *mut u8, len: usize) {
    unsafe fn sized<T: Copy + Eq>(piece: *mut u8, new: *const u8, expected: *const u8, old: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            let found = piece.cast::<T>().read_unaligned();
            if found == expected.cast::<T>().read_unaligned() {
                piece.cast::<T>().write_unaligned(new.cast::<T>().read_unaligned());
            }
            old.cast::<T>().write_unaligned(found);
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            1 => sized::<u8>(piece, new, expected, old),
            2 => sized::<u16>(piece, new, expected, old),
            4 => sized::<u32>(piece, new, expected, old),
            8 => sized::<u64>(piece, new, expected, old),
            _ => sized::<u128>(piece, new, expected, old),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(ty: Named, address: usize, count: usize) -> Vec<(isize, usize)> {
        let (ty, mut pieces) = (ty.datatype(), Vec::new());
        let accumulate = Accumulate::new(Op::Replace, ty).unwrap();
        accumulate.pieces(ty, address, 0..count * ty.size(), |offset, len| pieces.push((offset, len)));
        pieces
    }

    #[test]
    fn an_element_belongs_to_the_granule_of_its_first_byte() {
        assert_eq!(pieces(Named::Double, GRANULE - 16, 2), [(0, 16)]);
        assert_eq!(pieces(Named::Double, GRANULE - 16, 3), [(0, 16), (16, 8)]);
        assert_eq!(pieces(Named::Double, GRANULE - 3, 2050), [(0, 8), (8, GRANULE), (16392, 8)]);
    }

    #[test]
    fn pairs_with_padding_stay_whole() {
        assert_eq!(pieces(Named::ShortInt, 0, 2), [(0, 6), (8, 6)]);
        assert_eq!(pieces(Named::DoubleInt, GRANULE - 8, 2), [(0, 12), (16, 12)]);
        let code = Accumulate::new(Op::MaxLoc, Named::ShortInt.datatype()).unwrap().code();
        assert_eq!(Accumulate::decode(code).unwrap().extents(6), [(0, 2), (4, 4)]);
    }
}
