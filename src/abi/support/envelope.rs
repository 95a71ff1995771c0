//! Converters for the ranks and tags of messages, and for the roots of collectives.

use super::prelude::*;
use crate::base::Peer;
use crate::base::error::aside;
use crate::runtime::{Envelope, Pattern};

/// Where a message goes. `None` is `MPI_PROC_NULL`.
pub type Destination = Option<(Peer, Envelope)>;

/// Every tag that is not negative is valid.
#[inline(always)]
pub fn tag(value: i32, name: &str) -> Result<i32> {
    if value >= 0 { Ok(value) } else { Err(negative_tag(value, name)) }
}

#[cold]
fn negative_tag(value: i32, name: &str) -> Error {
    error!(Tag, "{name} is {value}, but must not be negative")
}

/// `None` is `MPI_ANY_TAG`.
#[inline(always)]
pub fn recv_tag(value: i32, name: &str) -> Result<Option<i32>> {
    if value == MPI_ANY_TAG { Ok(None) } else { tag(value, name).map(Some) }
}

/// `None` is `MPI_PROC_NULL`.
#[inline(always)]
pub fn partner(value: i32, comm: &Comm, name: &str) -> Result<Option<Rank>> {
    if value == MPI_PROC_NULL { Ok(None) } else { comm.target(value, name).map(Some) }
}

#[inline(always)]
pub fn dest(value: i32, tag: i32, comm: &Comm, name: &str) -> Result<Destination> {
    let Some(rank) = partner(value, comm, name)? else { return Ok(None) };
    Ok(Some((comm.peer(rank), Envelope { context: comm.context(), source: comm.rank(), tag })))
}

/// What a receive accepts. `None` is `MPI_PROC_NULL`.
#[inline(always)]
pub fn source(value: i32, tag: Option<i32>, comm: &Comm, name: &str) -> Result<Option<Pattern>> {
    let source = match value {
        MPI_ANY_SOURCE => None,
        MPI_PROC_NULL => return Ok(None),
        _ => Some(comm.target(value, name)?),
    };
    Ok(Some(Pattern { context: comm.context(), source, tag }))
}

/// What the argument `root` makes of this rank.
#[derive(Clone, Copy)]
pub enum RootRole {
    /// The root, which is one of the members unless they are the remote group.
    Root {
        member: bool,
    },
    Member(Rank),
    ProcNull,
}

impl RootRole {
    #[inline(always)]
    pub fn of(root: i32, comm: &Comm) -> Result<Self> {
        let (inter, size) = (comm.remote().is_some(), comm.targets().size());
        match root {
            MPI_ROOT if inter => Ok(Self::Root { member: false }),
            MPI_PROC_NULL if inter => Ok(Self::ProcNull),
            _ if root as usize >= size => {
                Err(aside(move || error!(Root, "root is {root}, but the ranks are 0 to {}", size - 1)))
            }
            _ if !inter && root as u32 == comm.rank().0 => Ok(Self::Root { member: true }),
            _ => Ok(Self::Member(Rank(root as u32))),
        }
    }
}
