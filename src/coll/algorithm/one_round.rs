//! Barrier, bcast, allreduce, allgather and alltoall in one round on a board: each member posts, and reads the others.
//!
//! - **Source:** the flat algorithms on shared memory, with a slot for each member.
//! - **Chosen** whenever the restrictions allow. Most calls of most programs are such, and for them the general
//!   algorithms cost more than the cache lines that cross. These post exactly what those would, so each rank chooses
//!   for itself.
//! - **Restrictions:** contiguous data of one fragment, on a team that is one subgroup and has its board.
//! - **Cost:** one post, and p − 1 reads. Up to 40 bytes, each is one cache line.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll};

use crate::base::copy::{copy, copy_prefetched};
use crate::base::counters::{Counter, count};
use crate::base::{Rank, Result};
use crate::coll::blocks::{Blocks, Role};
use crate::coll::bytes::PostWriter;
use crate::coll::exchange::board::Board;
use crate::coll::exchange::rounds::Exchange;
use crate::coll::select::params::CallParams;
use crate::coll::team::guard::TeamGuard;
use crate::coll::team::state::Team;
use crate::coll::team::traversal::FlatLevel;
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::{Algorithm, Collective};
use crate::runtime::engine;

/// The polls for which a member keeps its CPU while only those on others are missing: about three context switches.
const POLLS_BEFORE_YIELD: u32 = 64;
/// Keeping it saves each CPU one switch in a round, which among more ranks for each is not worth finding out.
const FEW_RANKS_A_CPU: usize = 8;

/// What one rank does in the round. Members are named by their index in the subgroup.
///
/// The `unsafe` methods are called only with the members of the team that the value was made for, and in this order:
/// `write` and `meanwhile`, `read` for each other member that posts, and `end`. A post has `len` bytes, and stays until
/// `end` has returned.
trait OneRound: Send + Unpin {
    fn params(&self) -> CallParams;

    /// The bytes of each post, unless that takes more than one round.
    #[inline(always)]
    fn len(&self, flat: &FlatLevel<'_>) -> Option<usize> {
        Some(self.params().bytes).filter(|&bytes| bytes <= flat.choice.fragment)
    }

    /// The only rank that posts, if not all do.
    #[inline(always)]
    fn root(&self) -> Option<Rank> {
        None
    }

    unsafe fn write(&self, _members: &[Rank], _me: usize, _post: &mut PostWriter<'_>) {}

    /// Work of its own, for while the posts are on their way.
    unsafe fn meanwhile(&self, _rank: Rank) {}

    unsafe fn read(&self, _flat: &mut FlatLevel<'_>, _member: usize, _post: *mut u8) {}

    unsafe fn end(&self, _flat: &mut FlatLevel<'_>) -> Result<()> {
        Ok(())
    }
}

/// The future of a collective, if it takes one round.
#[inline(always)]
fn start<'a, C: OneRound>(guard: &'a mut TeamGuard<'_>, collective: C) -> Option<UnderWay<'a, C>> {
    let team = guard.team();
    let (flat, len) = guard.flat_level(
        collective.params(),
        #[inline(always)]
        |flat| collective.len(flat),
    )?;
    Some(UnderWay { team, collective, flat, len, next: None, polls: POLLS_BEFORE_YIELD })
}

/// Not a `poll_fn`, which is called rather than inlined, and then keeps all this in memory.
struct UnderWay<'a, C> {
    team: &'a Team,
    collective: C,
    flat: FlatLevel<'a>,
    len: usize,
    /// The member to read next, once this one has posted.
    next: Option<usize>,
    polls: u32,
}

impl<C: OneRound> Future for UnderWay<'_, C> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        let outcome = match this.advance() {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => match this.team.take_failure() {
                Some(error) => Err(error),
                None => {
                    if engine().is_oversubscribed() && this.polls > 0 && should_keep_cpu(this.flat.exchange) {
                        this.polls -= 1;
                        context.waker().wake_by_ref();
                    }
                    return Poll::Pending;
                }
            },
        };
        if outcome.is_err() {
            this.flat.exchange.abandon();
            this.team.note_failure();
        }
        this.flat.exchange.finish();
        // Polled again, it must not go on with the posts of a round that has ended.
        this.next = None;
        // Any step that follows starts a new wait.
        context.waker().wake_by_ref();
        count(Counter::FlatCollectives);
        count(Counter::OneRound);
        Poll::Ready(outcome)
    }
}

impl<C: OneRound> UnderWay<'_, C> {
    #[inline(always)]
    fn advance(&mut self) -> Poll<Result<()>> {
        let Self { collective, flat, next, .. } = self;
        let (me, members, len) = (flat.exchange.me(), &flat.level.subgroup.members[..], self.len);
        let root = collective.root();
        let posts = |member: usize| root.is_none_or(|root| root == members[member]);
        let mut member = match *next {
            Some(member) => member,
            None if posts(me) => {
                if !board(flat.exchange).try_post(
                    flat.header,
                    len,
                    #[inline(always)]
                    // SAFETY: this function keeps the order that `OneRound` asks for.
                    |post| unsafe { collective.write(members, me, post) },
                ) {
                    return Poll::Pending;
                }
                flat.exchange.wake();
                // SAFETY: as above.
                unsafe { collective.meanwhile(members[me]) };
                0
            }
            None => 0,
        };
        if root.is_none() && members.len() > 2 {
            board(flat.exchange).prefetch_posts(member);
        }
        while member < members.len() {
            if member != me && posts(member) {
                let Some(post) = board(flat.exchange).try_read(member, len) else {
                    *next = Some(member);
                    return Poll::Pending;
                };
                if post.header != flat.header || post.len != len {
                    return Poll::Ready(Err(flat.exchange.mismatch(flat.header, post.header, member)));
                }
                // SAFETY: as above, and the post has `len` bytes.
                unsafe { collective.read(flat, member, post.data) };
            }
            member += 1;
        }
        // SAFETY: as above, and the round has not been left.
        Poll::Ready(unsafe { collective.end(flat) })
    }
}

#[inline(never)]
fn should_keep_cpu(exchange: &mut Exchange) -> bool {
    engine().job().locality.ranks_per_cpu() <= FEW_RANKS_A_CPU && board(exchange).is_last_on_cpu()
}

#[inline(always)]
fn board(exchange: &mut Exchange) -> &mut Board {
    exchange.board().expect("a flat level has a board")
}

/// The start of a contiguous [`Buffer`] whose length has been checked.
#[derive(Clone, Copy)]
struct Contiguous<'a>(*mut u8, PhantomData<&'a Buffer<'a>>);

// SAFETY: as a `Buffer` is.
unsafe impl Send for Contiguous<'_> {}

impl<'a> Contiguous<'a> {
    #[inline(always)]
    fn of(buffer: &'a Buffer<'_>, len: usize) -> Option<Self> {
        buffer.as_contiguous().filter(|_| buffer.len() == len).map(|start| Self(start, PhantomData))
    }

    /// A block for every rank of a team, and the bytes of each.
    #[inline(always)]
    fn of_blocks(blocks: &'a Blocks<'_>, team: &Team) -> Option<(Self, usize)> {
        let Blocks::Even { all, each } = blocks else { return None };
        // No size that wraps fits one round.
        Some((Self::of(all, each.wrapping_mul(team.size()))?, *each))
    }

    #[inline(always)]
    fn block(self, rank: Rank, each: usize) -> Self {
        Self(self.0.wrapping_add(rank.index().wrapping_mul(each)), PhantomData)
    }

    /// # Safety
    /// It has `len` bytes.
    #[inline(always)]
    unsafe fn buffer(self, len: usize) -> Buffer<'a> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::bytes(self.0, len) }
    }
}

#[inline(always)]
pub fn barrier(guard: &mut TeamGuard<'_>) -> Option<impl Future<Output = Result<()>> + Send> {
    start(guard, Barrier)
}

struct Barrier;

impl OneRound for Barrier {
    #[inline(always)]
    fn params(&self) -> CallParams {
        CallParams::new(Collective::Barrier, 0)
    }
}

#[inline(always)]
pub fn bcast(
    guard: &mut TeamGuard<'_>,
    role: &Role<Buffer<'_>, Buffer<'_>>,
) -> Option<impl Future<Output = Result<()>> + Send> {
    let (root, data) = match role {
        Role::Root(data, _) => (guard.team().rank(), data),
        Role::Member(root, data) => (*root, data),
        Role::ProcNull => return None,
    };
    start(guard, Bcast { data: Contiguous::of(data, data.len())?, len: data.len(), root })
}

/// `data` and the post both have `len` bytes.
struct Bcast<'a> {
    data: Contiguous<'a>,
    len: usize,
    root: Rank,
}

impl OneRound for Bcast<'_> {
    #[inline(always)]
    fn params(&self) -> CallParams {
        CallParams::new(Collective::Bcast, self.len).rooted(self.root)
    }

    #[inline(always)]
    fn root(&self) -> Option<Rank> {
        Some(self.root)
    }

    #[inline(always)]
    unsafe fn write(&self, _: &[Rank], _: usize, post: &mut PostWriter<'_>) {
        // SAFETY: by the lengths that the type states.
        post.put(0, &unsafe { self.data.buffer(self.len) });
    }

    #[inline(always)]
    unsafe fn read(&self, _: &mut FlatLevel<'_>, _: usize, post: *mut u8) {
        // SAFETY: by the lengths that the type states.
        unsafe { copy_prefetched(self.data.0, post, self.len) }
    }
}

#[inline(always)]
pub fn allreduce<'a>(
    guard: &'a mut TeamGuard<'_>,
    mine: Option<&'a Buffer<'_>>,
    result: &'a Buffer<'_>,
    reducer: &'a Reducer,
) -> Option<impl Future<Output = Result<()>> + Send> {
    let (mine, len) = (mine.unwrap_or(result), result.len());
    start(
        guard,
        Allreduce { mine: Contiguous::of(mine, len)?, result: Contiguous::of(result, len)?, len, reducer },
    )
}

/// `mine`, `result` and the posts all have `len` bytes.
struct Allreduce<'a> {
    mine: Contiguous<'a>,
    result: Contiguous<'a>,
    len: usize,
    reducer: &'a Reducer,
}

impl OneRound for Allreduce<'_> {
    #[inline(always)]
    fn params(&self) -> CallParams {
        CallParams::reducing(Collective::Allreduce, self.len, self.reducer)
    }

    #[inline(always)]
    fn len(&self, flat: &FlatLevel<'_>) -> Option<usize> {
        (self.len <= flat.choice.fragment && flat.choice.algorithm == Algorithm::Direct).then_some(self.len)
    }

    #[inline(always)]
    unsafe fn write(&self, _: &[Rank], _: usize, post: &mut PostWriter<'_>) {
        // SAFETY: by the lengths that the type states.
        post.put(0, &unsafe { self.mine.buffer(self.len) });
    }

    #[inline(always)]
    unsafe fn read(&self, flat: &mut FlatLevel<'_>, member: usize, post: *mut u8) {
        if flat.level.subgroup.members.len() > 2 {
            return flat.exchange.operands.set(member, post);
        }
        let (left, right) = if member == 0 { (post, self.mine.0) } else { (self.mine.0, post) };
        // SAFETY: by the lengths that the type states.
        unsafe { self.reducer.combine(self.result.0, left, right, self.len) }
    }

    #[inline(always)]
    unsafe fn end(&self, flat: &mut FlatLevel<'_>) -> Result<()> {
        if flat.level.subgroup.members.len() <= 2 {
            return Ok(());
        }
        flat.exchange.operands.set(flat.exchange.me(), self.mine.0);
        // SAFETY: `read` has set each other operand in this round, and all have the length that the type states.
        unsafe {
            flat.level.tree.reduce(self.reducer, &mut flat.exchange.operands, &self.result.buffer(self.len))
        }
    }
}

#[inline(always)]
pub fn allgather<'a>(
    guard: &'a mut TeamGuard<'_>,
    mine: Option<&'a Buffer<'_>>,
    blocks: &'a Blocks<'_>,
) -> Option<impl Future<Output = Result<()>> + Send> {
    let (all, each) = Contiguous::of_blocks(blocks, guard.team())?;
    let mine = mine.map_or(Some(all.block(guard.team().rank(), each)), |mine| Contiguous::of(mine, each))?;
    start(guard, Allgather { mine, all, each })
}

/// `mine`, each rank's block of `all` and the posts have `each` bytes.
struct Allgather<'a> {
    mine: Contiguous<'a>,
    all: Contiguous<'a>,
    each: usize,
}

impl OneRound for Allgather<'_> {
    #[inline(always)]
    fn params(&self) -> CallParams {
        CallParams::new(Collective::Allgather, self.each)
    }

    #[inline(always)]
    unsafe fn write(&self, _: &[Rank], _: usize, post: &mut PostWriter<'_>) {
        // SAFETY: by the lengths that the type states.
        post.put(0, &unsafe { self.mine.buffer(self.each) });
    }

    #[inline(always)]
    unsafe fn meanwhile(&self, rank: Rank) {
        let own = self.all.block(rank, self.each).0;
        if own != self.mine.0 {
            // SAFETY: by the lengths that the type states.
            unsafe { copy(own, self.mine.0, self.each) }
        }
    }

    #[inline(always)]
    unsafe fn read(&self, flat: &mut FlatLevel<'_>, member: usize, post: *mut u8) {
        // SAFETY: by the lengths that the type states.
        unsafe {
            copy_prefetched(self.all.block(flat.level.subgroup.members[member], self.each).0, post, self.each)
        }
    }
}

#[inline(always)]
pub fn alltoall<'a>(
    guard: &'a mut TeamGuard<'_>,
    send: Option<&'a Blocks<'_>>,
    receive: &'a Blocks<'_>,
) -> Option<impl Future<Output = Result<()>> + Send> {
    let (send, sent) = Contiguous::of_blocks(send.unwrap_or(receive), guard.team())?;
    let (receive, each) = Contiguous::of_blocks(receive, guard.team())?;
    start(guard, (sent == each).then_some(Alltoall { send, receive, each })?)
}

/// Each rank's block of `send` and `receive` has `each` bytes, and a post has such a cell for each other member.
struct Alltoall<'a> {
    send: Contiguous<'a>,
    receive: Contiguous<'a>,
    each: usize,
}

impl OneRound for Alltoall<'_> {
    #[inline(always)]
    fn params(&self) -> CallParams {
        CallParams::new(Collective::Alltoall, self.each)
    }

    #[inline(always)]
    fn len(&self, flat: &FlatLevel<'_>) -> Option<usize> {
        let cells = flat.level.subgroup.members.len() - 1;
        (self.each <= flat.exchange.cell(flat.choice.fragment)).then(|| cells * self.each)
    }

    #[inline(always)]
    unsafe fn write(&self, members: &[Rank], me: usize, post: &mut PostWriter<'_>) {
        for cell in 0..members.len() - 1 {
            let block = self.send.block(members[cell + usize::from(cell >= me)], self.each);
            // SAFETY: by the lengths that the type states.
            post.put(cell * self.each, &unsafe { block.buffer(self.each) });
        }
    }

    #[inline(always)]
    unsafe fn meanwhile(&self, rank: Rank) {
        if self.send.0 != self.receive.0 {
            // SAFETY: by the lengths that the type states.
            unsafe {
                copy(self.receive.block(rank, self.each).0, self.send.block(rank, self.each).0, self.each)
            }
        }
    }

    #[inline(always)]
    unsafe fn read(&self, flat: &mut FlatLevel<'_>, member: usize, post: *mut u8) {
        let (me, block) =
            (flat.exchange.me(), self.receive.block(flat.level.subgroup.members[member], self.each));
        // SAFETY: by the lengths that the type states.
        unsafe { copy_prefetched(block.0, post.add((me - usize::from(me > member)) * self.each), self.each) }
    }
}
