//! A type signature in a few words, so that two processes can compare theirs.
//!
//! The words are polynomials in the sequence of basic types. Those of a sequence follow from those of its
//! parts, so a digest takes time in the size of the type's description, not of its data.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::signature::Parts;
use super::{Datatype, Named};

const PRIME: u64 = (1 << 61) - 1;
const BASE: u64 = 0x0b49_2b66_fbe9_8f27;
/// So many runs of one type are kept, to show the user.
const SHOWN: usize = 4;

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub struct Digest {
    /// Of the types' names, and of the ways in which they are stored.
    sums: [u64; 2],
    /// `BASE` to the power of `elements`.
    scale: u64,
    elements: u64,
    /// Whether it has `MPI_BYTE` or `MPI_PACKED`.
    untyped: bool,
    /// How it starts: positions in `Named::ALL`, each with a count. The unused ones count zero.
    start: [(u8, u64); SHOWN],
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum SignatureMatch {
    /// They are the same, or one is untyped.
    Good,
    /// Types differ that are stored alike here, as `MPI_INT` and `MPI_INT32_T` are.
    Synonymous,
    Bad,
}

fn multiply_add(a: u64, b: u64, c: u64) -> u64 {
    ((u128::from(a) * u128::from(b) + u128::from(c)) % u128::from(PRIME)) as u64
}

impl Digest {
    pub const EMPTY: Self =
        Self { sums: [0; 2], scale: 1, elements: 0, untyped: false, start: [(0, 0); SHOWN] };

    fn of(named: Named) -> Self {
        let stored = Named::ALL.iter().position(|other| other.kind() == named.kind()).unwrap_or_default();
        let mut start = Self::EMPTY.start;
        start[0] = (named as u8, 1);
        let untyped = matches!(named, Named::Byte | Named::Packed);
        Self { sums: [named as u64 + 1, stored as u64 + 1], scale: BASE, elements: 1, untyped, start }
    }

    fn shown(&self) -> impl Iterator<Item = (u8, u64)> {
        self.start.into_iter().take_while(|run| run.1 > 0)
    }

    fn is_all_shown(&self) -> bool {
        self.shown().map(|run| run.1).sum::<u64>() == self.elements
    }

    fn then(self, next: Self) -> Self {
        let (mut start, mut used) = (self.start, self.shown().count());
        for (named, count) in next.shown().take_while(|_| self.is_all_shown()) {
            match start[..used].last_mut() {
                Some(last) if last.0 == named => last.1 += count,
                _ if used == SHOWN => break,
                _ => (start[used], used) = ((named, count), used + 1),
            }
        }
        Self {
            sums: [0, 1].map(|at| multiply_add(self.sums[at], next.scale, next.sums[at])),
            scale: multiply_add(self.scale, next.scale, 0),
            elements: self.elements + next.elements,
            untyped: self.untyped || next.untyped,
            start,
        }
    }

    fn times(self, count: usize) -> Self {
        match count {
            0 => Self::EMPTY,
            1 => self,
            _ if count % 2 == 1 => self.times(count - 1).then(self),
            _ => self.then(self).times(count / 2),
        }
    }

    pub fn is_untyped(&self) -> bool {
        self.untyped
    }

    pub fn compare(&self, other: &Self) -> SignatureMatch {
        match [0, 1].map(|at| self.sums[at] == other.sums[at]) {
            _ if self.untyped || other.untyped => SignatureMatch::Good,
            [true, _] => SignatureMatch::Good,
            [_, true] => SignatureMatch::Synonymous,
            _ => SignatureMatch::Bad,
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |named: u8| Named::ALL.get(usize::from(named)).map_or("?", |named| named.name());
        let shown: Vec<_> = self.shown().map(|(named, count)| format!("{count} {}", name(named))).collect();
        match self.elements {
            0 => f.write_str("nothing"),
            _ if self.is_all_shown() => f.write_str(&shown.join(", ")),
            elements => write!(f, "{}, ... ({elements} elements)", shown.join(", ")),
        }
    }
}

impl Datatype {
    /// The digest of `count` items, whose size must not overflow.
    pub fn digest(&self, count: usize) -> Digest {
        if self.size == 0 || count == 0 {
            return Digest::EMPTY;
        }
        match self.parts() {
            Parts::Basic(named, each) => Digest::of(named).times(each * count),
            parts => {
                let children = parts.children(self.size).map(|(child, len)| child.digest(len));
                children.fold(Digest::EMPTY, Digest::then).times(count)
            }
        }
    }

    /// The digest of the first `bytes` packed bytes of an array, or `None` if they end inside an element.
    pub fn digest_of_bytes(&self, bytes: usize) -> Option<Digest> {
        if bytes == 0 {
            return Some(Digest::EMPTY);
        }
        let (mut digest, mut rest) = (self.digest(bytes.checked_div(self.size)?), bytes % self.size);
        if rest > 0 && self.map().elements == 1 {
            return None;
        }
        for (child, len) in self.parts().children(self.size) {
            if rest == 0 {
                break;
            }
            let taken = rest.min(len * child.size);
            (digest, rest) = (digest.then(child.digest_of_bytes(taken)?), rest - taken);
        }
        Some(digest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::datatype::{Block, TypeContents};

    fn record(fields: Vec<(Datatype, usize)>) -> Datatype {
        let blocks = fields.iter().map(|field| Block { len: field.1, displacement: 0 }).collect();
        let types = fields.into_iter().map(|field| field.0).collect();
        Datatype::new(TypeContents::Struct { blocks, types }).unwrap()
    }

    fn any_type() -> impl Strategy<Value = Datatype> {
        let named = [Named::Int, Named::Float, Named::Short, Named::TwoInt, Named::DoubleInt];
        let leaves = prop::sample::select(named.to_vec()).prop_map(|named| named.datatype().clone());
        leaves.prop_recursive(3, 12, 3, |ty| prop::collection::vec((ty, 0..4usize), 1..4).prop_map(record))
    }

    #[test]
    fn order_names_and_storage_all_count() {
        let of =
            |named: &[Named]| record(named.iter().map(|it| (it.datatype().clone(), 2)).collect()).digest(3);
        let given = of(&[Named::Int, Named::Float]);
        assert_eq!(given.compare(&of(&[Named::Int, Named::Float])), SignatureMatch::Good);
        assert_eq!(given.compare(&of(&[Named::Float, Named::Int])), SignatureMatch::Bad);
        assert_eq!(given.compare(&of(&[Named::Int32, Named::Real])), SignatureMatch::Synonymous);
        assert_eq!(given.compare(&of(&[Named::Packed])), SignatureMatch::Good);
        assert_eq!(given.to_string(), "2 MPI_INT, 2 MPI_FLOAT, 2 MPI_INT, 2 MPI_FLOAT, ... (12 elements)");
    }

    proptest! {
        #![proptest_config(crate::base::seeded(64))]

        #[test]
        fn a_prefix_has_the_digest_of_its_elements(ty in any_type()) {
            let mut elements = Vec::new();
            ty.for_each_basic(3, &mut |named, count| elements.extend(std::iter::repeat_n(named, count)));
            let (mut digest, mut bytes) = (Digest::EMPTY, 0);
            for named in elements {
                prop_assert_eq!(ty.digest_of_bytes(bytes + 1), None);
                (digest, bytes) = (digest.then(Digest::of(named)), bytes + named.size());
                prop_assert_eq!(ty.digest_of_bytes(bytes), Some(digest));
            }
            prop_assert_eq!(ty.digest(3), digest);
        }
    }
}
