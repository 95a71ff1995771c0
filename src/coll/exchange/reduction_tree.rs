//! The part of a team's reduction tree that lies within one subgroup, as a list of joins.

use crate::base::Result;
use crate::coll::bytes::{ScratchSpace, whole_units};
use crate::datatype::{Buffer, Reducer};

/// Partial results are made in pieces of this size, so that they stay in the first-level cache.
const PIECE: usize = 4096;

#[derive(Clone, Copy)]
enum JoinInput {
    Member(usize),
    Partial(usize),
}

struct Join {
    left: JoinInput,
    right: JoinInput,
    /// The partial result that it makes. The last join makes the final one instead.
    into: usize,
}

/// The address of each member's operand, and room for partial results.
pub struct Operands {
    addresses: Box<[*mut u8]>,
    partials: ScratchSpace,
}

// SAFETY: only `ReductionTree::reduce` follows the addresses, and its caller vouches for them.
unsafe impl Send for Operands {}
// SAFETY: as above.
unsafe impl Sync for Operands {}

impl Operands {
    pub fn new(members: usize) -> Self {
        Self { addresses: vec![std::ptr::null_mut(); members].into(), partials: ScratchSpace::default() }
    }

    #[inline(always)]
    pub fn set(&mut self, member: usize, address: *mut u8) {
        self.addresses[member] = address;
    }

    #[inline(always)]
    pub fn get(&self, member: usize) -> *mut u8 {
        self.addresses[member]
    }

    /// The start of a contiguous buffer of at least `len` bytes.
    #[inline(always)]
    pub fn address(buffer: &Buffer<'_>, len: usize) -> *mut u8 {
        buffer.as_contiguous().filter(|_| buffer.len() >= len).expect("an operand is contiguous and whole")
    }

    /// Frees the room for partial results.
    pub fn trim(&mut self) {
        self.partials = ScratchSpace::default();
    }
}

/// Combines the members' operands.
pub struct ReductionTree {
    joins: Vec<Join>,
    partials: usize,
}

impl ReductionTree {
    /// The tree in which members `i` and `i + 1` are joined at `heights[i]`.
    pub fn new(heights: &[u32]) -> Self {
        let mut joins = Vec::with_capacity(heights.len());
        // Subtrees that wait for their right neighbor, each with the height of that join.
        let mut waiting: Vec<(JoinInput, u32)> = Vec::new();
        for (member, &height) in heights.iter().chain(&[u32::MAX]).enumerate() {
            let mut right = JoinInput::Member(member);
            while let Some((left, _)) = waiting.pop_if(|(_, join)| *join <= height) {
                joins.push(Join { left, right, into: waiting.len() });
                right = JoinInput::Partial(waiting.len());
            }
            waiting.push((right, height));
        }
        Self { partials: joins.iter().map(|join| join.into + 1).max().unwrap_or(0), joins }
    }

    /// Sets the contiguous `out` to the reduction of the operands.
    ///
    /// # Safety
    /// Each operand may be read for as many bytes as `out` has. It is `out`, or does not overlap it.
    #[inline(always)]
    pub unsafe fn reduce(&self, reducer: &Reducer, operands: &mut Operands, out: &Buffer<'_>) -> Result<()> {
        let (start, len) = (Operands::address(out, 0), out.len());
        // SAFETY: the caller's promise.
        unsafe {
            if let [left, right] = *operands.addresses {
                reducer.combine(start, left, right, len);
                return Ok(());
            }
            self.reduce_in_pieces(reducer, operands, start, len)
        }
    }

    /// # Safety
    /// As for [`Self::reduce`].
    unsafe fn reduce_in_pieces(
        &self,
        reducer: &Reducer,
        operands: &mut Operands,
        out: *mut u8,
        len: usize,
    ) -> Result<()> {
        let piece = whole_units(PIECE, reducer.unit()).min(len);
        let partials = Operands::address(&operands.partials.buffer(self.partials * piece)?, 0);
        for at in (0..len).step_by(piece.max(1)) {
            let locate = |input| match input {
                JoinInput::Member(index) => operands.addresses[index].wrapping_add(at),
                JoinInput::Partial(index) => partials.wrapping_add(index * piece),
            };
            for (index, join) in self.joins.iter().enumerate() {
                // Only the last join writes `out`, which may be an operand that earlier ones have not read.
                let is_last = index + 1 == self.joins.len();
                let into = if is_last { out.wrapping_add(at) } else { locate(JoinInput::Partial(join.into)) };
                // SAFETY: all three hold this piece, and are the same memory or do not overlap.
                unsafe { reducer.combine(into, locate(join.left), locate(join.right), piece.min(len - at)) };
            }
        }
        Ok(())
    }

    /// [`Self::reduce`] for contiguous buffers, one for each member.
    pub fn reduce_buffers(&self, reducer: &Reducer, buffers: &[Buffer<'_>], out: &Buffer<'_>) -> Result<()> {
        let addresses = buffers.iter().map(|buffer| Operands::address(buffer, out.len())).collect();
        // SAFETY: as in `combine`.
        unsafe { self.reduce(reducer, &mut Operands { addresses, partials: ScratchSpace::default() }, out) }
    }
}

/// Sets `out` to `left op right`. All three are contiguous.
pub fn combine(reducer: &Reducer, out: &Buffer<'_>, left: &Buffer<'_>, right: &Buffer<'_>) {
    let [to, left, right] = [out, left, right].map(|buffer| Operands::address(buffer, out.len()));
    // SAFETY: the lengths are checked. The buffers are one, or their makers have vouched that they do not overlap.
    unsafe { reducer.combine(to, left, right, out.len()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expression(joins: &[u32]) -> String {
        let tree = ReductionTree::new(joins);
        let mut partials = vec![String::new(); tree.partials];
        for Join { left, right, into } in tree.joins {
            let [left, right] = [left, right].map(|operand| match operand {
                JoinInput::Member(index) => index.to_string(),
                JoinInput::Partial(index) => partials[index].clone(),
            });
            partials[into] = format!("({left} {right})");
        }
        partials.swap_remove(0)
    }

    #[test]
    fn lower_joins_are_combined_first() {
        assert_eq!(expression(&[0]), "(0 1)");
        assert_eq!(expression(&[0, 1, 0, 2]), "(((0 1) (2 3)) 4)");
        assert_eq!(expression(&[0, 1, 32, 0, 1]), "(((0 1) 2) ((3 4) 5))");
        assert_eq!(expression(&[64, 32, 0]), "(0 (1 (2 3)))");
    }
}
