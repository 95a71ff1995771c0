//! A type as it lies in a representation whose basic elements have other widths.

use std::ptr;

use rustc_hash::FxHashMap;

use super::named::ElementClass;
use super::{Datatype, Derived, Named, TypeContents};
use crate::base::Result;

/// The bytes that a basic element takes in some representation.
pub type Widths<'a> = &'a dyn Fn(Named) -> Result<usize>;

/// Types share their parts, and a shared part is rebuilt once.
type Rebuilt = FxHashMap<*const Derived, Datatype>;

fn rebuild(ty: &Datatype, widths: Widths<'_>, done: &mut Rebuilt) -> Result<Datatype> {
    let Some(derived) = ty.derived().filter(|derived| !derived.contents.is_predefined()) else {
        let named = ty.element.expect("a predefined type is one element");
        let count = match named.kind() {
            ElementClass::Marker => return Ok(ty.clone()),
            ElementClass::Pair(value, index) => widths(value)?.saturating_add(widths(index)?),
            _ => widths(named)?,
        };
        return Datatype::new(TypeContents::Contiguous { count, old: Named::Byte.datatype().clone() });
    };
    if let Some(rebuilt) = done.get(&ptr::from_ref(derived)) {
        return Ok(rebuilt.clone());
    }
    let mut contents = derived.contents.clone();
    for input in contents.inputs_mut() {
        *input = rebuild(input, widths, done)?;
    }
    Datatype::new(contents).inspect(|rebuilt| drop(done.insert(derived, rebuilt.clone())))
}

impl Datatype {
    /// The type of bytes that the same constructors make where elements have these widths and no alignment.
    /// So displacements that count extents scale, and those that count bytes stay.
    pub fn with_widths(&self, widths: Widths<'_>) -> Result<Self> {
        rebuild(self, widths, &mut Rebuilt::default())
    }

    /// How many basic elements of one item lie wholly within its first `bytes` bytes, at these widths.
    pub fn elements_within(&self, bytes: usize, widths: Widths<'_>) -> Result<usize> {
        let (mut left, mut elements) = (Ok(bytes), 0);
        self.for_each_basic(usize::from(bytes > 0), &mut |named, count| {
            if let Ok(room @ 1..) = left {
                left = widths(named).map(|width| {
                    elements += count.min(room / width.max(1));
                    room.saturating_sub(count.saturating_mul(width))
                });
            }
        });
        left.map(|_| elements)
    }
}
