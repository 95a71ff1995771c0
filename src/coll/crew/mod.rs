//! A crew: one group of a team's hierarchy, and the medium on which its members post data to each other.
//!
//! An operation is a series of rounds that all members pass through alike. In a round a member may
//! [`Crew::post`] or [`Crew::deal`] once, and take what others post. The medium is a shared [`Board`] or
//! else [`Mail`], and algorithms need not know which. All members use the same one for an operation.

mod mail;

use mail::Mail;

use super::Group;
use super::bytes::{Sheet, part, transfer};
use super::exchange::board::{Board, Mapping, Post};
use super::exchange::header::Call;
use super::exchange::messenger::Wire;
use super::team::registry;
use crate::base::copy::LINE;
use crate::base::counters::{Counter, count};
use crate::base::{Error, Rank, Result};
use crate::datatype::Buffer;
use crate::p2p::inquiry::Step;
use crate::runtime::{Engine, until, when};
use crate::shm::Wakeup;

/// A crew asks for a board at this operation, so that a short-lived team makes no system call.
const FIRST_ASK: u64 = 4;
/// A wider crew asks at once: its letters would connect every pair of members.
const WIDE: usize = 8;
/// So does an operation of this many bytes.
const HEAVY: usize = 64 << 10;
/// A crew that got no board asks again after twice as many operations, but after at most this many.
const PATIENCE: u64 = 1024;

fn first_ask(members: usize) -> u64 {
    if members > WIDE { 0 } else { FIRST_ASK }
}

/// The members that take a post.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    All,
    One(usize),
}

impl Readers {
    #[inline(always)]
    pub fn include(self, member: usize) -> bool {
        self == Self::All || self == Self::One(member)
    }
}

/// One member's side of a crew. Members are named by their index.
pub struct Crew {
    me: usize,
    /// The board, if the current operation uses it.
    board: Option<Box<Board>>,
    call: Call,
    engine: &'static Engine,
    /// The alarms of the other members.
    others: Vec<&'static Wakeup>,
    members: Vec<Rank>,
    /// The board, while an operation uses messages instead.
    unused: Option<Box<Board>>,
    mail: Mail,
    step: Step,
    team: Group,
    /// The operations that would have used a board, and the one that will ask for it.
    waited: u64,
    next_ask: u64,
}

impl Crew {
    /// The crew of `members`, among them the rank that `wire` sends from.
    pub fn new(engine: &'static Engine, wire: Wire<'_>, members: Vec<Rank>) -> Self {
        let Wire { envelope, step, group } = wire;
        let me = members.iter().position(|&rank| rank == envelope.source).expect("a rank is in its crews");
        let others = members
            .iter()
            .filter(|&&rank| rank != envelope.source)
            .map(|&rank| engine.wakeup(group.peer(rank)));
        Self {
            me,
            board: None,
            call: Call::UNKNOWN,
            engine,
            others: others.collect(),
            next_ask: first_ask(members.len()),
            members,
            unused: None,
            mail: Mail::default(),
            step,
            team: group.clone(),
            waited: 0,
        }
    }

    /// Makes it as new.
    pub fn vacate(&mut self) {
        self.mail.finish();
        (self.board, self.unused, self.waited, self.next_ask) =
            (None, None, 0, first_ask(self.members.len()));
    }

    /// See [`Board::trim`].
    pub fn trim(&mut self) {
        self.board.iter_mut().chain(&mut self.unused).for_each(|board| board.trim());
    }

    #[inline(always)]
    pub fn me(&self) -> usize {
        self.me
    }

    #[inline(always)]
    pub fn members(&self) -> &[Rank] {
        &self.members
    }

    #[inline(always)]
    pub fn board(&mut self) -> Option<&mut Board> {
        self.board.as_deref_mut()
    }

    /// The other members, starting after this one, so that readers spread over the writers.
    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let (me, size) = (self.me, self.members.len());
        (me + 1..me + size).map(move |index| if index < size { index } else { index - size })
    }

    /// The bytes that each reader can get from a deal of about `fragment` bytes.
    #[inline(always)]
    pub fn cell(&self, fragment: usize) -> usize {
        (fragment >> self.others.len().next_power_of_two().trailing_zeros()).max(LINE)
    }

    /// Starts an operation, and says whether it is on the board. If not, [`Self::choose_medium`] must follow.
    #[inline(always)]
    pub fn begin(&mut self, call: Call, step: Step, shared: bool) -> bool {
        (self.call, self.step) = (call, step);
        shared && self.board.is_some()
    }

    /// Puts an operation of `bytes` on the board, if it may be `shared` and the crew has one. Says whether
    /// [`Self::ask_if_due`] and [`Self::ask_early`] must follow.
    pub fn choose_medium(&mut self, shared: bool, bytes: usize) -> bool {
        if !shared {
            self.unused = self.unused.take().or(self.board.take());
        } else if self.board.is_none() {
            self.board = self.unused.take();
            self.waited += 1;
        }
        shared && self.board.is_none() && (self.waited >= self.next_ask || bytes >= HEAVY)
    }

    /// All members ask at the same operation, so they agree on the medium even if their calls differ.
    pub async fn ask_if_due(&mut self) -> Result<()> {
        if self.board.is_none() && self.waited >= self.next_ask {
            self.next_ask = self.waited + self.waited.min(PATIENCE);
            let call = std::mem::replace(&mut self.call, Call::UNKNOWN);
            self.board = self.ask().await?;
            self.call = call;
        }
        Ok(())
    }

    /// Asks before it is due, if an operation of `bytes` is worth that. The leader first hears that all are
    /// in its call, since a member with a smaller size would not learn of the board.
    pub async fn ask_early(&mut self, bytes: usize) -> Result<()> {
        if self.board.is_none() && bytes >= HEAVY {
            self.report_to(Readers::One(0)).await?;
            self.board = self.ask().await?;
        }
        Ok(())
    }

    /// Empty posts, by which the readers learn that all members are in their call. The round goes on.
    #[inline(always)]
    pub async fn report_to(&mut self, readers: Readers) -> Result<()> {
        if readers != Readers::One(self.me) {
            self.post(readers, 0, |_| {}).await?;
        }
        if readers.include(self.me) {
            for member in self.others() {
                self.take(member, 0).await?;
            }
        }
        Ok(())
    }

    /// The leader tries the pool and publishes what it got. No board lies at offset zero.
    async fn ask(&mut self) -> Result<Option<Box<Board>>> {
        let (job, size) = (self.engine.job(), self.members.len());
        let created = (self.me == 0).then(|| Mapping::create(job, size));
        let mut offset = created.as_ref().and_then(Option::as_ref).map_or(0, Mapping::offset);
        // SAFETY: `offset` is not otherwise used until the buffer's last use.
        let word = unsafe { Buffer::bytes((&raw mut offset).cast(), size_of_val(&offset)) };
        if self.me == 0 {
            self.post(Readers::All, word.len(), |sheet| sheet.put(0, &word)).await?;
            self.flush().await?;
        } else {
            transfer(&word, &self.take(0, word.len()).await?);
        }
        self.mail.next_round();
        count(if offset == 0 { Counter::BoardsRefused } else { Counter::BoardsJoined });
        let mapping = match created {
            Some(mapping) => mapping,
            None => {
                let memory = self.engine.memory_of(self.team.peer(self.members[0]));
                (offset != 0).then(|| Mapping::open(memory, size, offset)).transpose()?
            }
        };
        Ok(mapping.map(|mapping| Box::new(Board::new(mapping, self.me, job.locality.is_oversubscribed()))))
    }

    /// Posts `len` bytes, which `fill` writes.
    #[inline(always)]
    pub async fn post(
        &mut self,
        to: Readers,
        len: usize,
        mut fill: impl FnMut(&mut Sheet<'_>) + Send,
    ) -> Result<()> {
        let Some(board) = &mut self.board else {
            self.make_room(1).await?;
            return self.post_letter(to, len, &mut fill);
        };
        until(|| board.try_post(self.call, len, &mut fill)).await;
        self.wake();
        Ok(())
    }

    /// Waits until a round of so many `letters` may be sent one more.
    #[inline(always)]
    async fn make_room(&mut self, letters: usize) -> Result<()> {
        if !self.mail.has_room(letters) {
            let wire = Wire::new(self.members[self.me], self.step, &self.team);
            Box::pin(self.mail.make_room(wire, letters)).await?;
        }
        Ok(())
    }

    #[inline(never)]
    fn post_letter(&mut self, to: Readers, len: usize, fill: &mut dyn FnMut(&mut Sheet<'_>)) -> Result<()> {
        let readers = self.others().filter(|&member| to.include(member)).map(|member| self.members[member]);
        self.mail.send(Wire::new(self.members[self.me], self.step, &self.team), self.call, readers, len, fill)
    }

    /// Posts a cell of `cell` bytes for each other member. `fill` gets the member, and need not fill it all.
    #[inline(always)]
    pub async fn deal(
        &mut self,
        cell: usize,
        mut fill: impl FnMut(usize, &mut Sheet<'_>) + Send,
    ) -> Result<()> {
        let (me, cells) = (self.me, self.others.len());
        if self.board.is_some() {
            let fill_all = |sheet: &mut Sheet<'_>| {
                (0..cells)
                    .for_each(|index| fill(index + usize::from(index >= me), &mut sheet.from(index * cell)));
            };
            return self.post(Readers::All, cells * cell, fill_all).await;
        }
        for member in self.others() {
            self.make_room(cells).await?;
            self.post_letter(Readers::One(member), cell, &mut |sheet| fill(member, sheet))?;
        }
        Ok(())
    }

    /// The `len` bytes that a member posts in this round. They are valid until the round ends.
    #[inline(always)]
    pub async fn take(&mut self, from: usize, len: usize) -> Result<Buffer<'static>> {
        let post = match &mut self.board {
            Some(board) => when(|| board.try_read(from, len)).await,
            None => {
                let wire = Wire::new(self.members[self.me], self.step, &self.team);
                // A leader always answers a request for a board, so a wide crew need not ask whether it has left.
                self.mail.receive(wire, self.members[from], len, self.call != Call::UNKNOWN).await?
            }
        };
        let Post { call, data } = post;
        if call != self.call || data.len() != len {
            return Err(self.mismatch(self.call, call, from));
        }
        Ok(data)
    }

    /// The error for meeting another call in a member's post.
    #[cold]
    pub fn mismatch(&self, ours: Call, theirs: Call, member: usize) -> Error {
        registry::explain(self.step.operation.context, ours.mismatch(theirs, self.members[member]))
    }

    /// This member's cell of what a member deals in this round. It is valid until the round ends.
    #[inline(always)]
    pub async fn take_cell(&mut self, from: usize, cell: usize) -> Result<Buffer<'static>> {
        let at = if self.board.is_some() { (self.me - usize::from(self.me > from)) * cell } else { 0 };
        Ok(part(&self.take(from, at + cell).await?, at..at + cell))
    }

    /// Ends a round.
    #[inline(always)]
    pub fn next_round(&mut self) {
        match &mut self.board {
            Some(board) => board.next_round(),
            None => return self.mail.next_round(),
        }
        self.wake();
    }

    /// Whether all that this member posted can be read without its help.
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.mail.is_flushed()
    }

    /// Waits for [`Self::is_flushed`].
    pub async fn flush(&mut self) -> Result<()> {
        self.mail.flush(Wire::new(self.members[self.me], self.step, &self.team)).await
    }

    /// Tells the others that this member has met an error, so that none waits for its posts.
    #[cold]
    pub fn abandon(&mut self) {
        if let Some(board) = &self.board {
            board.abandon();
            return self.others.iter().for_each(|alarm| alarm.wake());
        }
        let readers = self.others().map(|member| self.members[member]);
        let wire = Wire::new(self.members[self.me], self.step, &self.team);
        // Without memory for a letter, the first error is still the one to report.
        let _ = self.mail.send(wire, Call::ABANDONED, readers, 0, &mut |_| {});
    }

    /// Ends the operation.
    #[inline(always)]
    pub fn finish(&mut self) {
        match &mut self.board {
            Some(board) => board.finish(),
            None => {
                count(Counter::StepsByMessages);
                return self.mail.finish();
            }
        }
        count(Counter::StepsOnBoards);
        self.wake();
    }

    /// Any other member may sleep, waiting for a post or for room.
    #[inline(always)]
    pub fn wake(&self) {
        if self.others.iter().any(|alarm| alarm.is_armed())
            && let Some(board) = &self.board
        {
            board.wake(&self.others);
        }
    }
}
