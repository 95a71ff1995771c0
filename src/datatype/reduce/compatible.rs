//! Whether the elements of one type may be taken for those of another, as an accumulate takes its origin's.
//!
//! The standard asks for the same basic type. Names do not matter here, nor does an integer's sign.

use crate::base::Result;
use crate::base::error::error;
use crate::datatype::named::{Format, Kind};
use crate::datatype::{Datatype, Named, Op};

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    /// Of so many bytes.
    Integer(usize),
    Real(Format),
    Complex(Format),
}

/// That of a type's values, and of their indices if it has pairs. `None` if it mixes basic types.
fn storage(ty: &Datatype) -> Option<(Storage, Option<Storage>)> {
    let of = |named: Named| match named.kind() {
        Kind::Real(format) => Storage::Real(format),
        Kind::Complex(format) => Storage::Complex(format),
        _ => Storage::Integer(named.size()),
    };
    let (value, index) = ty.element_type()?;
    Some(match value.kind() {
        Kind::Pair(value, index) => (of(value), Some(of(index))),
        _ => (of(value), index.map(of)),
    })
}

/// The numbers that a type consists of, unless it stands for bytes or a structure.
fn numbers(ty: &Datatype) -> Option<Storage> {
    match storage(ty)? {
        (Storage::Integer(1), _) | (_, Some(_)) => None,
        (Storage::Complex(format), None) => Some(Storage::Real(format)),
        (plain, None) => Some(plain),
    }
}

fn name(ty: &Datatype) -> String {
    match ty.element_type() {
        Some((value, None)) => value.name().into(),
        Some((value, Some(index))) => format!("pairs of {} and {}", value.name(), index.name()),
        None => "several basic types".into(),
    }
}

impl Datatype {
    /// Fails unless an operation can take this type's elements for a target's. Replacing only copies, so there either
    /// side may also be bytes or a structure, as in Open MPI.
    #[inline]
    pub fn check_operands(&self, op: Op, target: &Self) -> Result<()> {
        if self.element == target.element { Ok(()) } else { self.check_unequal_operands(op, target) }
    }

    #[cold]
    fn check_unequal_operands(&self, op: Op, target: &Self) -> Result<()> {
        let is_compatible = match op {
            Op::Replace => numbers(self).zip(numbers(target)).is_none_or(|(ours, theirs)| ours == theirs),
            _ => storage(self) == storage(target),
        };
        is_compatible.then_some(()).ok_or_else(|| {
            let (ours, theirs) = (name(self), name(target));
            error!(Type, "the origin's data consists of {ours}, but the target's of {theirs}")
        })
    }
}
