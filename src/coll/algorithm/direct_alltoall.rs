//! All-to-all exchanges: dealt on a board where one crew holds the team, and else by messages.

use crate::base::{Rank, Result};
use crate::coll::TeamGuard;
use crate::coll::blocks::Blocks;
use crate::coll::bytes::{Staged, part, piece, pieces, transfer};
use crate::coll::crew::Readers;
use crate::coll::exchange::messenger::Wire;
use crate::coll::hierarchy::Subgroup;
use crate::coll::team::traversal::{Climb, Work};
use crate::datatype::{Buffer, Named, Op, Reducer};
use crate::job::tuning::Collective;
use crate::runtime::scramble;

/// Up to this size, blocks in a team of several crews are forwarded in bundles.
const BUNDLED: usize = 256;

/// But not among so few ranks on several nodes, where a second hop costs more than all their messages.
const FEW: usize = 4;

/// Up to this size, blocks for other nodes travel through the nodes' leaders.
const THROUGH_LEADERS: usize = 1 << 10;

/// The most bytes of such blocks that one node may have.
const LEADERS_ROOM: usize = 16 << 20;

/// The ranks that one rank exchanges messages with at a time.
const WINDOW: usize = 32;

/// In place, they are fewer if the copies of their blocks would take more than this.
const COPIES: usize = 4 << 20;

/// Up to so many ranks on one node, and on several, empty messages cost less than a reduction that could spare them.
const SEND_EMPTY: [usize; 2] = [WINDOW, 8];

/// What an exchange does about an empty block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Empty {
    /// It is a message like any other, so its receiver compares the sizes.
    Sent,
    /// Its two ranks are known to agree, so it costs nothing.
    Skipped,
}

impl TeamGuard<'_> {
    /// Finds out whether the two ranks of each block agree that it is empty, where that is worth a reduction. Each rank
    /// adds a hash for each block that it sends and subtracts one for each that it expects, so then the sum is zero.
    pub async fn empty_blocks(&mut self, send: &Blocks<'_>, receive: &Blocks<'_>) -> Result<Empty> {
        let (me, size) = (self.team.rank().index(), self.team.size());
        if size <= SEND_EMPTY[1] || size <= SEND_EMPTY[0] && self.team.nodes() == 1 {
            return Ok(Empty::Sent);
        }
        let hash = |block: Buffer<'_>, from: usize, to: usize| {
            if block.is_empty() { 0 } else { scramble((from * size + to) as u64) }
        };
        let mut sum = (0..size).fold(0_u64, |sum, other| {
            sum.wrapping_add(hash(send.get(other), me, other)).wrapping_sub(hash(
                receive.get(other),
                other,
                me,
            ))
        });
        // SAFETY: `sum` is left alone until the reduction has ended.
        let result = unsafe { Buffer::bytes((&raw mut sum).cast(), size_of_val(&sum)) };
        let reducer = Reducer::new(Op::Sum, Named::Uint64.datatype())?;
        self.local_allreduce(None, &result, &reducer).await?;
        Ok(if sum == 0 { Empty::Skipped } else { Empty::Sent })
    }

    /// Exchanges blocks of `each` bytes within this rank's own group. Without `send`, in place.
    #[inline(always)]
    pub async fn local_alltoall(
        &mut self,
        send: Option<&Buffer<'_>>,
        receive: &Buffer<'_>,
        each: usize,
    ) -> Result<()> {
        let me = self.team.rank();
        let block = |all, rank: Rank| Buffer::slice(all, rank.index() * each, each);
        if self.team.size() == 1 {
            send.inspect(|send| transfer(receive, send));
            return Ok(());
        }
        let work = Work::moving(Collective::Alltoall, each);
        // In place, a rank would overwrite what the others have yet to read.
        if self.pulled(work, send, |rank| Some((me.index() * each, block(receive, rank)))).await? {
            send.inspect(|send| transfer(&block(receive, me), &block(send, me)));
            return Ok(());
        }
        let mut climb = self.climb(work);
        climb.start().await?;
        let Some(level) = climb.ladder.flat() else {
            Box::pin(beyond_one_crew(&mut climb, send, receive, each)).await?;
            return climb.end().await;
        };
        let (crew, members) = (&mut climb.crews[level.crew], &level.rung.members);
        let cell = crew.cell(climb.choice.fragment).min(each);
        if crew.board().is_none() && cell < each {
            // Letters would copy each cell twice more, and take a round for it. Empty ones compare the calls.
            crew.report_to(Readers::All).await?;
            Box::pin(even_pairwise(climb.wire, send, receive, each)).await?;
            return climb.end().await;
        }
        for index in 0..pieces(each, cell) {
            let share = |all, rank| part(&block(all, rank), piece(each, cell, index));
            crew.deal(cell, |member, sheet| sheet.put(0, &share(send.unwrap_or(receive), members[member])))
                .await?;
            if let Some(send) = send {
                transfer(&share(receive, me), &share(send, me));
            }
            for member in crew.others() {
                transfer(&share(receive, members[member]), &crew.take_cell(member, cell).await?);
            }
            crew.next_round();
        }
        climb.end().await
    }
}

/// Whether leaders have room for their nodes' blocks, and send fewer messages than their ranks would.
fn suits_leaders(leaders: &Subgroup, size: usize, each: usize) -> bool {
    let widest = leaders.bounds.windows(2).map(|node| node[1] - node[0]).max().unwrap_or(0);
    let fewer = each > BUNDLED || leaders.members.len() <= widest * size.ilog2() as usize;
    widest > 1 && fewer && each <= THROUGH_LEADERS && widest * size * each <= LEADERS_ROOM
}

async fn beyond_one_crew(
    climb: &mut Climb<'_>,
    send: Option<&Buffer<'_>>,
    receive: &Buffer<'_>,
    each: usize,
) -> Result<()> {
    let (wire, leaders) = (climb.wire, climb.ladder.leaders());
    if leaders.is_some_and(|leaders| suits_leaders(leaders, wire.group.size(), each)) {
        climb.wire = wire.keyed(1 << 28);
        return climb.exchange_through_leaders(send.unwrap_or(receive), receive, each).await;
    }
    if each <= BUNDLED && (leaders.is_none() || wire.group.size() > FEW) {
        // A bundle may be as long as the block of a rank that has another size.
        return bruck(wire.keyed(1 << 29), send.unwrap_or(receive), receive, each).await;
    }
    even_pairwise(wire, send, receive, each).await
}

async fn even_pairwise(
    wire: Wire<'_>,
    send: Option<&Buffer<'_>>,
    receive: &Buffer<'_>,
    each: usize,
) -> Result<()> {
    let blocks = |all| Blocks::Even { all: Buffer::clone(all), each };
    pairwise(wire, send.map(blocks).as_ref(), &blocks(receive), Empty::Sent).await
}

/// Bruck's algorithm: in step `k`, blocks whose distance to go has bit `k` set move that far.
async fn bruck(wire: Wire<'_>, send: &Buffer<'_>, receive: &Buffer<'_>, each: usize) -> Result<()> {
    let (me, size) = (wire.envelope.source.index(), wire.group.size());
    let block = |all, index: usize| Buffer::slice(all, index * each, each);
    let (held, outgoing, incoming) =
        (Staged::new(size * each)?, Staged::new(size * each)?, Staged::new(size * each)?);
    let (held, outgoing, incoming) = (held.buffer(), outgoing.buffer(), incoming.buffer());
    (0..size).for_each(|distance| transfer(&block(held, distance), &block(send, (me + distance) % size)));
    for hop in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&hop| hop < size) {
        let moving = || (0..size).filter(|distance| distance & hop != 0).enumerate();
        moving().for_each(|(index, distance)| transfer(&block(outgoing, index), &block(held, distance)));
        let (len, to, from) = (moving().count() * each, (me + hop) % size, (me + size - hop) % size);
        let (bundle, arrival) = (outgoing.slice(0, len), incoming.slice(0, len));
        wire.swap(Some((Rank::at(to), &bundle)), Some((Rank::at(from), &arrival))).await?;
        moving().for_each(|(index, distance)| transfer(&block(held, distance), &block(incoming, index)));
    }
    (0..size).for_each(|distance| {
        transfer(&block(receive, (me + size - distance) % size), &block(held, distance))
    });
    Ok(())
}

/// Exchanges blocks of any size within a group, with a window of partners at a time.
pub async fn pairwise(
    wire: Wire<'_>,
    send: Option<&Blocks<'_>>,
    receive: &Blocks<'_>,
    empty: Empty,
) -> Result<()> {
    let (me, size) = (wire.envelope.source.index(), wire.group.size());
    let mut outcome = send.map_or(Ok(()), |send| receive.fit().deliver(&receive.get(me), &send.get(me)));
    let longest_copy = (0..size).filter(|_| send.is_none()).map(|rank| receive.get(rank).len()).max();
    // Windows may differ between ranks: the earliest step that is not over is in those of both partners.
    let window = (COPIES / longest_copy.unwrap_or(0).max(1)).clamp(1, WINDOW);
    for first in (0..size).step_by(window) {
        // In step `s`, the ranks that sum to `s` are partners, so a block has left before it is replaced.
        let steps = first..size.min(first + window);
        let partners: Vec<_> =
            steps.map(|step| (step + size - me) % size).filter(|&other| other != me).collect();
        let in_place = partners.iter().filter(|_| send.is_none());
        let copies =
            in_place.map(|&other| Staged::copy_of(&receive.get(other))).collect::<Result<Vec<_>>>()?;
        let outgoing = |(index, &other): (usize, &usize)| {
            (Rank::at(other), send.map_or_else(|| copies[index].buffer().clone(), |send| send.get(other)))
        };
        let travels = |(_, block): &(Rank, Buffer<'_>)| empty == Empty::Sent || !block.is_empty();
        let sends = Vec::from_iter(partners.iter().enumerate().map(outgoing).filter(travels));
        let receives = Vec::from_iter(
            partners.iter().map(|&other| (Rank::at(other), receive.get(other))).filter(travels),
        );
        outcome = outcome.and(wire.exchange(sends, receives, receive.fit()).await);
    }
    outcome
}
