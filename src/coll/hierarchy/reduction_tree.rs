//! The part of a team's reduction tree that lies within one crew, as a list of steps.

use crate::base::Result;
use crate::coll::bytes::{Stage, whole};
use crate::datatype::{Buffer, Reducer};

/// Partial results are made in pieces of this size, so that they stay in the first-level cache.
const PIECE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operand {
    Member(usize),
    Partial(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Step {
    left: Operand,
    right: Operand,
    /// The partial result that it makes. The last step makes the final one instead.
    into: usize,
}

/// Combines the members' contributions.
pub struct Fold {
    steps: Vec<Step>,
    partials: usize,
}

impl Fold {
    /// The tree in which members `i` and `i + 1` are joined at height `joins[i]`.
    pub fn new(joins: &[u32]) -> Self {
        let mut steps = Vec::with_capacity(joins.len());
        // Subtrees that wait for their right neighbour, each with the height of that join.
        let mut waiting: Vec<(Operand, u32)> = Vec::new();
        for (member, &height) in joins.iter().chain(&[u32::MAX]).enumerate() {
            let mut right = Operand::Member(member);
            while let Some((left, _)) = waiting.pop_if(|(_, join)| *join <= height) {
                steps.push(Step { left, right, into: waiting.len() });
                right = Operand::Partial(waiting.len());
            }
            waiting.push((right, height));
        }
        Self { partials: steps.iter().map(|step| step.into + 1).max().unwrap_or(0), steps }
    }

    /// Sets `out` to the reduction of `members`. All are contiguous and at least as long as `out`, which
    /// may be one of them.
    #[inline(always)]
    pub fn run(
        &self,
        reducer: &Reducer,
        members: &[Buffer<'_>],
        out: &Buffer<'_>,
        stage: &mut Stage,
    ) -> Result<()> {
        if let [left, right] = members {
            combine(reducer, out, left, right);
            return Ok(());
        }
        self.run_steps(reducer, members, out, stage)
    }

    fn run_steps(
        &self,
        reducer: &Reducer,
        members: &[Buffer<'_>],
        out: &Buffer<'_>,
        stage: &mut Stage,
    ) -> Result<()> {
        let (len, piece) = (out.len(), whole(PIECE, reducer.unit()).min(out.len()));
        let partials = address(&stage.buffer(self.partials * piece)?, 0);
        for at in (0..len).step_by(piece.max(1)) {
            let locate = |operand| match operand {
                Operand::Member(index) => address(&members[index], len).wrapping_add(at),
                Operand::Partial(index) => partials.wrapping_add(index * piece),
            };
            for (index, step) in self.steps.iter().enumerate() {
                // Only the last step writes `out`, which may be a member that earlier ones have not read.
                let last = index + 1 == self.steps.len();
                let into = if last {
                    address(out, len).wrapping_add(at)
                } else {
                    locate(Operand::Partial(step.into))
                };
                // SAFETY: all three hold this piece, and are the same memory or do not overlap.
                unsafe { reducer.combine(into, locate(step.left), locate(step.right), piece.min(len - at)) };
            }
        }
        Ok(())
    }
}

/// [`Fold::run`] for two members.
#[inline(always)]
pub fn combine(reducer: &Reducer, out: &Buffer<'_>, left: &Buffer<'_>, right: &Buffer<'_>) {
    let len = out.len();
    // SAFETY: `address` has checked the lengths, and the buffers' makers vouch for the rest.
    unsafe { reducer.combine(address(out, len), address(left, len), address(right, len), len) };
}

#[inline(always)]
fn address(buffer: &Buffer<'_>, len: usize) -> *mut u8 {
    buffer.as_contiguous().filter(|_| buffer.len() >= len).expect("an operand is contiguous and whole")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expression(joins: &[u32]) -> String {
        let fold = Fold::new(joins);
        let mut partials = vec![String::new(); fold.partials];
        for Step { left, right, into } in fold.steps {
            let [left, right] = [left, right].map(|operand| match operand {
                Operand::Member(index) => index.to_string(),
                Operand::Partial(index) => partials[index].clone(),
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
