//! Plain values sent between the members of a communicator in the making.

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::error;
use crate::base::{Peer, Rank, Result};
use crate::coll::TeamGuard;
use crate::datatype::Buffer;
use crate::job::control::codec::{decode, encode};
use crate::p2p::{self, Mode};
use crate::runtime;
use crate::runtime::{Context, Envelope, Pattern};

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
    runtime::engine().name_of(peer).as_source()
}

/// Picks one of two proposals, alike on both sides of an intercommunicator.
pub fn common_context(a: Context, b: Context) -> Context {
    std::cmp::min_by_key(a, b, |&context| bytemuck::cast::<_, u64>(context))
}

/// Gives every member of this process's own group the root's values.
pub async fn bcast<T: Pod + Send + Sync>(
    turn: &mut TeamGuard<'_>,
    values: &mut [T],
    root: Rank,
) -> Result<()> {
    turn.bcast_values(values, root).await
}

/// Gives every member of this process's own group the value that the root alone has.
pub async fn bcast_serialized<T: Serialize + DeserializeOwned>(
    turn: &mut TeamGuard<'_>,
    value: Option<T>,
    root: Rank,
) -> Result<T> {
    let mut bytes = value.as_ref().map(encode).unwrap_or_default();
    let mut len = [bytes.len()];
    bcast(turn, &mut len, root).await?;
    bytes.resize(len[0], 0);
    bcast(turn, &mut bytes, root).await?;
    value.map_or_else(|| decoded(&bytes), Ok)
}

fn decoded<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode(bytes).ok_or_else(|| error!(NotSame, "another process is in a different call"))
}

/// Collects a value from each of the `size` members; on an intercommunicator, of the remote side.
pub async fn allgather<T: Pod + Send + Sync>(
    turn: &mut TeamGuard<'_>,
    mine: T,
    size: usize,
) -> Result<Vec<T>> {
    debug_assert_eq!(size, turn.team().targets().size());
    turn.allgather_value(mine).await
}

/// Collects a value from each of the `size` members of an intercommunicator's own side.
pub async fn local_allgather<T: Pod + Send + Sync>(
    turn: &mut TeamGuard<'_>,
    mine: T,
    size: usize,
) -> Result<Vec<T>> {
    debug_assert_eq!(size, turn.team().size());
    turn.intra_allgather_value(mine).await
}

/// Gives each member its value, and collects one from each.
pub async fn alltoall<T: Pod + Send + Sync>(turn: &mut TeamGuard<'_>, values: &[T]) -> Result<Vec<T>> {
    turn.alltoall_values(values).await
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
    pub async fn swap<T: Serialize + DeserializeOwned>(
        self,
        peer: Peer,
        source: Rank,
        ours: &T,
    ) -> Result<T> {
        let (ours, mut len) = (encode(ours), [0]);
        self.exchange(&[(peer, &[ours.len()])], &mut [(source, &mut len)]).await?;
        let mut theirs = vec![0; len[0]];
        self.exchange(&[(peer, &ours)], &mut [(source, &mut theirs)]).await?;
        decoded(&theirs)
    }

    /// Sends and receives all at once, so that no order of the lists can deadlock.
    pub async fn exchange<T: Pod>(
        self,
        sends: &[(Peer, &[T])],
        receives: &mut [(Rank, &mut [T])],
    ) -> Result<()> {
        let Self { context, tag, me } = self;
        let mut requests = Vec::with_capacity(sends.len() + receives.len());
        for (source, values) in receives {
            let pattern = Pattern { context, source: Some(*source), tag: Some(tag) };
            // SAFETY: the request is awaited below.
            requests.push(p2p::irecv(pattern, &unsafe { Buffer::of_mut(values).detach().clone() }));
        }
        for &(to, values) in sends {
            let envelope = Envelope { context, source: me, tag };
            // SAFETY: likewise, and a send only reads.
            requests.push(p2p::isend(
                to,
                envelope,
                &unsafe { Buffer::of(values).detach().clone() },
                Mode::Standard,
            ));
        }
        let mut outcome = Ok(());
        for request in requests {
            outcome = outcome.and(request.await.check());
        }
        outcome
    }
}
