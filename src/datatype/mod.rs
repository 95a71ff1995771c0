//! Datatypes: where a message's bytes lie in memory, and how its elements combine.
//!
//! A constructor with its arguments ([`contents`]) makes a [`Datatype`] from the [`named`] ones. Its [`typemap`] has
//! the bounds, and a [`dataloop`] for where the bytes lie. It never changes, apart from being committed.
//!
//! A datatype and an address make a [`Buffer`], which the engine sees as a string of *packed* bytes: the type's
//! elements in order, with no gaps. A datatype and an operation make a [`Reducer`] of packed bytes.

mod array;
mod buffer;
mod contents;
mod dataloop;
mod datarep;
mod digest;
mod external32;
mod float;
mod fortran;
mod monotonic;
mod named;
mod owned;
mod pack;
mod reduce;
mod signature;
mod strided;
#[cfg(test)]
pub mod tests;
mod typemap;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use array::{ArrayOrder, DarrayDim, Distribution, SubarrayDim};
pub use buffer::Buffer;
pub use contents::{Block, TypeContents, Unit};
pub use digest::{Digest, SignatureMatch};
pub use fortran::TypeClass;
pub use monotonic::Monotonicity;
pub use named::Named;
pub(crate) use named::named_type_constants;
pub use owned::OwnedBuffer;
pub(crate) use reduce::operation_constants;
pub use reduce::{Op, Reducer};
pub use strided::StridedLayout;

use crate::base::{Result, ensure};
use dataloop::Tiling;
use typemap::TypeMap;

/// How deep constructors may nest. Packing and freeing recurse, so the stack sets a limit.
const MAX_DEPTH: usize = 1024;

/// A predefined or derived datatype. Clones are the same type.
#[derive(Clone)]
pub struct Datatype {
    size: usize,
    /// Committed, and any number of items are their own packed form.
    flat: bool,
    /// The one predefined type that this is made of, if there is just one.
    element: Option<Named>,
    definition: Definition,
}

#[derive(Clone)]
enum Definition {
    Named(Named),
    Derived(Arc<Derived>),
}

struct Derived {
    contents: TypeContents,
    large_counts: bool,
    depth: usize,
    committed: AtomicBool,
    compiled: Compiled,
}

/// What the contents come to.
struct Compiled {
    map: TypeMap,
    tiling: Arc<Tiling>,
}

impl From<TypeMap> for Compiled {
    fn from(map: TypeMap) -> Self {
        Self { tiling: Arc::new(Tiling { item: map.dataloop.clone(), extent: map.extent(), skip: 0 }), map }
    }
}

impl Datatype {
    /// Builds a derived type. It must be committed before it describes a buffer.
    pub fn new(contents: TypeContents) -> Result<Self> {
        Self::derive(contents, false)
    }

    /// As [`Self::new`], and remembers that a large-count constructor was called.
    pub fn with_large_counts(contents: TypeContents) -> Result<Self> {
        Self::derive(contents, true)
    }

    fn derive(contents: TypeContents, large_counts: bool) -> Result<Self> {
        let inputs = contents.inputs().iter().filter_map(Self::derived);
        let depth = 1 + inputs.map(|input| input.depth).max().unwrap_or(0);
        ensure!(depth <= MAX_DEPTH, Type, "datatypes may be nested at most {MAX_DEPTH} deep");
        let map = contents.type_map()?;
        let committed = match &contents {
            TypeContents::Dup(old) => old.is_committed(),
            contents => contents.is_predefined(),
        };
        let (size, element, committed) = (map.size(), contents.element(), committed.into());
        let derived = Derived { contents, large_counts, depth, committed, compiled: map.into() };
        Ok(Self { size, flat: false, element, definition: Definition::Derived(Arc::new(derived)) })
    }

    pub fn commit(&self) {
        if let Some(derived) = self.derived() {
            derived.committed.store(true, Relaxed);
        }
    }

    pub fn is_committed(&self) -> bool {
        self.derived().is_none_or(|derived| derived.committed.load(Relaxed))
    }

    pub fn check_committed(&self) -> Result<()> {
        ensure!(self.is_committed(), Type, "the datatype is not committed; call MPI_Type_commit first");
        Ok(())
    }

    /// The packed bytes of one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The packed bytes of `count` items.
    #[inline]
    pub fn size_of(&self, count: usize) -> Result<usize> {
        let (bytes, size) = (count as u128 * self.size as u128, self.size);
        ensure!(bytes <= isize::MAX as u128, Count, "{count} items of {size} bytes overflow an address");
        Ok(bytes as usize)
    }

    /// Where an item starts, for the purpose of placing the next one.
    pub fn lower_bound(&self) -> isize {
        self.map().bounds().start
    }

    /// The distance in bytes from one item to the next. It may be zero or negative.
    #[inline]
    pub fn extent(&self) -> isize {
        if self.flat { self.size as isize } else { self.compiled().tiling.extent }
    }

    /// The offset of the lowest byte of data.
    pub fn true_lower_bound(&self) -> isize {
        self.map().true_bounds().start
    }

    /// The distance from the lowest byte of data to just past the highest.
    pub fn true_extent(&self) -> isize {
        let bounds = self.map().true_bounds();
        bounds.end - bounds.start
    }

    #[inline]
    pub fn named(&self) -> Option<Named> {
        match self.definition {
            Definition::Named(named) => Some(named),
            Definition::Derived(_) => None,
        }
    }

    /// Whether it is a named type whose items lie in memory as they are packed.
    #[inline(always)]
    pub fn is_flat(&self) -> bool {
        self.flat
    }

    /// The one named type that it is made of, if there is just one.
    pub fn element_type(&self) -> Option<Named> {
        self.element
    }

    /// How the type was made, unless it is a named one.
    pub fn contents(&self) -> Option<&TypeContents> {
        self.derived().map(|derived| &derived.contents)
    }

    pub fn has_large_counts(&self) -> bool {
        self.derived().is_some_and(|derived| derived.large_counts)
    }

    fn derived(&self) -> Option<&Derived> {
        match &self.definition {
            Definition::Named(_) => None,
            Definition::Derived(derived) => Some(derived),
        }
    }

    fn compiled(&self) -> &Compiled {
        match &self.definition {
            Definition::Named(named) => named.compiled(),
            Definition::Derived(derived) => &derived.compiled,
        }
    }

    fn map(&self) -> &TypeMap {
        &self.compiled().map
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.definition {
            Definition::Named(named) => f.write_str(named.name()),
            Definition::Derived(derived) => derived.contents.fmt(f),
        }
    }
}
