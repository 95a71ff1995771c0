//! Takes the arguments of a collective that are significant on this rank, and tells them to the ranks that compare.

use super::buffers::{BufferUse, Items};
use super::comparison::{CallId, CallSummary, CheckMessage, DataSignature, OpSummary, SendQueue};
use super::holds::{HeldFor, HoldId, Holds};
use super::prelude::*;
use crate::coll::Role;

/// A collective, with its variants whose blocks differ.
#[derive(Clone, Copy, PartialEq)]
pub enum CollectiveKind {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    NeighborAllgather,
    NeighborAlltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Send,
    Receive,
}

/// The arguments of a collective. Each is asked for only where it is significant, and is `None` if the call will
/// refuse it.
pub trait CollectiveArguments {
    /// What the root makes of this rank. A root has `true` if it is one of the members that send or receive.
    fn role(&self) -> Option<Role<bool, ()>>;

    fn is_in_place(&self, side: Side) -> bool;

    /// Whether each block has a count of its own.
    fn has_counts(&self) -> bool;

    /// A buffer with one block. A broadcast has the same on both sides.
    fn block(&self, side: Side) -> Option<Items>;

    fn blocks(&self, side: Side, len: usize) -> Option<Vec<Items>>;

    /// The counts of a reduction's whole operand, and of this rank's result.
    fn reduced_counts(&self) -> Option<(usize, usize)>;

    /// So many items of a reduction's buffer.
    fn operand(&self, side: Side, count: usize) -> Option<Items>;

    /// A predefined operation, or else whether the program's function commutes.
    fn op(&self) -> Option<Result<Op, bool>>;
}

/// What a rank has alike with one other, on one of the channels between them.
type Block<P> = (P, i64, DataSignature);

/// What one rank does in a collective.
#[derive(Default)]
pub struct CallPart {
    pub buffers: Vec<BufferUse>,
    /// What all that send have alike with all that receive.
    data: Vec<DataSignature>,
    blocks: Vec<Block<Rank>>,
    root: Option<(u32, Option<u32>)>,
    reduction: Option<OpSummary>,
    /// Whether it would wait for all ranks in any MPI.
    synchronizes: bool,
}

type Arguments<'a> = &'a dyn CollectiveArguments;

impl CallPart {
    /// `None` if the call will fail.
    pub fn of(kind: CollectiveKind, comm: &Comm, call: Arguments) -> Option<Self> {
        use CollectiveKind::*;
        let synchronizes = matches!(kind, Barrier | Allgather | Alltoall | Allreduce);
        let mut own = Self { synchronizes, ..Self::default() };
        let role = if matches!(kind, Bcast | Gather | Scatter | Reduce) { Some(call.role()?) } else { None };
        own.root = match role {
            None => None,
            Some(Role::Root(is_member, _)) => Some((engine().me().0, is_member.then(|| comm.rank().0))),
            Some(Role::Member(root, ())) => Some((comm.peer(root).0, Some(root.0))),
            Some(Role::ProcNull) => return Some(own),
        };
        match kind {
            Barrier => {}
            Bcast => {
                let (sends, items) = (matches!(role?, Role::Root(..)), call.block(Side::Send)?);
                own.data.push(DataSignature { digest: items.digest(), sends });
                own.uses(items, sends);
            }
            Gather | Scatter => own.gather_or_scatter(call, kind == Gather, comm)?,
            Allgather | Alltoall => own.among_all(call, kind == Allgather, comm)?,
            NeighborAllgather | NeighborAlltoall => {
                own.among_neighbors(call, kind == NeighborAllgather, comm)?
            }
            Reduce | Allreduce | ReduceScatter | Scan | Exscan => own.reduce(call, kind, comm)?,
        }
        Some(own)
    }

    fn uses(&mut self, items: Items, only_reads: bool) {
        self.buffers.push(BufferUse { items, writes: !only_reads });
    }

    /// Adds what goes to or comes from some ranks.
    fn moves<'a>(&mut self, call: Arguments, sends: bool, blocks: impl Iterator<Item = (Rank, &'a Items)>) {
        let mut blocks =
            blocks.map(|(rank, items)| (rank, 0, DataSignature { digest: items.digest(), sends }));
        if call.has_counts() {
            self.blocks.extend(blocks);
        } else {
            self.data.extend(blocks.next().map(|block| block.2));
        }
    }

    fn gather_or_scatter(&mut self, call: Arguments, gathers: bool, comm: &Comm) -> Option<()> {
        let (all, own) = if gathers { (Side::Receive, Side::Send) } else { (Side::Send, Side::Receive) };
        let root = match call.role()? {
            Role::Member(root, ()) => Some(root),
            _ => {
                let is_member = comm.remote().is_none();
                let staying = (is_member && call.is_in_place(own)).then(|| comm.rank());
                let blocks = call.blocks(all, comm.targets().size())?;
                let moving = || (0..).map(Rank).zip(&blocks).filter(|block| Some(block.0) != staying);
                self.moves(call, !gathers, moving());
                moving().for_each(|(_, items)| self.uses(items.clone(), !gathers));
                (is_member && staying.is_none()).then(|| comm.rank())
            }
        };
        if let Some(root) = root {
            let items = call.block(own)?;
            self.moves(call, gathers, [(root, &items)].into_iter());
            self.uses(items, gathers);
        }
        Some(())
    }

    fn among_all(&mut self, call: Arguments, same_to_all: bool, comm: &Comm) -> Option<()> {
        let (len, me, in_place) = (comm.targets().size(), comm.rank().index(), call.is_in_place(Side::Send));
        let received = call.blocks(Side::Receive, len)?;
        let sent = match (same_to_all, in_place) {
            (true, true) => vec![received.get(me)?.clone()],
            (true, false) => vec![call.block(Side::Send)?],
            (false, true) => received.clone(),
            (false, false) => call.blocks(Side::Send, len)?,
        };
        self.moves(call, true, (0..len).map(Rank::at).zip(sent.iter().cycle()));
        self.moves(call, false, (0..).map(Rank).zip(&received));
        sent.into_iter().filter(|_| !in_place).for_each(|items| self.uses(items, true));
        for (at, items) in received.into_iter().enumerate() {
            self.uses(items, same_to_all && in_place && at == me);
        }
        Some(())
    }

    fn among_neighbors(&mut self, call: Arguments, same_to_all: bool, comm: &Comm) -> Option<()> {
        let crate::coll::Neighbors { sources, destinations, cartesian } = &**comm.neighbors().ok()?;
        let sent = match destinations.len() {
            len @ 1.. if same_to_all => vec![call.block(Side::Send)?; len],
            len => call.blocks(Side::Send, len)?,
        };
        let received = call.blocks(Side::Receive, sources.len())?;
        for (sends, ranks, blocks) in [(true, destinations, sent), (false, sources, received)] {
            let mut edges = FxHashMap::<Rank, usize>::default();
            for (at, (rank, items)) in ranks.iter().copied().zip(blocks).enumerate() {
                let Some(rank) = rank else { continue };
                // In a grid, what goes down comes from above. In a graph, edges between two ranks keep their order.
                let nth = *edges.entry(rank).and_modify(|count| *count += 1).or_default();
                let channel = if *cartesian { at ^ usize::from(sends) } else { nth };
                self.blocks.push((rank, channel as i64, DataSignature { digest: items.digest(), sends }));
                self.uses(items, sends);
            }
        }
        Some(())
    }

    fn reduce(&mut self, call: Arguments, kind: CollectiveKind, comm: &Comm) -> Option<()> {
        let role = if kind == CollectiveKind::Reduce { call.role() } else { None };
        let (all, own) = call.reduced_counts()?;
        let (gives, gets) = match role {
            Some(Role::Root(is_member, _)) => (is_member, true),
            Some(_) => (true, false),
            None => (true, kind != CollectiveKind::Exscan || comm.rank() != Rank(0)),
        };
        let in_place = gives && call.is_in_place(Side::Send);
        let whole = call.operand(if gives && !in_place { Side::Send } else { Side::Receive }, all)?;
        let digest = whole.digest();
        self.data.extend(gives.then_some(DataSignature { digest, sends: true }));
        self.data.extend(gets.then_some(DataSignature { digest, sends: false }));
        self.uses(whole, gives && !(in_place && gets));
        if gives && gets && !in_place {
            self.uses(call.operand(Side::Receive, own)?, false);
        }
        self.reduction = Some(match call.op()? {
            Ok(op) => OpSummary::Predefined(op as u8),
            Err(commutes) => OpSummary::User { commutes },
        });
        Some(())
    }
}

/// How many calls a communicator has had. All its members count alike.
#[derive(Default)]
struct CommCounts {
    collectives: u64,
    windows: u64,
    /// By partner and tag, and whether they send.
    partitioned: FxHashMap<(Peer, i32, bool), u64>,
}

#[derive(Default)]
pub struct CallCounts(FxHashMap<Context, CommCounts>);

fn next(count: &mut u64, comm: &Comm) -> CallId {
    *count += 1;
    CallId(bytemuck::cast(comm.context()), *count - 1)
}

/// Tells the receiver of a block between this rank and its `partner`.
fn send_block(out: &mut SendQueue, id: CallId, site: CallSite, (partner, channel, data): Block<Peer>) {
    let me = engine().me();
    let (from, to) = if data.sends { (me, partner) } else { (partner, me) };
    out.send(to, &CheckMessage::Block { id, from: from.0, channel, site, data });
}

impl CallCounts {
    fn of(&mut self, comm: &Comm) -> &mut CommCounts {
        self.0.entry(comm.context()).or_default()
    }

    pub fn forget(&mut self, context: Context) {
        self.0.remove(&context);
    }

    pub fn next_collective(&mut self, comm: &Comm) -> CallId {
        next(&mut self.of(comm).collectives, comm)
    }

    /// A number for a new window, which is the same on all its ranks.
    pub fn next_window(&mut self, comm: &Comm) -> u64 {
        bytemuck::cast(comm.context().derive(next(&mut self.of(comm).windows, comm).1 + 1))
    }

    /// Tells the others of a call. A blocking one brings `holds`, and may get a hold.
    pub fn declare(
        &mut self,
        own: &CallPart,
        comm: &Comm,
        site: CallSite,
        holds: Option<&mut Holds>,
        queue: &mut SendQueue,
    ) -> Option<HoldId> {
        // Another job may not be checked.
        if !comm.team().foreign_jobs().is_empty() {
            return None;
        }
        let id = self.next_collective(comm);
        for &(rank, channel, data) in &own.blocks {
            send_block(queue, id, site, (comm.peer(rank), channel, data));
        }
        let (first, remote) = (comm.group().peer(Rank(0)), comm.remote());
        let leader = remote.map_or(first, |remote| first.min(remote.peer(Rank(0))));
        // Between two groups, data without a root goes both ways. The second direction is towards the leader's group.
        let direction = |sends: bool| remote.is_some() && own.root.is_none() && sends != (leader == first);
        let hold = holds.and_then(|holds| holds.open(site, HeldFor::Members { needed: own.synchronizes }));
        let summary = CallSummary {
            site,
            members: comm.size() + remote.map_or(0, |remote| remote.size()),
            hold,
            root: own.root,
            data: own.data.iter().map(|&data| (direction(data.sends), data)).collect(),
            reduction: own.reduction.map(|reduction| (direction(true), reduction)),
        };
        queue.send(leader, &CheckMessage::Call(id, summary));
        hold
    }

    /// Tells of a partitioned send or receive. Those with one tag pair off in the order in which they are made.
    pub fn declare_partitioned(
        &mut self,
        (comm, partner, tag): (&Comm, Rank, i32),
        site: CallSite,
        digest: Digest,
        sends: bool,
        queue: &mut SendQueue,
    ) {
        let partner = comm.peer(partner);
        if partner.index() < engine().job().size {
            let id = next(self.of(comm).partitioned.entry((partner, tag, sends)).or_default(), comm);
            send_block(queue, id, site, (partner, !i64::from(tag), DataSignature { digest, sends }));
        }
    }
}
