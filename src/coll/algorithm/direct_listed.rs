//! Blocks whose sizes only their two ranks know, in one round on a board: gatherv, scatterv, alltoallv and alltoallw.
//!
//! A post opens with a word for each reader: where its block ends, and whether it has been left out for being long.
//!
//! - **Source:** the plain transposition through shared memory.
//! - **Chosen** whenever the restrictions allow. What is left out goes by `linear` or `pairwise_exchange`.
//! - **Restrictions:** a team of one subgroup with a board.
//! - **Cost:** one post, and one read for each sender. Each byte is copied twice.

use super::prelude::*;
use crate::base::copy::{LINE, prefetch};
use crate::coll::exchange::reduction_tree::Operands;
use crate::job::tuning::RADIXES;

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

/// Moves the short blocks between different ranks, if the team allows.
#[inline(always)]
pub async fn post_short(guard: &mut TeamGuard<'_>, flow: Flow<'_>, check: SizeCheck) -> Result<Remainder> {
    let (team, me) = (guard.team(), guard.team().rank());
    let (collective, root) = match flow {
        Flow::ToRoot(root, _) => (Collective::Gather, root),
        Flow::AtRootOfGather(_) => (Collective::Gather, me),
        Flow::FromRoot(root, _) => (Collective::Scatter, root),
        Flow::AtRootOfScatter(_) => (Collective::Scatter, me),
        Flow::All { .. } => (Collective::Alltoall, Rank(0)),
    };
    // The digest tells it from a call with even blocks that are empty.
    let params = CallParams { counts: u32::MAX, ..CallParams::new(collective, 0).rooted(root) };
    if guard.is_inter() || !(2..=guard.choice(params).radix).contains(&team.size()) || team.nodes() > 1 {
        return Ok(Remainder::ALL);
    }
    let mut op = guard.traverse(params);
    if op.path.flat().is_some() {
        op.start().await?;
    }
    let Some(level) = op.level_on_board() else { return op.end().await.map(|()| Remainder::ALL) };
    let (exchange, members) = (&mut op.exchanges[level.exchange], &level.subgroup.members[..]);
    let (me, has_one_reader) = (exchange.me(), collective == Collective::Gather);
    let cells = if has_one_reader { 1 } else { members.len() - 1 };
    let shortest = if has_one_reader { op.choice.fragment } else { exchange.cell(op.choice.fragment) } / 2;
    let mut rest = Remainder { shortest, senders: Some(Default::default()), has_any: false, outcome: Ok(()) };
    if let Flow::ToRoot(..) | Flow::AtRootOfScatter(_) | Flow::All { .. } = flow {
        let outgoing = |cell: usize| match flow {
            Flow::AtRootOfScatter(send) | Flow::All { send, .. } => {
                send.get(members[cell + usize::from(cell >= me)].index())
            }
            Flow::ToRoot(_, block) => block.clone(),
            _ => Buffer::empty(),
        };
        let mut len = cells * WORD;
        for block in (0..cells).map(outgoing) {
            if block.len() < shortest { len += block.len() } else { rest.has_any = true }
        }
        let fill = |post: &mut PostWriter<'_>| {
            let mut end = cells * WORD;
            for (cell, block) in (0..cells).map(outgoing).enumerate() {
                let is_posted = block.len() < shortest;
                if is_posted {
                    post.put(end, &block);
                    end += block.len();
                }
                post.put(
                    cell * WORD,
                    &Buffer::of_mut(&mut [end as u32 | if is_posted { 0 } else { LEFT_OUT }]),
                );
            }
        };
        exchange.post(Readers::All, len, fill).await?;
    }
    for member in exchange.others() {
        let from = members[member];
        let block = match flow {
            Flow::AtRootOfGather(receive) | Flow::All { receive, .. } => receive.get(from.index()),
            Flow::FromRoot(root, block) if from == root => block.clone(),
            _ => continue,
        };
        let cell = if has_one_reader { 0 } else { me - usize::from(me > member) };
        let words = exchange.read(member, cells * WORD).await?;
        // If the blocks are about even, this one's lines cross together with the words.
        let (likely, len) = (cells * WORD + cell * block.len(), block.len().min(PREFETCHED));
        (likely..likely + len + LINE)
            .step_by(LINE)
            .for_each(|at| prefetch(Operands::address(&words, 0).wrapping_add(at)));
        let word = |cell: usize| {
            let mut word = [0_u32];
            transfer(&Buffer::of_mut(&mut word), &words.slice(cell * WORD, WORD));
            word[0]
        };
        let start = cell.checked_sub(1).map_or(cells * WORD, |before| (word(before) & !LEFT_OUT) as usize);
        match word(cell) {
            end @ ..LEFT_OUT => {
                let sent = part(&exchange.read(member, end as usize).await?, start..end as usize);
                transfer(&block, &sent);
                rest.outcome = rest.outcome.and_then(|()| check.check(Some(from), sent.len(), block.len()));
            }
            _ => {
                rest.senders.iter_mut().for_each(|bits| bits[from.index() / 64] |= 1 << (from.index() % 64));
                rest.has_any = true;
            }
        }
    }
    op.end().await.map(|()| rest)
}
