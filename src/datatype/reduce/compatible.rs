//! Whether the elements of one type may be taken for those of another, as an accumulate takes its origin's.
//!
//! The standard asks for the same basic type. Names do not matter here, nor does an integer's sign.

use crate::base::{Result, ensure};
use crate::datatype::named::{ElementClass, Format};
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
        ElementClass::Real(format) => Storage::Real(format),
        ElementClass::Complex(format) => Storage::Complex(format),
        _ => Storage::Integer(named.size()),
    };
    let named = ty.element?;
    Some(match named.kind() {
        ElementClass::Pair(value, index) => (of(value), Some(of(index))),
        _ => (of(named), None),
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
        let [ours, theirs] = [self, target].map(|ty| ty.element.map_or("several basic types", Named::name));
        ensure!(is_compatible, Type, "the origin's data consists of {ours}, but the target's of {theirs}");
        Ok(())
    }
}
