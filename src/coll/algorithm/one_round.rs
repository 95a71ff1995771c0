//! Collectives whose sizes all ranks know, in one round on a board: members post once, and read the posts that they need.
//!
//! - **Source:** the flat algorithms on shared memory, with a slot for each member.
//! - **Chosen** whenever the restrictions allow. Most calls of most programs are such, and for them the general
//!   algorithms cost more than the cache lines that cross. These post exactly what those would, so each rank chooses
//!   for itself.
//! - **Restrictions:** contiguous data of one fragment, on a team that is one subgroup and has its board.
//! - **Cost:** one post, and p − 1 reads. Up to 40 bytes, each is one cache line.

use std::pin::Pin;
use std::task::{self, Poll};

use super::direct_scan::{self, Prefix};
use super::prelude::*;
use crate::base::copy::{copy, copy_prefetched};
use crate::base::counters::count_each;
use crate::coll::exchange::board::Board;
use crate::coll::team::state::Team;
use crate::coll::team::traversal::FlatLevel;
use crate::runtime::engine;

/// The polls for which a member keeps its CPU while only those on others are missing: about three context switches.
const KEPT_POLLS: u32 = 64;
/// Keeping the CPU saves one context switch in a round. With more ranks on a CPU, the test costs more than that.
const FEW_RANKS_A_CPU: usize = 8;

/// The most bytes of all blocks of an allgatherv. Beyond that, the general algorithm costs no more.
pub const MOST_LISTED: usize = 8 << 10;

// The values of `OneRound`'s parameter. Each collective gets a copy of the code, with no test of its kind.
const BARRIER: usize = Collective::Barrier as usize;
const BCAST: usize = Collective::Bcast as usize;
const ALLREDUCE: usize = Collective::Allreduce as usize;
const ALLGATHER: usize = Collective::Allgather as usize;
const ALLTOALL: usize = Collective::Alltoall as usize;
const REDUCE: usize = Collective::Reduce as usize;
const GATHER: usize = Collective::Gather as usize;
const SCATTER: usize = Collective::Scatter as usize;
const SCAN: usize = Collective::ALL.len();

static NOTHING: Buffer = Buffer::empty();

/// Whether blocks of `each` bytes fit one round, if the other restrictions allow. No general algorithm may then do otherwise.
#[inline(always)]
pub fn fits(exchange: &Exchange, fragment: usize, each: usize, has_cells: bool) -> bool {
    each <= if has_cells { exchange.cell(fragment) } else { fragment }
}

#[inline(always)]
pub fn barrier<'a>(guard: &'a mut TeamGuard) -> Option<OneRound<'a, BARRIER>> {
    OneRound::start(guard, CallParams::new(Collective::Barrier, 0), None, &NOTHING, None)
}

#[inline(always)]
pub fn bcast<'a>(guard: &'a mut TeamGuard, role: &'a Role<Buffer, Buffer>) -> Option<OneRound<'a, BCAST>> {
    let (root, data) = match role {
        Role::Root(data, _) => (guard.team().rank(), data),
        Role::Member(root, data) => (*root, data),
        Role::ProcNull => return None,
    };
    OneRound::start(guard, CallParams::new(Collective::Bcast, data.len()).rooted(root), None, data, None)
}

#[inline(always)]
pub fn allreduce<'a>(guard: &'a mut TeamGuard, args: ReduceArgs<'a>) -> Option<OneRound<'a, ALLREDUCE>> {
    let params = CallParams::reducing(Collective::Allreduce, args.out.len(), args.reducer);
    OneRound::start(guard, params, Some(args.mine), args.out, Some(args.reducer))
}

#[inline(always)]
pub fn allgather<'a>(
    guard: &'a mut TeamGuard,
    mine: Option<&'a Buffer>,
    blocks: &'a Blocks,
) -> Option<OneRound<'a, ALLGATHER>> {
    let Blocks::Even { all, each } = blocks else { return allgatherv(guard, mine, blocks) };
    OneRound::start(guard, CallParams::new(Collective::Allgather, *each), mine, all, None)
}

#[inline(always)]
fn allgatherv<'a>(
    guard: &'a mut TeamGuard,
    mine: Option<&'a Buffer>,
    blocks: &'a Blocks,
) -> Option<OneRound<'a, ALLGATHER>> {
    let (Blocks::Listed(listed), team, total) = (blocks, guard.team(), blocks.total()) else { return None };
    let own = listed.get(team.rank().index()).filter(|_| total <= MOST_LISTED)?;
    let send = mine.unwrap_or(own);
    let is_usual = send.len() == own.len() && listed.iter().all(|block| block.as_contiguous().is_some());
    let (send, receive, each) = (send.as_contiguous().filter(|_| is_usual)?, own.as_contiguous()?, own.len());
    let params = CallParams::of_blocks(Collective::Allgather, blocks, team.size());
    let (flat, len) = guard.flat_level(params, |flat| (total <= flat.choice.fragment).then_some(each))?;
    Some(OneRound { listed, ..OneRound::new(team, flat, [send, receive], [each, len], params.root) })
}

#[inline(always)]
pub fn alltoall<'a>(
    guard: &'a mut TeamGuard,
    send: Option<&'a Blocks>,
    receive: &'a Blocks,
) -> Option<OneRound<'a, ALLTOALL>> {
    let Blocks::Even { all: send, .. } = send.unwrap_or(receive) else { return None };
    let Blocks::Even { all, each } = receive else { return None };
    OneRound::start(guard, CallParams::new(Collective::Alltoall, *each), Some(send), all, None)
}

#[inline(always)]
pub fn reduce<'a>(
    guard: &'a mut TeamGuard,
    role: &'a Role<Buffer, Buffer>,
    reducer: &'a Reducer,
) -> Option<OneRound<'a, REDUCE>> {
    let (root, mine, result) = match role {
        Role::Root(result, mine) => (guard.team().rank(), mine.as_ref().unwrap_or(result), result),
        Role::Member(root, mine) => (*root, mine, &NOTHING),
        Role::ProcNull => return None,
    };
    let params = CallParams::reducing(Collective::Reduce, mine.len(), reducer).rooted(root);
    OneRound::start(guard, params, Some(mine), result, Some(reducer))
}

#[inline(always)]
pub fn scan<'a>(
    guard: &'a mut TeamGuard,
    prefix: Prefix,
    args: ReduceArgs<'a>,
) -> Option<OneRound<'a, SCAN>> {
    direct_scan::applies(guard.team().size(), args.mine.len()).then_some(())?;
    // Rank 0 of an exclusive scan has no result, and may have no buffer for one.
    let out =
        if prefix == Prefix::Exclusive && guard.team().rank() == Rank(0) { args.mine } else { args.out };
    let round = OneRound::start(guard, direct_scan::params(args), Some(args.mine), out, Some(args.reducer))?;
    Some(OneRound { prefix, ..round })
}

/// The root, the bytes of a block, all blocks, and this rank's own unless that is in place.
type RootedBlocks<'a> = (Rank, usize, &'a Buffer<'a>, Option<&'a Buffer<'a>>);

#[inline(always)]
fn rooted_blocks<'a>(role: &'a Role<Blocks, Buffer>, me: Rank) -> Option<RootedBlocks<'a>> {
    match role {
        Role::Root(Blocks::Even { all, each }, mine) => Some((me, *each, all, mine.as_ref())),
        Role::Member(root, mine) => Some((*root, mine.len(), &NOTHING, Some(mine))),
        _ => None,
    }
}

/// All ranks know the blocks to be even.
#[inline(always)]
pub fn gather<'a>(guard: &'a mut TeamGuard, role: &'a Role<Blocks, Buffer>) -> Option<OneRound<'a, GATHER>> {
    let (root, each, all, mine) = rooted_blocks(role, guard.team().rank())?;
    OneRound::start(guard, CallParams::new(Collective::Gather, each).rooted(root), mine, all, None)
}

/// The same.
#[inline(always)]
pub fn scatter<'a>(
    guard: &'a mut TeamGuard,
    role: &'a Role<Blocks, Buffer>,
) -> Option<OneRound<'a, SCATTER>> {
    let (root, each, all, mine) = rooted_blocks(role, guard.team().rank())?;
    // The start takes the two buffers as those of a gather.
    let round =
        OneRound::start(guard, CallParams::new(Collective::Scatter, each).rooted(root), mine, all, None)?;
    Some(OneRound { send: round.receive, receive: round.send, ..round })
}

/// The future of a collective. Not a `poll_fn`, which is called rather than inlined, and then keeps all this in memory.
pub struct OneRound<'a, const KIND: usize> {
    team: &'a Team,
    flat: FlatLevel<'a>,
    /// A buffer that is borrowed for `'a`. It has `each` bytes, or if the post has cells so many for every rank. A rank that
    /// posts nothing may have none.
    send: *mut u8,
    /// The same, with so many for every rank if it gathers. A rank that reads nothing may have none.
    receive: *mut u8,
    each: usize,
    /// The bytes of a post: `each`, or if it has cells so many for each other member.
    len: usize,
    /// For an allgatherv, each rank's contiguous block. `each` is then the size of this rank's.
    listed: &'a [Buffer<'a>],
    root: Rank,
    reducer: Option<&'a Reducer>,
    prefix: Prefix,
    /// The member to read next, once this one has posted.
    next: Option<usize>,
    polls: u32,
}

// SAFETY: the pointers are those of a `Buffer`, which is `Sync`.
unsafe impl<const KIND: usize> Send for OneRound<'_, KIND> {}

impl<'a, const KIND: usize> OneRound<'a, KIND> {
    const GATHERS: bool = KIND == ALLGATHER || KIND == ALLTOALL || KIND == GATHER;
    const HAS_CELLS: bool = KIND == ALLTOALL || KIND == SCATTER;
    const TO_ROOT: bool = KIND == REDUCE || KIND == GATHER;
    const FROM_ROOT: bool = KIND == BCAST || KIND == SCATTER;

    /// `None` unless the restrictions allow. Without `send`, this rank's data is in place.
    #[inline(always)]
    fn start(
        guard: &'a mut TeamGuard,
        params: CallParams,
        send: Option<&'a Buffer>,
        receive: &'a Buffer,
        reducer: Option<&'a Reducer>,
    ) -> Option<Self> {
        let (team, CallParams { bytes: each, root, .. }) = (guard.team(), params);
        // No size that wraps fits one round.
        let len = |for_all: bool| if for_all { each.wrapping_mul(team.size()) } else { each };
        let has_blocks = Self::GATHERS || KIND == SCATTER;
        let is_unused = (Self::TO_ROOT || KIND == SCATTER) && team.rank() != root;
        let receive = receive.as_contiguous().filter(|_| is_unused || receive.len() == len(has_blocks))?;
        let send = match send {
            Some(send) => send.as_contiguous().filter(|_| send.len() == len(KIND == ALLTOALL))?,
            None if has_blocks => receive.wrapping_add(team.rank().index().wrapping_mul(each)),
            None => receive,
        };
        let (flat, len) = guard.flat_level(
            params,
            #[inline(always)]
            |FlatLevel { exchange, level, choice, .. }| match KIND {
                ALLREDUCE | REDUCE if choice.algorithm != Algorithm::Direct => None,
                _ if !fits(exchange, choice.fragment, each, Self::HAS_CELLS) => None,
                _ => Some(if Self::HAS_CELLS { (level.subgroup.members.len() - 1) * each } else { each }),
            },
        )?;
        Some(Self { reducer, ..Self::new(team, flat, [send, receive], [each, len], root) })
    }

    #[inline(always)]
    fn new(
        team: &'a Team,
        flat: FlatLevel<'a>,
        [send, receive]: [*mut u8; 2],
        [each, len]: [usize; 2],
        root: Rank,
    ) -> Self {
        let (prefix, polls) = (Prefix::Inclusive, KEPT_POLLS);
        Self {
            team,
            flat,
            send,
            receive,
            each,
            len,
            listed: &[],
            root,
            reducer: None,
            prefix,
            next: None,
            polls,
        }
    }

    #[inline(always)]
    fn advance(&mut self) -> Poll<Result<()>> {
        let Self { send, receive, each, len, listed, root, ref mut flat, .. } = *self;
        let (me, members) = (flat.exchange.me(), &flat.level.subgroup.members[..]);
        let reducer = self.reducer.filter(|_| matches!(KIND, ALLREDUCE | REDUCE | SCAN));
        let is_root = |member: usize| members[member] == root;
        let posts =
            |member| if Self::FROM_ROOT { is_root(member) } else { !Self::TO_ROOT || !is_root(member) };
        // Both give `each` bytes, since the members are ranks of the team.
        let block = |all: *mut u8, member: usize| all.wrapping_add(members[member].index() * each);
        let source = |member| if Self::HAS_CELLS { block(send, member) } else { send };
        let listed = |member: usize| listed.get(members[member].index()).filter(|_| KIND == ALLGATHER);
        let target = |member| match listed(member) {
            Some(block) => block.as_contiguous().expect("its blocks are contiguous"),
            None if Self::GATHERS => block(receive, member),
            None => receive,
        };
        if self.next.is_none() && posts(me) {
            // Nobody reads the last post of a scan, but a member that has posted is woken only once all have.
            let is_empty = KIND == BARRIER || KIND == SCAN && me + 1 == members.len();
            let cells = if Self::HAS_CELLS { members.len() - 1 } else { usize::from(!is_empty) };
            let has_posted = board(flat.exchange).try_post(
                flat.header,
                if is_empty { 0 } else { len },
                #[inline(always)]
                |post| {
                    for cell in 0..cells {
                        // SAFETY: a source has so many bytes.
                        let data = unsafe { Buffer::bytes(source(cell + usize::from(cell >= me)), each) };
                        post.put(cell * each, &data);
                    }
                },
            );
            if !has_posted {
                return Poll::Pending;
            }
            flat.exchange.wake();
        }
        // Its own block moves while the posts are on their way.
        let has_own = if KIND == GATHER || KIND == SCATTER { is_root(me) } else { Self::GATHERS };
        if self.next.is_none() && has_own && source(me) != target(me) {
            // SAFETY: both have so many bytes, and MPI forbids that they overlap.
            unsafe { copy(target(me), source(me), each) };
        }
        if Self::TO_ROOT && !is_root(me) {
            return Poll::Ready(Ok(()));
        }
        let first = self.next.unwrap_or(0);
        if !Self::FROM_ROOT && members.len() > 2 {
            board(flat.exchange).prefetch_posts(first);
        }
        for member in first..if KIND == SCAN { me } else { members.len() } {
            if member == me || !posts(member) {
                continue;
            }
            let (each, len) = listed(member).map_or((each, len), |block| (block.len(), block.len()));
            let Some(post) = board(flat.exchange).try_read(member, len) else {
                self.next = Some(member);
                return Poll::Pending;
            };
            if post.header != flat.header || post.len != len {
                return Poll::Ready(Err(flat.exchange.mismatch(flat.header, post.header, member)));
            }
            let at = if Self::HAS_CELLS { (me - usize::from(me > member)) * each } else { 0 };
            let (left, right) = if member == 0 { (post.data, send) } else { (send, post.data) };
            // SAFETY: the post has `len` bytes until the round ends, and the buffers have `each`.
            unsafe {
                match reducer {
                    Some(reducer) if KIND != SCAN && members.len() == 2 => {
                        reducer.combine(receive, left, right, each)
                    }
                    Some(_) => flat.exchange.operands.set(member, post.data),
                    None if KIND == BARRIER => {}
                    None => copy_prefetched(target(member), post.data.add(at), each),
                }
            }
        }
        let Some(reducer) = reducer.filter(|_| KIND == SCAN || members.len() != 2) else {
            return Poll::Ready(Ok(()));
        };
        flat.exchange.operands.set(me, send);
        // SAFETY: each operand has been set in this round, and has `each` bytes.
        Poll::Ready(unsafe {
            let out = Buffer::bytes(receive, each);
            match KIND {
                SCAN => direct_scan::combine_prefix(flat.level, flat.exchange, self.prefix, reducer, &out),
                _ => flat.level.tree.reduce(reducer, &mut flat.exchange.operands, &out),
            }
        })
    }
}

impl<const KIND: usize> Future for OneRound<'_, KIND> {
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
        count_each([Counter::FlatCollectives, Counter::OneRound]);
        Poll::Ready(outcome)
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
