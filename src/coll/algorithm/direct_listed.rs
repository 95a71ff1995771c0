//! Blocks whose sizes only their two ranks know, in one round on a board: gatherv, scatterv, alltoallv and alltoallw.
//!
//! A post opens with a word for each reader: where its block ends, and whether it has been left out for being long.
//!
//! - **Source:** the plain transposition through shared memory.
//! - **Chosen** whenever the restrictions allow. What is left out goes by `linear` or `pairwise_exchange`.
//! - **Restrictions:** a team of one subgroup with a board.
//! - **Cost:** one post, and one read for each sender. Each byte is copied twice.

use std::borrow::Cow;

use super::prelude::*;
use crate::base::copy::{LINE, prefetch};
use crate::base::counters::count_each;
use crate::coll::team::traversal::FlatLevel;
use crate::job::tuning::RADIXES;
use crate::runtime::{issue_deferred, look_briefly, when, when_stored};

const WORD: usize = size_of::<u32>();
const PREFETCHED: usize = 4 * LINE;
const LEFT_OUT: u32 = 1 << 31;

/// Who sends to whom.
#[derive(Clone, Copy)]
pub enum Flow<'a> {
    /// A member sends its block to a root.
    ToRoot(Rank, &'a Buffer<'a>),
    AtRootOfGather(&'a Blocks<'a>),
    /// A member gets its block from a root.
    FromRoot(Rank, &'a Buffer<'a>),
    AtRootOfScatter(&'a Blocks<'a>),
    All {
        send: &'a Blocks<'a>,
        receive: &'a Blocks<'a>,
    },
}

impl Flow<'_> {
    #[inline(always)]
    fn params(self, me: Rank) -> CallParams {
        let (collective, root) = match self {
            Self::ToRoot(root, _) => (Collective::Gather, root),
            Self::AtRootOfGather(_) => (Collective::Gather, me),
            Self::FromRoot(root, _) => (Collective::Scatter, root),
            Self::AtRootOfScatter(_) => (Collective::Scatter, me),
            Self::All { .. } => (Collective::Alltoall, Rank(0)),
        };
        // The digest tells it from a call with even blocks that are empty.
        CallParams { counts: u32::MAX, ..CallParams::new(collective, 0).rooted(root) }
    }

    /// The cells of a post, and the bytes from which a block is left out of one.
    #[inline(always)]
    fn cells(self, FlatLevel { exchange, level, choice, .. }: &FlatLevel<'_>) -> (usize, usize) {
        let has_one_reader = matches!(self, Self::ToRoot(..) | Self::AtRootOfGather(_));
        let cells = if has_one_reader { 1 } else { level.subgroup.members.len() - 1 };
        (cells, if cells == 1 { choice.fragment } else { exchange.cell(choice.fragment) } - WORD)
    }
}

/// The blocks that have yet to go as messages.
pub struct Remainder {
    /// Those that this rank sends and that have at least so many bytes.
    shortest: usize,
    /// A bit for each rank that sends one here, unless all do.
    senders: Option<[u64; RADIXES.end().div_ceil(64)]>,
    has_any: bool,
    /// What the sizes of the posted blocks have shown.
    pub outcome: Result<()>,
}

impl Remainder {
    pub const ALL: Self = Self { shortest: 0, senders: None, has_any: true, outcome: Ok(()) };

    pub fn is_all(&self) -> bool {
        self.senders.is_none()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_any
    }

    pub fn sends(&self, block: &Buffer<'_>) -> bool {
        block.len() >= self.shortest
    }

    pub fn receives(&self, from: Rank) -> bool {
        self.senders.as_ref().is_none_or(|bits| bits[from.index() / 64] >> (from.index() % 64) & 1 != 0)
    }
}

/// Moves the short blocks between different ranks, if the team allows, and takes them out of `left`.
#[inline(always)]
pub async fn post_short(
    guard: &mut TeamGuard<'_>,
    flow: Flow<'_>,
    check: SizeCheck,
    left: &mut Remainder,
) -> Result<()> {
    let params = flow.params(guard.team().rank());
    let (mut round, is_blocking) = (Round { flow, check, left, next: None }, guard.is_blocking);
    let Some((flat, _)) = guard.flat_level(params, |_| Some(0)) else {
        return Box::pin(in_traversal(guard, params, round)).await;
    };
    let mut ending = Ending { flat, has_succeeded: false };
    when_stored(is_blocking, || round.advance(&mut ending.flat)).await?;
    ending.has_succeeded = true;
    count_each([Counter::FlatCollectives, Counter::OneRound]);
    Ok(())
}

/// A blocking gatherv or scatterv of short blocks, if it can end within a moment. That spares it the futures of
/// `linear::with_root`. Otherwise it has at most read posts, which that reads again.
#[inline(never)]
pub fn at_once<const GATHERS: bool>(
    guard: &mut TeamGuard<'_>,
    role: &Role<Blocks<'_>, Buffer<'_>>,
    check: SizeCheck,
) -> Option<Result<()>> {
    issue_deferred();
    match role {
        Role::Member(root, mine) => {
            let flow = if GATHERS { Flow::ToRoot(*root, mine) } else { Flow::FromRoot(*root, mine) };
            round_at_once(guard, flow, mine.len(), check, || Ok(()))
        }
        Role::Root(blocks @ Blocks::Listed(listed), mine) => {
            let flow = if GATHERS { Flow::AtRootOfGather(blocks) } else { Flow::AtRootOfScatter(blocks) };
            let (longest, block) =
                (listed.iter().map(Buffer::len).max()?, listed.get(guard.team().rank().index())?);
            let own = |mine| if GATHERS { check.deliver(block, mine) } else { check.deliver(mine, block) };
            round_at_once(guard, flow, longest, check, || mine.as_ref().map_or(Ok(()), own))
        }
        _ => None,
    }
}

#[inline(always)]
fn round_at_once(
    guard: &mut TeamGuard<'_>,
    flow: Flow<'_>,
    longest: usize,
    check: SizeCheck,
    deliver_own: impl FnOnce() -> Result<()>,
) -> Option<Result<()>> {
    const SHORT: usize = 2 << 10;
    let (mut left, params) = (Remainder::ALL, flow.params(guard.team().rank()));
    let mut round = Round { flow, check, left: &mut left, next: None };
    let (flat, outcome) = guard.flat_level(
        params,
        #[inline(always)]
        |flat| {
            (longest < flow.cells(flat).1.min(SHORT)).then_some(())?;
            deliver_own().ok()?;
            look_briefly(
                true,
                #[inline(always)]
                || round.advance(flat),
            )
            .filter(|it| it.is_err() || round.left.is_empty())
        },
    )?;
    drop(Ending { flat, has_succeeded: outcome.is_ok() });
    guard.across();
    count_each([Counter::FlatCollectives, Counter::OneRound]);
    Some(outcome.and(left.outcome))
}

/// Ends an operation that is no traversal, also if its future is dropped.
struct Ending<'a> {
    flat: FlatLevel<'a>,
    has_succeeded: bool,
}

impl Drop for Ending<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.has_succeeded {
            self.flat.exchange.abandon();
        }
        self.flat.exchange.finish();
    }
}

/// The same for a team that may have no path or board yet.
async fn in_traversal(guard: &mut TeamGuard<'_>, params: CallParams, mut round: Round<'_>) -> Result<()> {
    let team = guard.team();
    if guard.is_inter() || !(2..=guard.choice(params).radix).contains(&team.size()) || team.nodes() > 1 {
        return Ok(());
    }
    let mut op = guard.traverse(params);
    if op.path.flat().is_some() {
        op.start().await?;
    }
    if let Some(level) = op.level_on_board() {
        let exchange = &mut op.exchanges[level.exchange];
        let mut flat = FlatLevel { header: exchange.header(), exchange, level, choice: op.choice };
        when(|| round.advance(&mut flat)).await?;
    }
    op.end().await
}

struct Round<'a> {
    flow: Flow<'a>,
    check: SizeCheck,
    left: &'a mut Remainder,
    /// The member to read next, once this one has posted.
    next: Option<usize>,
}

impl Round<'_> {
    #[inline(always)]
    fn advance(&mut self, flat: &mut FlatLevel<'_>) -> Option<Result<()>> {
        let (me, members) = (flat.exchange.me(), &flat.level.subgroup.members[..]);
        let has_one_reader = matches!(self.flow, Flow::ToRoot(..) | Flow::AtRootOfGather(_));
        let (cells, shortest) = self.flow.cells(flat);
        if self.next.is_none() {
            self.post(flat, cells, shortest)?;
        }
        for (member, &from) in members.iter().enumerate().skip(self.next.unwrap_or(0)) {
            let block = match self.flow {
                _ if member == me => continue,
                Flow::AtRootOfGather(receive) | Flow::All { receive, .. } => receive.lend(from.index()),
                Flow::FromRoot(root, block) if from == root => Cow::Borrowed(block),
                _ => continue,
            };
            self.next = Some(member);
            let cell = if has_one_reader { 0 } else { me - usize::from(me > member) };
            if let Err(error) = self.read(flat, member, (cell, cells), &block)? {
                return Some(Err(error));
            }
        }
        Some(Ok(()))
    }

    /// Posts this member's blocks, if it has any. `None` if there is no room yet.
    #[inline(always)]
    fn post(
        &mut self,
        FlatLevel { exchange, level, header, .. }: &mut FlatLevel<'_>,
        cells: usize,
        shortest: usize,
    ) -> Option<()> {
        let (me, members, flow) = (exchange.me(), &level.subgroup.members[..], self.flow);
        (self.left.shortest, self.left.senders, self.left.has_any) =
            (shortest, Some(Default::default()), false);
        let outgoing = |cell: usize| match flow {
            Flow::AtRootOfScatter(send) | Flow::All { send, .. } => {
                Some(send.lend(members[cell + usize::from(cell >= me)].index()))
            }
            Flow::ToRoot(_, block) => Some(Cow::Borrowed(block)),
            _ => None,
        };
        if matches!(flow, Flow::AtRootOfGather(_) | Flow::FromRoot(..)) {
            return Some(());
        }
        let mut len = cells * WORD;
        for block in (0..cells).filter_map(outgoing) {
            if block.len() < shortest { len += block.len() } else { self.left.has_any = true }
        }
        let fill = |post: &mut PostWriter<'_>| {
            let mut end = cells * WORD;
            for (cell, block) in (0..cells).filter_map(outgoing).enumerate() {
                let is_posted = block.len() < shortest;
                if is_posted {
                    post.put(end, &block);
                    end += block.len();
                }
                post.put_word(cell * WORD, end as u32 | if is_posted { 0 } else { LEFT_OUT });
            }
        };
        exchange.board()?.try_post(*header, len, fill).then(|| exchange.wake())
    }

    /// Fills a block from a cell of a member's post. `None` if that has not come yet.
    #[inline(always)]
    fn read(
        &mut self,
        FlatLevel { exchange, level, header, .. }: &mut FlatLevel<'_>,
        member: usize,
        (cell, cells): (usize, usize),
        block: &Buffer<'_>,
    ) -> Option<Result<()>> {
        // If the blocks are about even, this one's lines cross together with the words.
        let (likely, from) = (cells * WORD + cell * block.len(), level.subgroup.members[member]);
        let mut post = exchange.board()?.try_read(member, likely + block.len())?;
        if post.header != *header || post.len < cells * WORD {
            return Some(Err(exchange.mismatch(*header, post.header, member)));
        }
        let lines = (likely..likely + block.len().min(PREFETCHED) + LINE).step_by(LINE);
        lines.for_each(|at| prefetch(post.data.wrapping_add(at)));
        // SAFETY: the post has the words of all cells.
        let word = |cell: usize| unsafe { post.data.add(cell * WORD).cast::<u32>().read_unaligned() };
        let start = cell.checked_sub(1).map_or(cells * WORD, |before| (word(before) & !LEFT_OUT) as usize);
        let end @ ..LEFT_OUT = word(cell) else {
            self.left.senders.iter_mut().for_each(|bits| bits[from.index() / 64] |= 1 << (from.index() % 64));
            self.left.has_any = true;
            return Some(Ok(()));
        };
        if end as usize > post.len {
            post = exchange.board()?.try_read(member, end as usize)?;
        }
        // SAFETY: the post has these bytes until the round ends.
        let sent = part(&unsafe { Buffer::bytes(post.data, post.len) }, start..end as usize);
        transfer(block, &sent);
        if sent.len() != block.len() && self.left.outcome.is_ok() {
            self.left.outcome = self.check.check(Some(from), sent.len(), block.len());
        }
        Some(Ok(()))
    }
}
