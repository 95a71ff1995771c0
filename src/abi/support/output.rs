//! How the values that a body returns reach the program's variables.
//!
//! A chapter may implement [`Output`] for its own objects, so that a body returns the object and the
//! entry point stores a new handle for it.

use super::c::MPI_UNDEFINED;
use crate::base::error::error;
use crate::base::{Error, Rank, Result};

/// A value that can be stored in a C variable of type `C`.
pub trait Output<C> {
    fn store(self, to: &mut C, name: &str) -> Result<()>;
}

#[cold]
fn too_large(value: i128, name: &str) -> Error {
    error!(ValueTooLarge, "{name} cannot hold {value}")
}

macro_rules! numbers {
    ($($rust:ty),*) => {$(
        impl<C: TryFrom<$rust>> Output<C> for $rust {
            #[inline(always)]
            fn store(self, to: &mut C, name: &str) -> Result<()> {
                *to = self.try_into().map_err(|_| too_large(self as i128, name))?;
                Ok(())
            }
        }
    )*};
}

numbers!(bool, i32, i64, u64, isize, usize);

impl Output<i32> for Rank {
    fn store(self, to: &mut i32, name: &str) -> Result<()> {
        self.index().store(to, name)
    }
}

/// `None` leaves the variable as it is.
impl<C, T: Output<C>> Output<C> for Option<T> {
    #[inline(always)]
    fn store(self, to: &mut C, name: &str) -> Result<()> {
        self.map_or(Ok(()), |value| value.store(to, name))
    }
}

/// A number that is stored as `MPI_UNDEFINED` if it is missing or does not fit.
pub struct OrUndefined(pub Option<usize>);

impl<C: TryFrom<usize> + From<i32>> Output<C> for OrUndefined {
    fn store(self, to: &mut C, _name: &str) -> Result<()> {
        *to = self.0.and_then(|number| number.try_into().ok()).unwrap_or(MPI_UNDEFINED.into());
        Ok(())
    }
}
