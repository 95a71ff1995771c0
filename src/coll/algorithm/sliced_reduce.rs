//! Reductions within one crew in which each member computes a slice of the result.

use crate::base::Result;
use crate::base::copy::LINE;
use crate::base::counters::{Counter, count};
use crate::coll::bytes::{Staged, part, piece, pieces, transfer, whole};
use crate::coll::crew::Readers;
use crate::coll::exchange::board::CAPACITY;
use crate::coll::team::traversal::{Climb, Level};
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::Algorithm;

/// In a crew of more members, finding thin slices costs more than reducing them. Each then has [`THICK`] bytes.
const NARROW: usize = 16;
const THICK: usize = 4096;

impl<'a> Climb<'a> {
    /// The bytes that each member reduces, if a fragment of `len` is to be sliced.
    #[inline(always)]
    pub fn slice(&self, level: &Level, len: usize, reducer: &Reducer) -> Option<usize> {
        if self.choice.algorithm != Algorithm::Sliced || len < 2 * reducer.unit() {
            return None;
        }
        let members = level.rung.members.len();
        let slice = len.div_ceil(members).next_multiple_of(LINE).next_multiple_of(reducer.unit());
        (slice * (members - 1) <= CAPACITY).then_some(slice)
    }

    /// Two rounds: members reduce their slices, and the readers take those.
    pub async fn reduce_sliced(
        &mut self,
        level: &Level,
        slice: usize,
        mine: &Buffer<'_>,
        out: &Buffer<'_>,
        readers: Readers,
        reducer: &Reducer,
    ) -> Result<()> {
        let (crew, len) = (&mut self.crews[level.crew], mine.len());
        let (me, members) = (crew.me(), crew.members().len());
        // A letter must be read, so only a board lets members skip posts.
        let by_few = members > NARROW && slice < THICK && crew.board().is_some();
        let slice = if by_few { THICK.next_multiple_of(reducer.unit()) } else { slice };
        let of = |buffer, member| part(buffer, piece(len, slice, member));
        let reduced = of(out, me);
        count(Counter::SlicedFragments);
        if by_few {
            self.reduce_part(level, mine, piece(len, slice, me).start, &reduced, reducer).await?;
        } else {
            self.reduce_shares(level, slice, |member| of(mine, member), &of(mine, me), &reduced, reducer)
                .await?;
        }
        let crew = &mut self.crews[level.crew];
        if readers != Readers::One(me) {
            crew.post(readers, reduced.len(), |sheet| sheet.put(0, &reduced)).await?;
        }
        if readers.include(me) {
            for member in crew.others().filter(|member| !by_few || member * slice < len) {
                let to = of(out, member);
                transfer(&to, &crew.take(member, to.len()).await?);
            }
        }
        crew.next_round();
        Ok(())
    }

    /// One round: deals each member its `share`, and reduces `own` with what the others deal into `out`.
    pub async fn reduce_shares<'b>(
        &mut self,
        level: &Level,
        cell: usize,
        share: impl Fn(usize) -> Buffer<'b> + Send + Sync,
        own: &Buffer<'_>,
        out: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        let (crew, scratch) = (&mut self.crews[level.crew], &mut *self.scratch);
        // SAFETY: the operands are used only in this round.
        let own = unsafe { own.detach() };
        crew.deal(cell, |member, sheet| sheet.put(0, &share(member))).await?;
        scratch.operands.clear();
        for member in 0..crew.members().len() {
            let operand =
                if member == crew.me() { own.clone() } else { crew.take_cell(member, cell).await? };
            scratch.operands.push(operand);
        }
        level.fold.run(reducer, &scratch.operands, out, &mut scratch.partials)?;
        crew.next_round();
        Ok(())
    }

    /// One round: posts all of `mine`, and reduces the members' bytes from `at` on into `out`, which may be empty.
    async fn reduce_part(
        &mut self,
        level: &Level,
        mine: &Buffer<'_>,
        at: usize,
        out: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        let (crew, scratch) = (&mut self.crews[level.crew], &mut *self.scratch);
        crew.post(Readers::All, mine.len(), |sheet| sheet.put(0, mine)).await?;
        if !out.is_empty() {
            // SAFETY: the operands are used only in this round.
            let mine = unsafe { mine.detach() };
            scratch.operands.clear();
            for member in 0..crew.members().len() {
                let all =
                    if member == crew.me() { mine.clone() } else { crew.take(member, mine.len()).await? };
                scratch.operands.push(all.slice(at, out.len()));
            }
            level.fold.run(reducer, &scratch.operands, out, &mut scratch.partials)?;
        }
        crew.next_round();
        Ok(())
    }

    /// The level and the slice for [`Self::allreduce_overlapped`], if one narrow crew with a board holds the team.
    pub fn overlap(&mut self, reducer: &Reducer) -> Option<(&'a Level, usize)> {
        let level = self.ladder.flat().filter(|_| self.choice.algorithm == Algorithm::Sliced)?;
        let members = level.rung.members.len();
        let slice = whole((self.choice.fragment / members / LINE).max(1) * LINE, reducer.unit());
        (members <= NARROW && slice * members <= CAPACITY && self.crews[level.crew].board().is_some())
            .then_some((level, slice))
    }

    /// One round for each fragment, and one more. A post has a cell for each member. Those of the others hold
    /// their slices of this fragment, and the writer's own what it has reduced of the one before.
    pub async fn allreduce_overlapped(
        &mut self,
        level: &Level,
        slice: usize,
        mine: &Buffer<'_>,
        result: &Buffer<'_>,
        reducer: &Reducer,
    ) -> Result<()> {
        let (crew, scratch) = (&mut self.crews[level.crew], &mut *self.scratch);
        let (me, members, len) = (crew.me(), crew.members().len(), result.len());
        let of = |buffer, round: usize, member| part(buffer, piece(len, slice, round * members + member));
        let (fragment, staged) = (slice * members, Staged::new(slice)?);
        // SAFETY: the operands are used only in their round.
        let (staged, mut reduced) = (unsafe { staged.buffer().detach() }, Buffer::empty());
        for round in 0..=pieces(len, fragment) {
            count(Counter::SlicedFragments);
            crew.post(Readers::All, fragment, |sheet| {
                sheet.put(me * slice, &reduced);
                (0..members)
                    .filter(|&member| member != me)
                    .for_each(|member| sheet.put(member * slice, &of(mine, round, member)));
            })
            .await?;
            let own = of(mine, round, me);
            reduced = staged.slice(0, own.len());
            transfer(&reduced, &own);
            scratch.operands.clear();
            scratch.operands.resize(members, reduced.clone());
            for member in crew.others() {
                let post = crew.take(member, fragment).await?;
                scratch.operands[member] = post.slice(me * slice, slice);
                if let Some(before) = round.checked_sub(1) {
                    transfer(&of(result, before, member), &post.slice(member * slice, slice));
                }
            }
            level.fold.run(reducer, &scratch.operands, &reduced, &mut scratch.partials)?;
            transfer(&of(result, round, me), &reduced);
            crew.next_round();
        }
        Ok(())
    }
}
