//! How the ranks of a file come to one outcome.

use crate::base::{Error, Result};
use crate::coll::TeamGuard;
use crate::comm::values::first_error;

/// Fails on every rank if it has on any. Those that had no error of their own get the first rank's.
///
/// No rank returns before all have called it.
pub async fn agree<T>(guard: &mut TeamGuard<'_>, mine: Result<T>) -> Result<T> {
    let own = mine.as_ref().err().cloned();
    let Some((first, theirs)) = first_error(guard, own.as_ref()).await? else { return mine };
    mine.and(Err(Error::new(theirs.class(), format_args!("on rank {first} of the file: {theirs}"))))
}
