//! How the ranks of a file come to one outcome.

use crate::base::{Error, Rank, Result};
use crate::coll::{Team, TeamGuard};
use crate::comm::values;
use crate::job::control::codec::{decode, encode};

/// Fails on every rank if it has on any. Those that had no error of their own get the first rank's.
///
/// No rank returns before all have called it.
pub async fn agree<T>(team: &Team, turn: &mut TeamGuard<'_>, mine: Result<T>) -> Result<T> {
    let mut report = mine.as_ref().err().map(encode).unwrap_or_default();
    let lens = values::allgather(turn, report.len(), team.size()).await?;
    let Some(first) = lens.iter().position(|&len| len > 0) else { return mine };
    report.resize(lens[first], 0);
    values::bcast(turn, &mut report, Rank::at(first)).await?;
    let theirs: Error = decode(&report).expect("all ranks encode errors alike");
    mine.and(Err(Error::new(theirs.class(), format_args!("on rank {first} of the file: {theirs}"))))
}
