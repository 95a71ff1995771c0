//! Type signatures: the sequence of basic elements in a type, wherever they lie.

use super::named::ElementClass;
use super::{Datatype, Named, TypeContents};

/// What one item consists of, one level down.
pub(super) enum Parts<'a> {
    /// This many basic elements.
    Basic(Named, usize),
    /// Nothing but items of another type.
    Repeated(&'a Datatype),
    Pair([Named; 2]),
    Struct(&'a [super::Block], &'a [Datatype]),
}

impl<'a> Parts<'a> {
    /// The types within an item that is not basic, in order, each with its count. None is empty.
    pub(super) fn children(self, size: usize) -> Box<dyn Iterator<Item = (&'a Datatype, usize)> + 'a> {
        match self {
            Self::Basic(named, count) => Box::new([(named.datatype(), count)].into_iter()),
            Self::Repeated(old) => Box::new([(old, size / old.size)].into_iter()),
            Self::Pair(pair) => Box::new(pair.into_iter().map(|named| (named.datatype(), 1))),
            Self::Struct(blocks, types) => {
                let fields = types.iter().zip(blocks.iter().map(|block| block.len));
                Box::new(fields.filter(|(ty, len)| ty.size * len > 0))
            }
        }
    }
}

impl Datatype {
    /// The type must not be empty.
    pub(super) fn parts(&self) -> Parts<'_> {
        match self.element.map(|named| (named, named.kind())) {
            Some((named, ElementClass::Pair(value, index))) if self.size == named.size() => {
                return Parts::Pair([value, index]);
            }
            Some((_, ElementClass::Pair(..))) | None => {}
            Some((named, _)) => return Parts::Basic(named, self.size / named.size()),
        }
        match self.contents().expect("a named type is a single element") {
            TypeContents::Struct { blocks, types } => Parts::Struct(blocks, types),
            contents => Parts::Repeated(&contents.inputs()[0]),
        }
    }

    /// The whole items in `bytes` packed bytes, or `None` if they end inside one.
    #[inline]
    pub fn items_in(&self, bytes: usize) -> Option<usize> {
        match self.size {
            0 => (bytes == 0).then_some(0),
            size => bytes.is_multiple_of(size).then(|| bytes / size),
        }
    }

    /// The basic elements in the first `bytes` packed bytes, or `None` if they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, |ty| ty.size, |ty| ty.map().elements)
    }

    /// The packed bytes of the first `elements` basic elements, or `None` if there is no such number.
    pub fn bytes_of_elements(&self, elements: usize) -> Option<usize> {
        self.convert(elements, |ty| ty.map().elements, |ty| ty.size)
    }

    /// Takes the length of a prefix of an array of this type from one measure to another.
    fn convert(&self, mut amount: usize, from: fn(&Self) -> usize, to: fn(&Self) -> usize) -> Option<usize> {
        let (mut ty, mut converted) = (self, 0usize);
        while amount > 0 {
            converted = converted.checked_add(amount.checked_div(from(ty))?.checked_mul(to(ty))?)?;
            amount %= from(ty);
            if amount > 0 && ty.map().elements == 1 {
                return None;
            }
            for (child, count) in ty.parts().children(ty.size) {
                ty = child;
                let Some(beyond) = amount.checked_sub(count * from(child)) else { break };
                (amount, converted) = (beyond, converted.checked_add(count * to(child))?);
            }
        }
        Some(converted)
    }

    /// Calls `visit` for each run of one basic type in `count` items, with its number of elements.
    pub(super) fn for_each_basic(&self, count: usize, visit: &mut impl FnMut(Named, usize)) {
        if self.size == 0 {
            return;
        }
        match self.parts() {
            Parts::Basic(named, each) => visit(named, count * each),
            Parts::Repeated(old) => old.for_each_basic(count * (self.size / old.size), visit),
            _ => {
                let children: Vec<_> = self.parts().children(self.size).collect();
                for _ in 0..count {
                    children.iter().for_each(|(child, len)| child.for_each_basic(*len, visit));
                }
            }
        }
    }
}
