//! Plain values sent between the members of a communicator in the making.

use bytemuck::Pod;
use serde::{Serialize, de::DeserializeOwned};

use crate::base::{Error, Peer, Rank, Result, error};
use crate::coll::TeamGuard;
use crate::job::control::codec::{decode, encode};
use crate::p2p::OwnedRequests;
use crate::runtime::{Context, Envelope, Pattern, engine};

/// What constructors send messages for. Each purpose has a context apart from the program's.
#[derive(Clone, Copy)]
pub enum Purpose {
    Subgroup,
    Bridge,
    Edges,
}

impl Purpose {
    pub fn within(self, context: Context) -> Context {
        const CONSTRUCTORS: u64 = 3;
        context.part(CONSTRUCTORS).derive(self as u64)
    }
}

/// Stands for a process in an envelope where no communicator gives it a rank.
pub fn source(peer: Peer) -> Rank {
    engine().name_of(peer).as_source()
}

/// Picks one of two proposals, alike on both sides of an intercommunicator.
pub fn common_context(a: Context, b: Context) -> Context {
    std::cmp::min_by_key(a, b, |&context| bytemuck::cast::<_, u64>(context))
}

/// Gives every member of this process's own group the value that the root alone has.
pub async fn bcast_serialized<T: Serialize + DeserializeOwned>(
    guard: &mut TeamGuard<'_>,
    value: Option<T>,
    root: Rank,
) -> Result<T> {
    let mut bytes = value.as_ref().map(encode).unwrap_or_default();
    let mut len = [bytes.len()];
    guard.bcast_values(&mut len, root).await?;
    bytes.resize(len[0], 0);
    guard.bcast_values(&mut bytes, root).await?;
    value.map_or_else(|| decoded(&bytes), Ok)
}

fn decoded<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode(bytes).ok_or_else(|| error!(NotSame, "another process is in a different call"))
}

/// The first member whose outcome is an error, and that error. No member returns before all have called it.
pub async fn first_error(guard: &mut TeamGuard<'_>, mine: Option<&Error>) -> Result<Option<(Rank, Error)>> {
    let mut bytes = mine.map(encode).unwrap_or_default();
    let lens = guard.allgather_value(bytes.len()).await?;
    let Some(first) = lens.iter().position(|&len| len > 0) else { return Ok(None) };
    bytes.resize(lens[first], 0);
    guard.bcast_values(&mut bytes, Rank::at(first)).await?;
    Ok(Some((Rank::at(first), decoded(&bytes)?)))
}

/// Where messages between constructors match, and the source that this process's carry.
#[derive(Clone, Copy)]
pub struct Messenger {
    pub context: Context,
    pub tag: i32,
    pub me: Rank,
}

impl Messenger {
    /// Gives a process a value, and takes one from it.
    pub async fn swap<T: Serialize + DeserializeOwned>(self, to: Peer, from: Rank, ours: &T) -> Result<T> {
        let ours = encode(ours);
        let len = self.exchange(&[(to, &[ours.len()])], &[(from, 1)]).await?[0];
        decoded(&self.exchange(&[(to, &ours)], &[(from, len)]).await?)
    }

    /// Sends, and receives so many values from each source, all at once, so that no order of the lists can deadlock.
    /// Returns the values in the order of `from`.
    pub async fn exchange<T: Pod>(self, to: &[(Peer, &[T])], from: &[(Rank, usize)]) -> Result<Vec<T>> {
        let Self { context, tag, me } = self;
        let incoming = from.iter().map(|(_, count)| count * size_of::<T>()).sum();
        let (mut bytes, mut end) = (vec![0; incoming], 0);
        to.iter().for_each(|(_, values)| bytes.extend_from_slice(bytemuck::cast_slice(values)));
        let mut requests = OwnedRequests::new(bytes.into());
        let mut next = |count| {
            let start = end;
            end += count * size_of::<T>();
            start..end
        };
        for &(source, count) in from {
            requests.receive(Pattern { context, source: Some(source), tag: Some(tag) }, next(count));
        }
        for &(peer, values) in to {
            requests.send(peer, Envelope { context, source: me, tag }, next(values.len()));
        }
        let (mut bytes, outcome) = requests.finish().await;
        let received = bytes.as_slice()[..incoming].chunks(size_of::<T>());
        outcome.map(|()| received.map(bytemuck::pod_read_unaligned).collect())
    }
}
