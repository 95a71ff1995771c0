//! What an atomic operation does to the elements of its target.

use super::desk::GRANULE;
use crate::base::Result;
use crate::base::copy::copy;
use crate::base::error::ensure;
use crate::datatype::{Datatype, Named, Op, Reducer, TypeContents};

/// No element spans more bytes.
pub const WIDEST: usize = 64;

/// An update as it travels: the operation, the element's type, and its index's if it is a nameless pair.
pub type Code = [u8; 3];

/// In a [`Code`], no index; or in place of the operation, compare and swap.
const NONE: u8 = u8::MAX;

pub struct Update {
    code: Code,
    /// `None` compares and swaps.
    reducer: Option<Reducer>,
    /// The packed bytes of an element.
    unit: usize,
    /// For a pair with padding between value and index: the bytes of the value, and those of the padding.
    gap: Option<(usize, usize)>,
}

/// The bytes of operands for each byte of the target. A swap has the new value, then the expected one.
#[inline(always)]
pub fn operands(code: Code) -> usize {
    match code[0] {
        NONE => 2,
        op => usize::from(op != Op::NoOp as u8),
    }
}

impl Update {
    /// An operation on the elements of a type.
    pub fn new(op: Op, ty: &Datatype) -> Result<Self> {
        let Some((value, index)) = ty.element_type() else {
            // Replacing needs no types, and programs use it on structures.
            if op.commutative() {
                Reducer::new(op, ty)?;
            }
            let op = if op.commutative() { Op::Replace } else { op };
            return Self::new(op, Named::Byte.datatype());
        };
        let reducer = Reducer::new(op, ty)?;
        let gap = match index {
            None => gap(value.datatype()),
            Some(index) => gap(&Datatype::new(TypeContents::ValueIndex([value, index]))?),
        };
        let code = [op as u8, value as u8, index.map_or(NONE, |index| index as u8)];
        Ok(Self { code, unit: reducer.unit(), reducer: Some(reducer), gap })
    }

    /// Compare and swap, on one element.
    #[inline(always)]
    pub fn swap(ty: &Datatype) -> Result<Self> {
        let named = ty.named().filter(|named| named.compares_bytewise());
        ensure!(
            named.is_some(),
            Type,
            "only named integer, logical and byte types can be compared and swapped"
        );
        let code = [NONE, named.map_or(NONE, |named| named as u8), NONE];
        Ok(Self { code, reducer: None, unit: ty.size(), gap: None })
    }

    /// The update that [`Self::code`] stands for.
    pub fn decode([op, value, index]: Code) -> Self {
        let named = |number: u8| Named::ALL[usize::from(number)];
        let decoded = match (Op::ALL.get(usize::from(op)), index) {
            (None, _) => Self::swap(named(value).datatype()),
            (Some(&op), NONE) => Self::new(op, named(value).datatype()),
            (Some(&op), _) => Datatype::new(TypeContents::ValueIndex([value, index].map(named)))
                .and_then(|ty| Self::new(op, &ty)),
        };
        decoded.expect("the origin made this update")
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn unit(&self) -> usize {
        self.unit
    }

    /// See [`operands`].
    #[inline(always)]
    pub fn operands(&self) -> usize {
        operands(self.code)
    }

    /// The offset and length of the bytes that a piece of `len` packed bytes has in memory.
    pub fn extents(&self, len: usize) -> [(usize, usize); 2] {
        self.gap.map_or([(0, len), (len, 0)], |(value, gap)| [(0, value), (value + gap, len - value)])
    }

    /// Cuts packed bytes `at..at + len` of an array at `address` into *pieces*: whole elements, side by side,
    /// under one latch. Calls `visit` with the offset and packed length of each, in packed order.
    pub fn pieces(
        &self,
        ty: &Datatype,
        address: usize,
        at: usize,
        len: usize,
        mut visit: impl FnMut(isize, usize),
    ) {
        if self.gap.is_some() {
            let elements = (at..at + len).step_by(self.unit);
            return elements.for_each(|at| ty.for_each_run(at, 1, |offset, _| visit(offset, self.unit)));
        }
        ty.for_each_run(at, len, |mut offset, mut left| {
            while left > 0 {
                let room = GRANULE - address.wrapping_add_signed(offset) % GRANULE;
                let piece = if left <= room { left } else { room.next_multiple_of(self.unit) };
                visit(offset, piece);
                (offset, left) = (offset + piece as isize, left - piece);
            }
        });
    }

    /// Updates a piece of `len` packed bytes, and writes what they were to `old` unless that is null.
    ///
    /// # Safety
    /// The piece's latch is held, and the operands and `old` have their lengths and lie apart from it.
    #[inline(always)]
    pub unsafe fn apply(&self, piece: *mut u8, operands: *const u8, old: *mut u8, len: usize) {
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

fn gap(element: &Datatype) -> Option<(usize, usize)> {
    let gap = if element.is_flat() { 0 } else { element.true_extent() as usize - element.size() };
    let mut first = None;
    if gap > 0 {
        element.for_each_run(0, element.size(), |_, len| first = first.or(Some((len, gap))));
    }
    first
}

/// [`Update::apply`] for elements without padding. Unless it `changes` them, it only reads.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn reduce(
    reducer: &Reducer,
    changes: bool,
    piece: *mut u8,
    operands: *const u8,
    old: *mut u8,
    len: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if !old.is_null() {
            copy(old, piece, len);
        }
        if changes {
            reducer.combine(piece, operands, piece, len);
        }
    }
}

/// [`Update::apply`] for a swap. `old` may be either operand.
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
        let update = Update::new(Op::Replace, ty).unwrap();
        update.pieces(ty, address, 0, count * ty.size(), |offset, len| pieces.push((offset, len)));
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
        let update = Update::decode(Update::new(Op::MaxLoc, Named::ShortInt.datatype()).unwrap().code());
        assert_eq!(update.extents(6), [(0, 2), (4, 4)]);
    }
}
