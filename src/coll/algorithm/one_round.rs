//! Collectives that are over in one round: short, contiguous data on a team that is one crew with a board.
//!
//! Most calls of most programs are such, and for them the general schedules cost more than the cache
//! lines that cross. These post exactly what those would, so each rank chooses for itself.

use std::pin::Pin;
use std::task::{self, Poll};

use crate::base::copy::{copy, copy_prefetched};
use crate::base::counters::{Counter, count};
use crate::base::{Rank, Result};
use crate::coll::bytes::Sheet;
use crate::coll::crew::Crew;
use crate::coll::exchange::board::Board;
use crate::coll::forms::{Allgather, Allreduce, Alltoall, Barrier, Bcast};
use crate::coll::team::traversal::{Round, Scratch, Work};
use crate::coll::{Blocks, Role, Team, TeamGuard};
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::{Algorithm, Collective};
use crate::runtime::engine;

/// The rounds for which a member keeps its CPU while only those on others are missing: about three turns of theirs.
const STAYS: u32 = 64;
const FEW_TURNS: usize = 8;

/// What one rank does in the round. Members are named by their index in the crew.
///
/// # Safety
/// `read` and `end` read no more of a post than `len` bytes.
pub unsafe trait Brief: Send + Unpin {
    fn work(&self) -> Work;

    /// The bytes of each post, unless that takes more than one round.
    #[inline(always)]
    fn len(&self, round: &Round<'_>) -> Option<usize> {
        Some(self.work().bytes).filter(|&bytes| bytes <= round.choice.fragment)
    }

    /// The only rank that posts, if not all do.
    #[inline(always)]
    fn root(&self) -> Option<Rank> {
        None
    }

    fn write(&self, _members: &[Rank], _me: usize, _sheet: &mut Sheet<'_>) {}

    /// Work of its own, for while the posts are on their way.
    fn meanwhile(&self, _rank: Rank) {}

    /// # Safety
    /// `post` is that member's, and stays until the round ends.
    unsafe fn read(&mut self, _round: &mut Round<'_>, _member: usize, _post: *mut u8) {}

    fn end(&self, _round: &mut Round<'_>) -> Result<()> {
        Ok(())
    }
}

impl TeamGuard<'_> {
    /// The future of a collective, if it takes one round.
    #[inline(always)]
    pub fn briefly(&mut self, brief: impl Brief) -> Option<impl Future<Output = Result<()>> + Send> {
        let team = self.team;
        let (round, len) = self.round(
            brief.work(),
            #[inline(always)]
            |round| brief.len(round),
        )?;
        Some(Underway { team, brief, round, len, next: None, stays: STAYS })
    }
}

/// Not a `poll_fn`, which is called rather than inlined, and then keeps all this in memory.
struct Underway<'a, B> {
    team: &'a Team,
    brief: B,
    round: Round<'a>,
    len: usize,
    /// The member to read next, once this one has posted.
    next: Option<usize>,
    stays: u32,
}

impl<B: Brief> Future for Underway<'_, B> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        let Self { team, brief, round, len, next, stays } = self.get_mut();
        let outcome = match step(brief, round, *len, next) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => match team.take_doom() {
                Some(error) => Err(error),
                None => {
                    if engine().is_oversubscribed() && *stays > 0 && should_stay(round.crew) {
                        *stays -= 1;
                        context.waker().wake_by_ref();
                    }
                    return Poll::Pending;
                }
            },
        };
        if outcome.is_err() {
            round.crew.abandon();
            team.note_failure();
        }
        round.crew.finish();
        // Any step that follows starts a new wait.
        context.waker().wake_by_ref();
        count(Counter::FlatCollectives);
        count(Counter::OneRound);
        Poll::Ready(outcome)
    }
}

#[inline(always)]
fn step(
    brief: &mut impl Brief,
    round: &mut Round<'_>,
    len: usize,
    next: &mut Option<usize>,
) -> Poll<Result<()>> {
    let (me, members) = (round.crew.me(), &round.level.rung.members[..]);
    let root = brief.root();
    let posts = |member: usize| root.is_none_or(|root| root == members[member]);
    let mut member = match *next {
        Some(member) => member,
        None if posts(me) => {
            if !board(round.crew).try_post(
                round.call,
                len,
                #[inline(always)]
                |sheet| brief.write(members, me, sheet),
            ) {
                return Poll::Pending;
            }
            round.crew.wake();
            brief.meanwhile(members[me]);
            0
        }
        None => 0,
    };
    if root.is_none() && members.len() > 2 {
        board(round.crew).look_ahead(member);
    }
    while member < members.len() {
        if member != me && posts(member) {
            let Some(post) = board(round.crew).try_read(member, len) else {
                *next = Some(member);
                return Poll::Pending;
            };
            let Some(data) =
                post.data.as_contiguous().filter(|_| post.call == round.call && post.data.len() == len)
            else {
                return Poll::Ready(Err(round.crew.mismatch(round.call, post.call, member)));
            };
            // SAFETY: the post has `len` bytes, and the round has not been left.
            unsafe { brief.read(round, member, data) };
        }
        member += 1;
    }
    Poll::Ready(brief.end(round))
}

/// Staying saves each CPU one turn in a round, which among many is not worth the look.
#[inline(never)]
fn should_stay(crew: &mut Crew) -> bool {
    engine().job().locality.ranks_per_cpu() <= FEW_TURNS && board(crew).is_last_on_cpu()
}

#[inline(always)]
fn board(crew: &mut Crew) -> &mut Board {
    crew.board().expect("a round's crew has a board")
}

/// Contiguous bytes of the user's, for which the maker of their [`Buffer`] vouched.
#[derive(Clone, Copy)]
struct Flat(*mut u8);

// SAFETY: as a `Buffer` is.
unsafe impl Send for Flat {}

impl Flat {
    #[inline(always)]
    fn of(buffer: &Buffer<'_>, len: usize) -> Option<Self> {
        buffer.as_contiguous().filter(|_| buffer.len() == len).map(Self)
    }

    #[inline(always)]
    fn block(self, rank: Rank, each: usize) -> Self {
        Self(self.0.wrapping_add(rank.index() * each))
    }

    /// # Safety
    /// It has `len` bytes.
    #[inline(always)]
    unsafe fn buffer(self, len: usize) -> Buffer<'static> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::bytes(self.0, len) }
    }
}

impl Barrier {
    #[inline(always)]
    pub fn short(&self, _team: &Team) -> Option<impl Brief> {
        Some(Self {})
    }
}

// SAFETY: reads nothing.
unsafe impl Brief for Barrier {
    #[inline(always)]
    fn work(&self) -> Work {
        Work::moving(Collective::Barrier, 0)
    }
}

struct Spread {
    data: Flat,
    len: usize,
    root: Rank,
}

impl Bcast<'_> {
    #[inline(always)]
    pub fn short(&self, team: &Team) -> Option<impl Brief> {
        let (root, data) = match &self.role {
            Role::Root(data, _) => (team.rank(), data),
            Role::Member(root, data) => (*root, data),
            Role::ProcNull => return None,
        };
        Some(Spread { data: Flat::of(data, data.len())?, len: data.len(), root })
    }
}

// SAFETY: `data` and the post both have `len` bytes.
unsafe impl Brief for Spread {
    #[inline(always)]
    fn work(&self) -> Work {
        Work::moving(Collective::Bcast, self.len).rooted(self.root)
    }

    #[inline(always)]
    fn root(&self) -> Option<Rank> {
        Some(self.root)
    }

    #[inline(always)]
    fn write(&self, _: &[Rank], _: usize, sheet: &mut Sheet<'_>) {
        // SAFETY: as for the whole.
        sheet.put(0, &unsafe { self.data.buffer(self.len) });
    }

    #[inline(always)]
    unsafe fn read(&mut self, _: &mut Round<'_>, _: usize, post: *mut u8) {
        // SAFETY: as for the whole.
        unsafe { copy_prefetched(self.data.0, post, self.len) }
    }
}

struct Combine<'a> {
    mine: Flat,
    result: Flat,
    len: usize,
    reducer: &'a Reducer,
}

impl Allreduce<'_> {
    #[inline(always)]
    pub fn short(&self, _team: &Team) -> Option<impl Brief> {
        let Self { mine, result, reducer } = self;
        let (mine, len) = (mine.as_ref().unwrap_or(result), result.len());
        Some(Combine { mine: Flat::of(mine, len)?, result: Flat::of(result, len)?, len, reducer })
    }
}

// SAFETY: `mine`, `result` and the posts all have `len` bytes.
unsafe impl Brief for Combine<'_> {
    #[inline(always)]
    fn work(&self) -> Work {
        Work::reducing(Collective::Allreduce, self.len, self.reducer)
    }

    #[inline(always)]
    fn len(&self, round: &Round<'_>) -> Option<usize> {
        (self.len <= round.choice.fragment && round.choice.algorithm == Algorithm::Direct).then_some(self.len)
    }

    #[inline(always)]
    fn write(&self, _: &[Rank], _: usize, sheet: &mut Sheet<'_>) {
        // SAFETY: as for the whole.
        sheet.put(0, &unsafe { self.mine.buffer(self.len) });
    }

    #[inline(always)]
    unsafe fn read(&mut self, round: &mut Round<'_>, member: usize, post: *mut u8) {
        let members = round.level.rung.members.len();
        // SAFETY: as for the whole. The operands are used only in `end`, within the round.
        unsafe {
            if members == 2 {
                let (left, right) = if member == 0 { (post, self.mine.0) } else { (self.mine.0, post) };
                return self.reducer.combine(self.result.0, left, right, self.len);
            }
            round.scratch.operands.resize(members, Buffer::empty());
            round.scratch.operands[member] = Flat(post).buffer(self.len);
        }
    }

    #[inline(always)]
    fn end(&self, round: &mut Round<'_>) -> Result<()> {
        if round.level.rung.members.len() == 2 {
            return Ok(());
        }
        let Scratch { operands, partials, .. } = round.scratch;
        // SAFETY: as for the whole.
        let (mine, result) = unsafe { (self.mine.buffer(self.len), self.result.buffer(self.len)) };
        operands[round.crew.me()] = mine;
        round.level.fold.run(self.reducer, operands, &result, partials)
    }
}

/// A block of `each` bytes for every rank of a team.
#[inline(always)]
fn even(blocks: &Blocks<'_>, team: &Team) -> Option<(Flat, usize)> {
    let Blocks::Even { all, each } = blocks else { return None };
    Some((Flat::of(all, each * team.size())?, *each))
}

struct Share {
    mine: Flat,
    all: Flat,
    each: usize,
}

impl Allgather<'_> {
    #[inline(always)]
    pub fn short(&self, team: &Team) -> Option<impl Brief> {
        let (all, each) = even(&self.blocks, team)?;
        let mine =
            self.mine.as_ref().map_or(Some(all.block(team.rank(), each)), |mine| Flat::of(mine, each))?;
        Some(Share { mine, all, each })
    }
}

// SAFETY: `mine`, each block of `all` and the posts have `each` bytes.
unsafe impl Brief for Share {
    #[inline(always)]
    fn work(&self) -> Work {
        Work::moving(Collective::Allgather, self.each)
    }

    #[inline(always)]
    fn write(&self, _: &[Rank], _: usize, sheet: &mut Sheet<'_>) {
        // SAFETY: as for the whole.
        sheet.put(0, &unsafe { self.mine.buffer(self.each) });
    }

    #[inline(always)]
    fn meanwhile(&self, rank: Rank) {
        let own = self.all.block(rank, self.each).0;
        if own != self.mine.0 {
            // SAFETY: as for the whole.
            unsafe { copy(own, self.mine.0, self.each) }
        }
    }

    #[inline(always)]
    unsafe fn read(&mut self, round: &mut Round<'_>, member: usize, post: *mut u8) {
        // SAFETY: as for the whole.
        unsafe {
            copy_prefetched(self.all.block(round.level.rung.members[member], self.each).0, post, self.each)
        }
    }
}

struct Deal {
    send: Flat,
    receive: Flat,
    each: usize,
}

impl Alltoall<'_> {
    #[inline(always)]
    pub fn short(&self, team: &Team) -> Option<impl Brief> {
        let (receive, each) = even(&self.receive, team)?;
        let (send, sent) = even(self.send.as_ref().unwrap_or(&self.receive), team)?;
        (sent == each).then_some(Deal { send, receive, each })
    }
}

// SAFETY: each block of `send` and `receive` has `each` bytes, and a post has such a cell for each other member.
unsafe impl Brief for Deal {
    #[inline(always)]
    fn work(&self) -> Work {
        Work::moving(Collective::Alltoall, self.each)
    }

    #[inline(always)]
    fn len(&self, round: &Round<'_>) -> Option<usize> {
        let cells = round.level.rung.members.len() - 1;
        (self.each <= round.crew.cell(round.choice.fragment)).then_some(cells * self.each)
    }

    #[inline(always)]
    fn write(&self, members: &[Rank], me: usize, sheet: &mut Sheet<'_>) {
        for cell in 0..members.len() - 1 {
            let block = self.send.block(members[cell + usize::from(cell >= me)], self.each);
            // SAFETY: as for the whole.
            sheet.put(cell * self.each, &unsafe { block.buffer(self.each) });
        }
    }

    #[inline(always)]
    fn meanwhile(&self, rank: Rank) {
        if self.send.0 != self.receive.0 {
            // SAFETY: as for the whole.
            unsafe {
                copy(self.receive.block(rank, self.each).0, self.send.block(rank, self.each).0, self.each)
            }
        }
    }

    #[inline(always)]
    unsafe fn read(&mut self, round: &mut Round<'_>, member: usize, post: *mut u8) {
        let (me, block) = (round.crew.me(), self.receive.block(round.level.rung.members[member], self.each));
        // SAFETY: as for the whole.
        unsafe { copy_prefetched(block.0, post.add((me - usize::from(me > member)) * self.each), self.each) }
    }
}
