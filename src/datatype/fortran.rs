//! Fortran's kinds: the named type that has a size, or a precision and range, as gfortran selects it.

use super::Named::{self, *};
use crate::base::{Result, ensure, error};

/// A family of Fortran types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

/// Each integer kind's decimal range.
const INTEGERS: &[(i32, Named)] =
    &[(2, Integer1), (4, Integer2), (9, Integer4), (18, Integer8), (38, Integer16)];

/// Each floating kind's decimal precision and exponent range, with its real and complex types.
const FLOATS: &[(i32, i32, Named, Named)] = &[
    (6, 37, Real4, Complex8),
    (15, 307, Real8, Complex16),
    #[cfg(target_arch = "x86_64")]
    (18, 4931, LongDouble, CLongDoubleComplex),
    (33, 4931, Real16, Complex32),
];

impl TypeClass {
    pub fn with_size(self, size: usize) -> Result<Named> {
        let sized: &[Named] = match self {
            Self::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
            Self::Real => &[Real2, Real4, Real8, Real16],
            Self::Complex => &[Complex4, Complex8, Complex16, Complex32],
        };
        let found = sized.iter().copied().find(|named| named.size() == size);
        found.ok_or_else(|| error!(Arg, "no type of class {self:?} has {size} bytes"))
    }
}

pub(super) fn select(class: TypeClass, precision: Option<i32>, range: Option<i32>) -> Result<Named> {
    ensure!(precision.or(range).is_some(), Arg, "neither a precision nor a range is given");
    let (precision, range) = (precision.unwrap_or(0), range.unwrap_or(0));
    let float = FLOATS.iter().find(|kind| kind.0 >= precision && kind.1 >= range);
    let found = match class {
        TypeClass::Integer => INTEGERS.iter().find(|kind| kind.0 >= range).map(|kind| kind.1),
        TypeClass::Real => float.map(|kind| kind.2),
        TypeClass::Complex => float.map(|kind| kind.3),
    };
    found.ok_or_else(|| error!(Arg, "no type of class {class:?} has precision {precision} and range {range}"))
}
