//! Datatypes against a naive model, and reductions against plain arithmetic.

mod layouts;
mod model;
mod numbers;
mod reductions;

pub use model::{Model, datatypes};

use super::{Datatype, Named, TypeContents};
pub use crate::base::seeded;

fn named(named: Named) -> Datatype {
    named.datatype().clone()
}

fn committed(contents: TypeContents) -> Datatype {
    let ty = Datatype::new(contents).unwrap();
    ty.commit();
    ty
}

/// Bytes with no short period.
fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut state = seed;
    let next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    std::iter::repeat_with(next).take(len).collect()
}
