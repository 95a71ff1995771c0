//! How the members of a subgroup post data for each other.
//!
//! An operation is a series of rounds that all members pass through alike. In a round a member may post once, and
//! read what others post. The medium is a shared [`Board`] or else [`MessagePosts`], and algorithms need not know
//! which. All members use the same one for an operation.

use super::board::{Board, BoardMemory};
use super::fallback::MessagePosts;
use super::header::{CallHeader, explained};
use super::messenger::{InquiryTimer, StepMessenger};
use super::reduction_tree::{Operands, ReductionTree};
use crate::base::copy::LINE;
use crate::base::counters::{Counter, count};
use crate::base::{Error, Rank, Result};
use crate::coll::blocks::ReduceArgs;
use crate::coll::bytes::{PostWriter, transfer};
use crate::coll::group::Group;
use crate::datatype::Buffer;
use crate::p2p::inquiry::Step;
use crate::runtime::{Engine, until, when_stored};
use crate::shm::Wakeup;

/// A subgroup requests a board at this operation, so that a short-lived team makes no system call.
const FIRST_REQUEST: u64 = 4;
/// A wider one does so at once: its messages would connect every pair of members.
pub const WIDE: usize = 8;
/// So does an operation of this many bytes.
const LONG: usize = 64 << 10;
/// One that got no board tries again after twice as many operations, but after at most this many.
const LONGEST_BACKOFF: u64 = 1024;

/// The members that read a post.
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

/// Where an operand lies in each member's post.
#[derive(Clone, Copy)]
pub enum Operand {
    /// From offset `at` on, in a post of `len` bytes.
    Range { len: usize, at: usize },
    /// In the reader's cell, which has so many bytes.
    Cell(usize),
}

/// Gets a member and its post.
type PostVisitor<'a> = &'a (dyn Fn(usize, &Buffer<'_>) + Sync);

/// One member's side of a subgroup. Members are named by their index.
pub struct Exchange {
    me: usize,
    /// The board, if the current operation uses it.
    board: Option<Box<Board>>,
    header: CallHeader,
    engine: &'static Engine,
    /// Those of the other members.
    wakeups: Vec<&'static Wakeup>,
    members: Vec<Rank>,
    pub operands: Operands,
    /// Whether the caller of the current operation waits until it ends.
    pub is_blocking: bool,
    /// The board, while an operation uses messages instead.
    unused: Option<Box<Board>>,
    messages: MessagePosts,
    step: Step,
    team: Group,
    /// The operations that would have used a board, and the one that will request it.
    without_board: u64,
    next_request: u64,
}

fn first_request(members: usize) -> u64 {
    if members > WIDE { 0 } else { FIRST_REQUEST }
}

impl Exchange {
    /// That of `members`, among them the rank that `messenger` sends from.
    pub fn new(engine: &'static Engine, messenger: StepMessenger<'_>, members: Vec<Rank>) -> Self {
        let (rank, team) = (messenger.me(), messenger.group.clone());
        let others = members.iter().filter(|&&member| member != rank);
        Self {
            me: members.iter().position(|&member| member == rank).expect("a rank is in its subgroups"),
            board: None,
            header: CallHeader::UNKNOWN,
            engine,
            wakeups: others.map(|&member| engine.wakeup(team.peer(member))).collect(),
            operands: Operands::new(members.len()),
            next_request: first_request(members.len()),
            members,
            is_blocking: false,
            unused: None,
            messages: MessagePosts::default(),
            step: messenger.step,
            team,
            without_board: 0,
        }
    }

    /// Makes it as new.
    pub fn reset(&mut self) {
        self.messages.finish();
        self.operands.trim();
        (self.board, self.unused) = (None, None);
        (self.without_board, self.next_request) = (0, first_request(self.members.len()));
    }

    /// Gives back the memory that the next operation can take again.
    pub fn trim(&mut self) {
        self.operands.trim();
        self.board.iter_mut().chain(&mut self.unused).for_each(|board| board.trim());
    }

    #[inline(always)]
    pub fn me(&self) -> usize {
        self.me
    }

    /// That of the operation that has [begun](Self::begin).
    pub fn header(&self) -> CallHeader {
        self.header
    }

    #[inline(always)]
    pub fn members(&self) -> &[Rank] {
        &self.members
    }

    #[inline(always)]
    pub fn board(&mut self) -> Option<&mut Board> {
        self.board.as_deref_mut()
    }

    /// The other members, starting after this one, so that not all read the same post at once.
    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let (me, size) = (self.me, self.members.len());
        (me + 1..me + size).map(move |index| if index < size { index } else { index - size })
    }

    /// The bytes of each reader's cell in a post of about `fragment` bytes.
    #[inline(always)]
    pub fn cell(&self, fragment: usize) -> usize {
        (fragment >> self.wakeups.len().next_power_of_two().trailing_zeros()).max(LINE)
    }

    /// Starts an operation, and says whether it is on the board. If not, [`Self::choose_medium`] must follow.
    #[inline(always)]
    pub fn begin(&mut self, header: CallHeader, step: Step, may_use_board: bool) -> bool {
        (self.header, self.step) = (header, step);
        may_use_board && self.board.is_some()
    }

    /// Puts an operation of `bytes` on the board, if it may be and there is one. Says whether
    /// [`Self::request_board_if_due`] and [`Self::request_board_early`] must follow.
    pub fn choose_medium(&mut self, may_use_board: bool, bytes: usize) -> bool {
        if !may_use_board {
            self.unused = self.unused.take().or(self.board.take());
        } else if self.board.is_none() {
            self.board = self.unused.take();
            self.without_board += 1;
        }
        may_use_board && self.board.is_none() && (self.without_board >= self.next_request || bytes >= LONG)
    }

    /// All members do this at the same operation, so they agree on the medium even if their calls differ.
    pub async fn request_board_if_due(&mut self) -> Result<()> {
        if self.board.is_none() && self.without_board >= self.next_request {
            self.next_request = self.without_board + self.without_board.min(LONGEST_BACKOFF);
            let header = std::mem::replace(&mut self.header, CallHeader::UNKNOWN);
            self.request_board().await?;
            self.header = header;
        }
        Ok(())
    }

    /// Requests one before that is due, if an operation of `bytes` is worth it. The leader first checks that all are
    /// in its call, since a member with a smaller size would not learn of the board.
    pub async fn request_board_early(&mut self, bytes: usize) -> Result<()> {
        if self.board.is_none() && bytes >= LONG {
            self.arrive(Readers::One(0)).await?;
            self.request_board().await?;
        }
        Ok(())
    }

    /// The leader tries the pool, and posts the offset of what it got. No board lies at offset zero.
    async fn request_board(&mut self) -> Result<()> {
        let (job, size) = (self.engine.job(), self.members.len());
        let mut board = if self.me == 0 { BoardMemory::create(job, size) } else { None };
        let mut offset = [board.as_ref().map_or(0, BoardMemory::offset)];
        let word = Buffer::of_mut(&mut offset);
        if self.me == 0 {
            self.post_buffer(Readers::All, &word).await?;
            self.flush().await?;
        } else {
            transfer(&word, &self.read(0, word.len()).await?);
        }
        self.messages.next_round();
        let [offset] = offset;
        count(if offset == 0 { Counter::BoardsRefused } else { Counter::BoardsJoined });
        if self.me != 0 && offset != 0 {
            let memory = self.engine.memory_of(self.team.peer(self.members[0]));
            // SAFETY: the leader has made this board for these members, each of which opens it once, as itself.
            board = Some(unsafe { BoardMemory::open(memory, offset, self.me, size) }?);
        }
        self.board = board.map(|memory| Board::new(job, memory));
        Ok(())
    }

    /// Empty posts, by which the readers learn that all members are in their call. The round goes on.
    #[inline(always)]
    pub async fn arrive(&mut self, readers: Readers) -> Result<()> {
        self.post(readers, 0, |_| {}).await?;
        if readers.include(self.me) {
            for member in self.others() {
                self.read(member, 0).await?;
            }
        }
        Ok(())
    }

    /// Posts `len` bytes, which `fill` writes, unless this member is their only reader.
    #[inline(always)]
    pub async fn post(
        &mut self,
        to: Readers,
        len: usize,
        mut fill: impl FnMut(&mut PostWriter<'_>) + Send,
    ) -> Result<()> {
        if to == Readers::One(self.me) {
            return Ok(());
        }
        let Some(board) = &mut self.board else {
            self.drain(MessagePosts::room_for_one(1)).await?;
            return self.send(to, len, &mut fill);
        };
        until(|| board.try_post(self.header, len, &mut fill)).await;
        self.wake();
        Ok(())
    }

    /// [`Self::post`] for all of a buffer.
    #[inline(always)]
    pub fn post_buffer(&mut self, to: Readers, data: &Buffer<'_>) -> impl Future<Output = Result<()>> + Send {
        self.post(to, data.len(), move |post| post.put(0, data))
    }

    /// Posts a cell of `cell` bytes for each other member. `fill` gets the member, and need not fill it all.
    #[inline(always)]
    pub async fn post_cells(
        &mut self,
        cell: usize,
        mut fill: impl FnMut(usize, &mut PostWriter<'_>) + Send,
    ) -> Result<()> {
        let (me, cells) = (self.me, self.wakeups.len());
        if self.board.is_some() {
            let fill_all = |post: &mut PostWriter<'_>| {
                (0..cells)
                    .for_each(|index| fill(index + usize::from(index >= me), &mut post.tail(index * cell)));
            };
            return self.post(Readers::All, cells * cell, fill_all).await;
        }
        for member in self.others() {
            self.drain(MessagePosts::room_for_one(cells)).await?;
            self.send(Readers::One(member), cell, &mut |post| fill(member, post))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn send(&mut self, to: Readers, len: usize, fill: &mut dyn FnMut(&mut PostWriter<'_>)) -> Result<()> {
        let readers = self.others().filter(|&member| to.include(member)).map(|member| self.members[member]);
        let messenger = StepMessenger::new(self.members[self.me], self.step, &self.team);
        self.messages.send(messenger, self.header, readers, len, fill)
    }

    /// Waits until no more than `most` posts are in flight as messages.
    #[inline(always)]
    async fn drain(&mut self, most: usize) -> Result<()> {
        if self.messages.in_flight() > most {
            let messenger = StepMessenger::new(self.members[self.me], self.step, &self.team);
            Box::pin(self.messages.drain(messenger, most)).await?;
        }
        Ok(())
    }

    /// Waits until all that this member has posted can be read without its help, as it must be while it computes.
    #[inline(always)]
    pub fn flush(&mut self) -> impl Future<Output = Result<()>> + Send {
        self.drain(0)
    }

    /// The `len` bytes that another member posts in this round.
    #[inline(always)]
    pub async fn read(&mut self, from: usize, len: usize) -> Result<Buffer<'_>> {
        let post = match &mut self.board {
            Some(board) => when_stored(self.is_blocking, || board.try_read(from, len)).await,
            None => {
                // A leader always answers a request for a board, so a wide subgroup need not ask whether it has left.
                let is_request = self.header == CallHeader::UNKNOWN;
                let timer = if is_request { InquiryTimer::NEVER } else { InquiryTimer::default() };
                let messenger = StepMessenger::new(self.members[self.me], self.step, &self.team);
                self.messages.receive(messenger, self.members[from], len, timer).await?
            }
        };
        if post.header != self.header || post.len != len {
            return Err(self.mismatch(self.header, post.header, from));
        }
        // SAFETY: the post has these bytes until the round ends, which the buffer's borrow prevents.
        Ok(unsafe { Buffer::bytes(post.data, len) })
    }

    /// Where this member's cell ends in another's post. A message holds only that cell.
    #[inline(always)]
    fn cell_end(&self, from: usize, cell: usize) -> usize {
        if self.board.is_some() { (self.me + usize::from(self.me < from)) * cell } else { cell }
    }

    /// This member's cell of what another member posts in this round.
    #[inline(always)]
    pub async fn read_cell(&mut self, from: usize, cell: usize) -> Result<Buffer<'_>> {
        let end = self.cell_end(from, cell);
        Ok(self.read(from, end).await?.slice(end - cell, cell))
    }

    /// Sets `out` to the reduction of `mine` and an `operand` from each other member's post in this round. Both buffers
    /// are contiguous. `visit` sees each whole post.
    pub async fn reduce(
        &mut self,
        tree: &ReductionTree,
        ReduceArgs { mine, out, reducer }: ReduceArgs<'_>,
        operand: Operand,
        visit: Option<PostVisitor<'_>>,
    ) -> Result<()> {
        for member in self.others() {
            let (len, at) = match operand {
                Operand::Range { len, at } => (len, at),
                Operand::Cell(cell) => (self.cell_end(member, cell), self.cell_end(member, cell) - cell),
            };
            let post = self.read(member, len).await?;
            visit.inspect(|visit| visit(member, &post));
            let address = Operands::address(&post, at + out.len()).wrapping_add(at);
            self.operands.set(member, address);
        }
        self.operands.set(self.me, Operands::address(mine, out.len()));
        // SAFETY: each operand was just set and checked for its length, and the round has not ended.
        unsafe { tree.reduce(reducer, &mut self.operands, out) }
    }

    /// The error for meeting another call in a member's post.
    #[cold]
    pub fn mismatch(&self, ours: CallHeader, theirs: CallHeader, member: usize) -> Error {
        explained(self.step.operation.context, ours.mismatch(theirs, self.members[member]))
    }

    /// Ends a round.
    #[inline(always)]
    pub fn next_round(&mut self) {
        match &mut self.board {
            Some(board) => board.next_round(),
            None => return self.messages.next_round(),
        }
        self.wake();
    }

    /// Tells the others that this member has met an error, so that none waits for its posts.
    #[cold]
    pub fn abandon(&mut self) {
        if let Some(board) = &self.board {
            board.abandon();
            return self.wakeups.iter().for_each(|wakeup| wakeup.wake());
        }
        self.header = CallHeader::ABANDONED;
        // Without memory for a message, the first error is still the one to report.
        let _ = self.send(Readers::All, 0, &mut |_| {});
    }

    /// Ends the operation.
    #[inline(always)]
    pub fn finish(&mut self) {
        match &mut self.board {
            Some(board) => board.finish(),
            None => {
                count(Counter::StepsByMessages);
                return self.messages.finish();
            }
        }
        count(Counter::StepsOnBoards);
        self.wake();
    }

    /// Any other member may sleep, waiting for a post or for room.
    #[inline(always)]
    pub fn wake(&self) {
        if self.wakeups.iter().any(|wakeup| wakeup.is_armed())
            && let Some(board) = &self.board
        {
            board.wake(&self.wakeups);
        }
    }
}
