//! This rank's paths through a team's hierarchy, and one operation's way along one of them.
//!
//! Tuning picks a path for each call. Paths are built on first use, and share the exchanges of the subgroups that they
//! have in common.

use std::ops::Range;
use std::sync::OnceLock;

use crate::base::copy::StoreTuner;
use crate::base::counters::{Counter, count};
use crate::base::{Rank, Result};
use crate::coll::bytes::{ScratchSpace, digest};
use crate::coll::exchange::board::CAPACITY;
use crate::coll::exchange::header::CallHeader;
use crate::coll::exchange::leaders::Leaders;
use crate::coll::exchange::messenger::StepMessenger;
use crate::coll::exchange::reduction_tree::ReductionTree;
use crate::coll::exchange::rounds::{Exchange, Readers};
use crate::coll::group::{GroupTree, LeafOrder};
use crate::coll::hierarchy::Subgroup;
use crate::coll::select::CallParams;
use crate::job::tuning::{Algorithm, Choice, Collective, Shape};
use crate::runtime::Engine;

/// A subgroup that this rank is in.
pub struct PathLevel {
    pub subgroup: Subgroup,
    pub tree: ReductionTree,
    /// Those of this rank's inclusive and exclusive scans.
    pub prefix_trees: [OnceLock<ReductionTree>; 2],
    /// Its index among the team's exchanges.
    pub exchange: usize,
    /// Whether it is the root level of the hierarchy.
    is_root: bool,
}

impl PathLevel {
    /// The member through which data passes to or from the leaf at `position`. Below the root level it is the leader.
    #[inline(always)]
    pub fn hub(&self, position: usize) -> usize {
        if self.is_root { self.subgroup.toward(position) } else { 0 }
    }

    /// Who reads what goes up: the leader, or on the root level those given.
    #[inline(always)]
    pub fn readers(&self, on_root_level: Readers) -> Readers {
        if self.is_root { on_root_level } else { Readers::One(0) }
    }

    /// The positions of the leaves that a member stands for.
    #[inline(always)]
    pub fn subtree(&self, member: usize) -> Range<usize> {
        self.subgroup.bounds[member]..self.subgroup.bounds[member + 1]
    }
}

/// What tells a team's paths apart: the tree, the shape and the radix.
type PathKey = (LeafOrder, Shape, usize);

/// This rank's subgroups on its node. It leads all but perhaps the last.
pub struct TreePath {
    key: PathKey,
    /// That of the hierarchy.
    fingerprint: u64,
    levels: Vec<PathLevel>,
    /// How many of them lie below the root level.
    below: usize,
    /// Whether the root level holds the whole team.
    is_flat: bool,
    /// The subgroup of the root level, which this rank need not be in.
    pub root_level: Subgroup,
    /// Whether that is the subgroup of the nodes' leaders. All levels then lie below it.
    pub spans_nodes: bool,
    /// This rank's index among those leaders.
    leads_node: Option<usize>,
}

impl TreePath {
    /// The levels, lowest first.
    #[inline(always)]
    pub fn levels(&self) -> &[PathLevel] {
        &self.levels
    }

    /// The levels below the root level, lowest first.
    #[inline(always)]
    pub fn lower(&self) -> &[PathLevel] {
        &self.levels[..self.below]
    }

    /// The root level, if it is within a node and this rank is on it.
    #[inline(always)]
    pub fn top(&self) -> Option<&PathLevel> {
        self.levels.get(self.below)
    }

    /// The only level, if it holds the whole team.
    #[inline(always)]
    pub fn flat(&self) -> Option<&PathLevel> {
        if self.is_flat { self.top() } else { None }
    }

    /// The member of the root level that stands for the leaf at `position`.
    #[inline(always)]
    pub fn representative(&self, position: usize) -> Rank {
        self.root_level.members[self.root_level.toward(position)]
    }

    /// `digest` is that of the team's calls so far.
    #[inline(always)]
    fn header(&self, params: CallParams, digest: u32) -> CallHeader {
        let digest = self.fingerprint ^ u64::from((digest ^ params.counts) >> 16);
        CallHeader::new(params.collective, params.root, params.bytes, digest)
    }
}

#[inline(always)]
fn may_use_boards(params: CallParams, choice: Choice) -> bool {
    choice.algorithm != Algorithm::Messages && params.indivisible <= CAPACITY
}

/// A team's paths and exchanges.
#[derive(Default)]
pub struct PathCache {
    paths: Vec<TreePath>,
    exchanges: Vec<Exchange>,
    /// What [`Self::flat_path`] has found for a barrier, whose choice never changes.
    barrier: Option<(usize, Choice)>,
    scratch: ScratchSpace,
    tuner: Option<Box<StoreTuner>>,
}

impl PathCache {
    /// Starts an operation of a team of at least two.
    #[inline(always)]
    pub(super) fn traverse<'a>(
        &'a mut self,
        engine: &'static Engine,
        mut messenger: StepMessenger<'a>,
        params: CallParams,
        choice: Choice,
        calls: u32,
    ) -> Traversal<'a> {
        let tree = messenger.group.tree(params.order, &engine.job().locality);
        let key = (params.order, choice.shape, choice.radix);
        let index = self.paths.iter().position(|path| path.key == key);
        let index = index.unwrap_or_else(|| self.build(engine, messenger, tree, key));
        let path = &self.paths[index];
        let (header, may_use_boards) = (path.header(params, calls), may_use_boards(params, choice));
        messenger.step.sizes = digest([params.bytes, params.counts as usize]).max(1);
        let mut on_boards = true;
        for level in &path.levels {
            on_boards &= self.exchanges[level.exchange].begin(header, messenger.step, may_use_boards);
        }
        Traversal {
            path,
            exchanges: &mut self.exchanges,
            scratch: &mut self.scratch,
            tuner: &mut self.tuner,
            is_persistent: false,
            tree,
            messenger: messenger.keyed(params.counts),
            choice,
            bytes: params.bytes,
            may_use_boards,
            on_boards,
            has_ended: false,
        }
    }

    /// The level for an operation, if one holds the whole team and has its board.
    #[inline(always)]
    pub(super) fn flat_level(
        &mut self,
        params: CallParams,
        calls: u32,
        choose: impl FnOnce() -> Choice,
    ) -> Option<FlatLevel<'_>> {
        let (index, choice) = match (params.collective, self.barrier) {
            (Collective::Barrier, Some(known)) => known,
            (Collective::Barrier, None) => *self.barrier.insert(self.flat_path(params, choose())?),
            _ => self.flat_path(params, choose())?,
        };
        let path = &self.paths[index];
        let level = path.levels.first()?;
        let exchange = &mut self.exchanges[level.exchange];
        exchange.board()?;
        Some(FlatLevel { exchange, level, header: path.header(params, calls), choice })
    }

    /// The index of the path that a choice leads to, if it is flat and the choice is for a board.
    #[inline(always)]
    fn flat_path(&self, params: CallParams, choice: Choice) -> Option<(usize, Choice)> {
        let key = (params.order, choice.shape, choice.radix);
        let index = self.paths.iter().position(|path| path.key == key)?;
        let is_for_board = may_use_boards(params, choice) && choice.algorithm != Algorithm::SingleCopy;
        (is_for_board && self.paths[index].is_flat).then_some((index, choice))
    }

    /// Gives up the boards and the memory. What is left suits any new team of the same group.
    pub(super) fn reset(&mut self) {
        self.exchanges.iter_mut().for_each(Exchange::reset);
        self.scratch = ScratchSpace::default();
    }

    /// Gives back the memory that the next operation can take again.
    pub(super) fn trim(&mut self) {
        self.exchanges.iter_mut().for_each(Exchange::trim);
        self.scratch = ScratchSpace::default();
    }

    #[cold]
    fn build(
        &mut self,
        engine: &'static Engine,
        messenger: StepMessenger<'_>,
        tree: &GroupTree,
        key: PathKey,
    ) -> usize {
        let (me, size, hierarchy) = (messenger.me(), messenger.group.size(), &tree.hierarchy);
        let holds_all = |subgroup: &Subgroup| subgroup.bounds[0] == 0 && subgroup.bounds.ends_with(&[size]);
        let levels = Vec::from_iter(hierarchy.path(me, key.1, key.2).into_iter().map(|subgroup| {
            let known = self.exchanges.iter().position(|exchange| exchange.members() == subgroup.members);
            let exchange = known.unwrap_or_else(|| {
                self.exchanges.push(Exchange::new(engine, messenger, subgroup.members.clone()));
                self.exchanges.len() - 1
            });
            let (tree, is_root) = (ReductionTree::new(&subgroup.joins), holds_all(&subgroup));
            PathLevel { subgroup, tree, prefix_trees: Default::default(), exchange, is_root }
        }));
        let top = levels.last().filter(|level| level.is_root).map(|level| &level.subgroup);
        let leaders = hierarchy.node_leaders();
        let of_first_leaf = || hierarchy.path(hierarchy.leaf_order()[0], key.1, key.2).pop();
        self.paths.push(TreePath {
            key,
            fingerprint: tree.fingerprint,
            below: levels.len() - usize::from(top.is_some()),
            is_flat: top.is_some_and(|top| top.members.len() == size),
            spans_nodes: leaders.is_some(),
            leads_node: leaders.as_ref().and_then(|it| it.members.iter().position(|&rank| rank == me)),
            root_level: leaders.or(top.cloned()).or_else(of_first_leaf).expect("two ranks make a subgroup"),
            levels,
        });
        self.paths.len() - 1
    }
}

/// The only level of an operation that may take one round. Its exchange has a board.
pub struct FlatLevel<'a> {
    pub exchange: &'a mut Exchange,
    pub level: &'a PathLevel,
    pub header: CallHeader,
    pub choice: Choice,
}

/// The state of one operation. Dropped before [`Self::end`], it tells its subgroups that it has failed.
pub struct Traversal<'a> {
    pub path: &'a TreePath,
    pub exchanges: &'a mut [Exchange],
    pub scratch: &'a mut ScratchSpace,
    /// For what it pushes into other ranks' buffers.
    tuner: &'a mut Option<Box<StoreTuner>>,
    pub is_persistent: bool,
    pub tree: &'a GroupTree,
    /// For messages between ranks that share no subgroup, or after the last round.
    pub messenger: StepMessenger<'a>,
    pub choice: Choice,
    bytes: usize,
    may_use_boards: bool,
    on_boards: bool,
    has_ended: bool,
}

impl<'a> Traversal<'a> {
    /// The way to the other nodes, if the team has any and this rank leads its own.
    #[inline(always)]
    pub fn leaders(&self) -> Option<Leaders<'a>> {
        let me = self.path.leads_node?;
        count(Counter::StepsOnNetwork);
        Some(Leaders::new(self.messenger, &self.path.root_level, me))
    }

    /// The only level, if it holds the whole team and the operation has [started](Self::start) on its board.
    #[inline(always)]
    pub fn level_on_board(&mut self) -> Option<&'a PathLevel> {
        self.path.flat().filter(|level| self.exchanges[level.exchange].board().is_some())
    }

    /// Its scratch space, and the tuner for what it pushes into other ranks' buffers.
    pub fn pushing(&mut self) -> (&mut ScratchSpace, &mut StoreTuner) {
        (self.scratch, self.tuner.get_or_insert_with(|| StoreTuner::for_long_copies().into()))
    }

    /// This rank.
    #[inline(always)]
    pub fn me(&self) -> Rank {
        self.messenger.me()
    }

    /// The leaves that this rank stands for, if it does not lead its highest level.
    pub fn subtree(&self) -> Range<usize> {
        self.path.levels.last().map_or(0..0, |level| level.subtree(self.exchanges[level.exchange].me()))
    }

    /// Waits until every level has its medium.
    #[inline(always)]
    pub async fn start(&mut self) -> Result<()> {
        if !self.on_boards && self.choose_media() { Box::pin(self.request_boards()).await } else { Ok(()) }
    }

    /// Says whether any level is to request a board.
    #[inline(never)]
    fn choose_media(&mut self) -> bool {
        let choose =
            |level: &PathLevel| self.exchanges[level.exchange].choose_medium(self.may_use_boards, self.bytes);
        self.path.levels.iter().map(choose).fold(false, |any, requests| any | requests)
    }

    async fn request_boards(&mut self) -> Result<()> {
        for level in &self.path.levels {
            self.exchanges[level.exchange].request_board_if_due().await?;
        }
        // Only this can fail for a wrong size, and by now each level that was due has made its request.
        for level in &self.path.levels {
            self.exchanges[level.exchange].request_board_early(self.bytes).await?;
        }
        Ok(())
    }

    /// Ends an operation that has succeeded.
    #[inline(always)]
    pub async fn end(&mut self) -> Result<()> {
        if !self.on_boards {
            for level in &self.path.levels {
                self.exchanges[level.exchange].flush().await?;
            }
        }
        self.has_ended = true;
        Ok(())
    }
}

impl Drop for Traversal<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        for level in &self.path.levels {
            let exchange = &mut self.exchanges[level.exchange];
            if !self.has_ended {
                exchange.abandon();
            }
            exchange.finish();
        }
        count(if self.path.is_flat { Counter::FlatCollectives } else { Counter::HierarchicalCollectives });
    }
}
