//! The crews that one operation passes through on this rank.
//!
//! Tuning picks a ladder of the team's hierarchy for each call. Ladders are built on first use, and
//! share the crews that they have in common.

use crate::base::counters::{Counter, count};
use crate::base::{Rank, Result};
use crate::coll::bytes::{Stage, digest};
use crate::coll::crew::Crew;
use crate::coll::exchange::board::CAPACITY;
use crate::coll::exchange::header::Call;
use crate::coll::exchange::messenger::Wire;
use crate::coll::group::{Order, Tree};
use crate::coll::hierarchy::Subgroup;
use crate::coll::hierarchy::reduction_tree::Fold;
use crate::coll::network::Network;
use crate::datatype::{Buffer, Reducer};
use crate::job::tuning::{Algorithm, Choice, Collective, Shape};
use crate::runtime::Engine;

/// What selects an operation's schedule. It is the same on all ranks.
#[derive(Clone, Copy)]
pub struct Work {
    pub collective: Collective,
    pub root: Rank,
    pub bytes: usize,
    pub order: Order,
    /// The most bytes that must travel in one post.
    pub indivisible: usize,
    /// A digest of the blocks' sizes, where `bytes` does not tell them.
    pub counts: u32,
}

impl Work {
    #[inline(always)]
    pub fn moving(collective: Collective, bytes: usize) -> Self {
        Self { collective, root: Rank(0), bytes, order: Order::Locality, indivisible: 0, counts: 0 }
    }

    #[inline(always)]
    pub fn reducing(collective: Collective, bytes: usize, reducer: &Reducer) -> Self {
        let order = if reducer.commutative() { Order::Locality } else { Order::Rank };
        Self { order, indivisible: reducer.unit(), ..Self::moving(collective, bytes) }
    }

    #[inline(always)]
    pub fn rooted(self, root: Rank) -> Self {
        Self { root, ..self }
    }

    /// Never zero.
    #[inline(always)]
    fn sizes(self) -> u32 {
        digest([self.bytes, self.counts as usize]).max(1)
    }

    /// `digest` is that of the team's calls so far.
    #[inline(always)]
    fn call(self, ladder: &Ladder, digest: u32) -> Call {
        Call::new(
            self.collective,
            self.root,
            self.bytes,
            ladder.fingerprint ^ u64::from((digest ^ self.counts) >> 16),
        )
    }

    /// Whether it may run on boards.
    #[inline(always)]
    fn is_shared(self, choice: Choice) -> bool {
        choice.algorithm != Algorithm::Messages && self.indivisible <= CAPACITY
    }
}

/// A rung on which this rank stands.
pub struct Level {
    pub rung: Subgroup,
    pub fold: Fold,
    /// Its index among the team's crews.
    pub crew: usize,
}

/// This rank's rungs on its node. It leads all but perhaps the last.
pub struct Ladder {
    key: (Order, Shape, usize),
    /// That of the hierarchy.
    fingerprint: u64,
    levels: Vec<Level>,
    /// How many of them lie below the top of the hierarchy.
    below: usize,
    /// Whether the top level holds the whole team.
    is_flat: bool,
    /// The top rung, on which this rank need not stand.
    summit: Subgroup,
    /// Whether that is the rung of the nodes' leaders. All levels then lie below it.
    spans_nodes: bool,
    /// This rank's index among those leaders.
    leads_node: Option<usize>,
}

impl Ladder {
    /// The levels, lowest first.
    #[inline(always)]
    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    /// The levels below the top of the hierarchy, lowest first.
    #[inline(always)]
    pub fn lower(&self) -> &[Level] {
        &self.levels[..self.below]
    }

    /// The top level, if this rank stands on it.
    #[inline(always)]
    pub fn top(&self) -> Option<&Level> {
        self.levels.get(self.below)
    }

    /// The only level, if it holds the whole team.
    #[inline(always)]
    pub fn flat(&self) -> Option<&Level> {
        if self.is_flat { self.top() } else { None }
    }

    /// The rung of the nodes' leaders, if the team spans nodes.
    #[inline(always)]
    pub fn leaders(&self) -> Option<&Subgroup> {
        self.spans_nodes.then_some(&self.summit)
    }

    /// The member of the top rung that stands for the leaf at `position`.
    #[inline(always)]
    pub fn holder(&self, position: usize) -> Rank {
        self.summit.members[self.summit.toward(position)]
    }
}

/// Memory that a team's reductions use again and again.
#[derive(Default)]
pub struct Scratch {
    pub operands: Vec<Buffer<'static>>,
    pub partials: Stage,
    pub fragment: Stage,
}

/// A team's ladders and crews.
#[derive(Default)]
pub struct Ladders {
    ladders: Vec<Ladder>,
    crews: Vec<Crew>,
    scratch: Scratch,
}

impl Ladders {
    /// Starts an operation of a team of at least two. [`Climb::start`] must follow.
    #[inline(always)]
    pub fn climb<'a>(
        &'a mut self,
        engine: &'static Engine,
        mut wire: Wire<'a>,
        work: Work,
        choice: Choice,
        digest: u32,
    ) -> Climb<'a> {
        let (tree, key) =
            (wire.group.tree(work.order, &engine.job().locality), (work.order, choice.shape, choice.radix));
        let index = self.ladders.iter().position(|ladder| ladder.key == key);
        let index = index.unwrap_or_else(|| self.build(engine, wire, tree, key));
        let ladder = &self.ladders[index];
        let call = work.call(ladder, digest);
        wire.step.sizes = work.sizes();
        let shared = work.is_shared(choice);
        let mut on_boards = true;
        for level in &ladder.levels {
            on_boards &= self.crews[level.crew].begin(call, wire.step, shared);
        }
        let (crews, scratch) = (&mut self.crews[..], &mut self.scratch);
        Climb {
            ladder,
            crews,
            scratch,
            tree,
            wire: wire.keyed(work.counts),
            choice,
            bytes: work.bytes,
            shared,
            on_boards,
            done: false,
        }
    }

    /// The crew for an operation, if one holds the whole team and has its board.
    #[inline(always)]
    pub fn round(&mut self, work: Work, choice: Choice, digest: u32) -> Option<Round<'_>> {
        let key = (work.order, choice.shape, choice.radix);
        let ladder = self.ladders.iter().find(|ladder| ladder.key == key)?;
        let level =
            ladder.flat().filter(|_| work.is_shared(choice) && choice.algorithm != Algorithm::SingleCopy)?;
        let crew = &mut self.crews[level.crew];
        crew.board()?;
        let call = work.call(ladder, digest);
        Some(Round { crew, level, scratch: &mut self.scratch, call, choice })
    }

    /// Gives up the boards and the memory. What is left suits any new team of the same group.
    pub fn vacate(&mut self) {
        self.crews.iter_mut().for_each(Crew::vacate);
        self.scratch = Scratch::default();
    }

    /// Gives back the memory that the next operation can take again.
    pub fn trim(&mut self) {
        self.crews.iter_mut().for_each(Crew::trim);
        self.scratch = Scratch::default();
    }

    #[cold]
    fn build(
        &mut self,
        engine: &'static Engine,
        wire: Wire<'_>,
        tree: &Tree,
        key: (Order, Shape, usize),
    ) -> usize {
        let ladder_of = |rank| tree.hierarchy.path(rank, key.1, key.2);
        let rungs = ladder_of(wire.envelope.source);
        let top =
            rungs.last().filter(|rung| rung.bounds[0] == 0 && rung.bounds.ends_with(&[wire.group.size()]));
        let below = rungs.len() - usize::from(top.is_some());
        let is_flat = top.is_some_and(|top| top.members.len() == wire.group.size());
        let leaders = tree.hierarchy.node_leaders();
        let spans_nodes = leaders.is_some();
        let leads_node = leaders
            .as_ref()
            .and_then(|rung| rung.members.iter().position(|&rank| rank == wire.envelope.source));
        let summit =
            leaders.or_else(|| top.cloned()).or_else(|| ladder_of(tree.hierarchy.leaf_order()[0]).pop());
        let levels = rungs.into_iter().map(|rung| {
            let crew =
                self.crews.iter().position(|crew| crew.members() == rung.members).unwrap_or_else(|| {
                    self.crews.push(Crew::new(engine, wire, rung.members.clone()));
                    self.crews.len() - 1
                });
            Level { fold: Fold::new(&rung.joins), rung, crew }
        });
        let (levels, summit) = (levels.collect(), summit.expect("a team of two or more has a top rung"));
        self.ladders.push(Ladder {
            key,
            fingerprint: tree.fingerprint,
            levels,
            below,
            is_flat,
            summit,
            spans_nodes,
            leads_node,
        });
        self.ladders.len() - 1
    }
}

/// The crew of an operation that may take one round.
pub struct Round<'a> {
    pub crew: &'a mut Crew,
    pub level: &'a Level,
    pub scratch: &'a mut Scratch,
    pub call: Call,
    pub choice: Choice,
}

/// One operation in progress. Dropped before [`Self::end`], it tells its crews that it has failed.
pub struct Climb<'a> {
    pub ladder: &'a Ladder,
    pub crews: &'a mut [Crew],
    pub scratch: &'a mut Scratch,
    pub tree: &'a Tree,
    /// For messages between ranks that share no crew, or after the last round.
    pub wire: Wire<'a>,
    pub choice: Choice,
    bytes: usize,
    shared: bool,
    on_boards: bool,
    done: bool,
}

impl<'a> Climb<'a> {
    /// The way to the other nodes, if the team has any and this rank leads its own.
    #[inline(always)]
    pub fn network(&self) -> Option<Network<'a>> {
        let me = self.ladder.leads_node?;
        count(Counter::StepsOnNetwork);
        Some(Network { wire: self.wire, rung: &self.ladder.summit, me })
    }

    /// Waits until every crew has its medium.
    #[inline(always)]
    pub async fn start(&mut self) -> Result<()> {
        if !self.on_boards && self.choose_media() { Box::pin(self.ask_for_boards()).await } else { Ok(()) }
    }

    /// Says whether any crew is to ask for a board.
    #[inline(never)]
    fn choose_media(&mut self) -> bool {
        let levels = self.ladder.levels().iter();
        levels.fold(false, |asks, level| asks | self.crews[level.crew].choose_medium(self.shared, self.bytes))
    }

    async fn ask_for_boards(&mut self) -> Result<()> {
        for level in self.ladder.levels() {
            self.crews[level.crew].ask_if_due().await?;
        }
        // Only this can fail for a wrong size, and by now each crew that was due has asked.
        for level in self.ladder.levels() {
            self.crews[level.crew].ask_early(self.bytes).await?;
        }
        Ok(())
    }

    /// This rank.
    #[inline(always)]
    pub fn me(&self) -> Rank {
        self.wire.envelope.source
    }

    /// Ends an operation that has succeeded.
    #[inline(always)]
    pub async fn end(&mut self) -> Result<()> {
        if !self.on_boards && !self.crews.iter().all(Crew::is_flushed) {
            Box::pin(self.flush()).await?;
        }
        self.done = true;
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        for level in self.ladder.levels() {
            self.crews[level.crew].flush().await?;
        }
        Ok(())
    }
}

impl Drop for Climb<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        for level in self.ladder.levels() {
            let crew = &mut self.crews[level.crew];
            if !self.done {
                crew.abandon();
            }
            crew.finish();
        }
        count(if self.ladder.flat().is_some() {
            Counter::FlatCollectives
        } else {
            Counter::HierarchicalCollectives
        });
    }
}
