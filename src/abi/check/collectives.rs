//! Reads the arguments of a collective that are significant on this rank, and tells them to those who compare.

use rustc_hash::FxHashMap;

use super::State;
use super::activity::Plan;
use super::agreement::{Note, Occasion, Operation, Share, Statement};
use super::holds::{Partner, Ticket};
use super::memory::{Items, Use};
use super::site::Site;
use crate::abi::array::Array;
use crate::abi::c::{MPI_Datatype, MPI_IN_PLACE};
use crate::abi::collective::Part;
use crate::abi::datatype::Given;
use crate::abi::observe::Call;
use crate::abi::op;
use crate::base::{Peer, Rank};
use crate::comm::Comm;
use crate::datatype::Digest;
use crate::runtime::{Context, engine};

/// How a collective's data goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    NeighbourAllgather,
    NeighbourAlltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
}

impl Pattern {
    /// That of a blocking collective, by its name in lower case and without `MPI_`.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches(['v', 'w']) {
            "barrier" => Self::Barrier,
            "bcast" => Self::Bcast,
            "gather" => Self::Gather,
            "scatter" => Self::Scatter,
            "allgather" => Self::Allgather,
            "alltoall" => Self::Alltoall,
            "neighbor_allgather" => Self::NeighbourAllgather,
            "neighbor_alltoall" => Self::NeighbourAlltoall,
            "reduce" => Self::Reduce,
            "allreduce" => Self::Allreduce,
            "reduce_scatter" | "reduce_scatter_block" => Self::ReduceScatter,
            "scan" => Self::Scan,
            "exscan" => Self::Exscan,
            _ => return None,
        })
    }
}

/// The names of a buffer's parameters.
#[derive(Clone, Copy)]
struct Side {
    one: [&'static str; 3],
    counts: &'static str,
    displacements: &'static str,
    datatypes: &'static str,
}

const SEND: Side = Side {
    one: ["sendbuf", "sendcount", "sendtype"],
    counts: "sendcounts",
    displacements: "sdispls",
    datatypes: "sendtypes",
};
const RECEIVE: Side = Side {
    one: ["recvbuf", "recvcount", "recvtype"],
    counts: "recvcounts",
    displacements: "rdispls",
    datatypes: "recvtypes",
};

impl Side {
    fn is_in_place(self, call: &Call) -> bool {
        call.pointer(self.one[0]) == MPI_IN_PLACE
    }

    fn one(self, call: &Call) -> Option<Items> {
        Items::named(call, self.one)
    }

    fn blocks(self, call: &Call, len: usize) -> Option<Vec<Items>> {
        let has = |name| call.word(name).is_some();
        let (base, [_, count, datatype]) = (call.word(self.one[0])?, self.one);
        let block = |count: i64, handle: MPI_Datatype, displacement: i64, in_bytes: bool| {
            let unit = if in_bytes { 1 } else { handle.of(count as usize).ok()?.extent() as i64 };
            Items::new(base.wrapping_add(displacement.wrapping_mul(unit)), count, handle)
        };
        if let Some(count) = call.word(count) {
            return (0..len as i64)
                .map(|at| block(count, call.int(datatype)?, at.wrapping_mul(count), false))
                .collect();
        }
        let displacements = if has("displs") { "displs" } else { self.displacements };
        // SAFETY: the arrays are significant here, so the standard asks for an element for each block.
        let (counts, displacements, datatypes) = unsafe {
            let datatypes = Array::<MPI_Datatype>::new(call.pointer(self.datatypes), "").read(len);
            (call.wide(self.counts).read(len).ok()?, call.wide(displacements).read(len).ok()?, datatypes)
        };
        let each = |at: usize| match call.int(datatype) {
            Some(handle) => block(counts[at], handle, displacements[at], false),
            None => block(counts[at], datatypes.as_ref().ok()?[at], displacements[at], true),
        };
        (0..len).map(each).collect()
    }
}

/// What one rank does in a collective.
#[derive(Default)]
pub struct Role {
    uses: Vec<Use>,
    /// What all that send have alike with all that receive.
    shares: Vec<Share>,
    /// What it has alike with one other rank, on one of the channels between them.
    blocks: Vec<(Rank, i64, Share)>,
    root: Option<(u32, i32)>,
    operation: Option<Operation>,
}

impl Role {
    /// `None` if the call will fail.
    pub fn of(call: &Call, pattern: Pattern, comm: &Comm) -> Option<Self> {
        let mut role = Self::default();
        let part = match call.int("root") {
            None => None,
            Some(root) => {
                let part = Part::of(root, comm).ok()?;
                role.root = match part {
                    Part::Root { .. } => Some((engine().me().0, root)),
                    Part::Member(rank) => Some((comm.peer(rank).0, root)),
                    Part::Bystander => return Some(role),
                };
                Some(part)
            }
        };
        match pattern {
            Pattern::Barrier => {}
            Pattern::Bcast => {
                let sends = matches!(part?, Part::Root { .. });
                let items = Items::named(call, ["buffer", "count", "datatype"])?;
                role.shares.push(Share { digest: items.digest(), sends });
                role.touch(items, sends);
            }
            Pattern::Gather | Pattern::Scatter => {
                role.rooted(call, pattern == Pattern::Gather, part?, comm)?
            }
            Pattern::Allgather | Pattern::Alltoall => {
                role.exchange(call, pattern == Pattern::Allgather, comm)?
            }
            Pattern::NeighbourAllgather | Pattern::NeighbourAlltoall => {
                role.neighbourly(call, pattern == Pattern::NeighbourAllgather, comm)?;
            }
            _ => role.reduction(call, pattern, part, comm)?,
        }
        Some(role)
    }

    fn touch(&mut self, items: Items, only_reads: bool) {
        self.uses.push(Use { items, writes: !only_reads });
    }

    /// Adds what goes to or comes from some ranks.
    fn pass<'a>(&mut self, call: &Call, sends: bool, blocks: impl Iterator<Item = (Rank, &'a Items)>) {
        let mut blocks = blocks.map(|(rank, items)| (rank, 0, Share { digest: items.digest(), sends }));
        if call.word(SEND.counts).or(call.word(RECEIVE.counts)).is_some() {
            self.blocks.extend(blocks);
        } else {
            self.shares.extend(blocks.next().map(|block| block.2));
        }
    }

    fn rooted(&mut self, call: &Call, gathers: bool, part: Part, comm: &Comm) -> Option<()> {
        let (all, own) = if gathers { (RECEIVE, SEND) } else { (SEND, RECEIVE) };
        let root = match part {
            Part::Member(root) => Some(root),
            _ => {
                let is_member = comm.remote().is_none();
                let staying = (is_member && own.is_in_place(call)).then(|| comm.rank());
                let blocks = all.blocks(call, comm.targets().size())?;
                let moving = || (0..).map(Rank).zip(&blocks).filter(|block| Some(block.0) != staying);
                self.pass(call, !gathers, moving());
                moving().for_each(|(_, items)| self.touch(items.clone(), !gathers));
                (is_member && staying.is_none()).then(|| comm.rank())
            }
        };
        if let Some(root) = root {
            let items = own.one(call)?;
            self.pass(call, gathers, [(root, &items)].into_iter());
            self.touch(items, gathers);
        }
        Some(())
    }

    fn exchange(&mut self, call: &Call, same_to_all: bool, comm: &Comm) -> Option<()> {
        let (len, me, in_place) = (comm.targets().size(), comm.rank().index(), SEND.is_in_place(call));
        let received = RECEIVE.blocks(call, len)?;
        let sent = match (same_to_all, in_place) {
            (true, true) => vec![received.get(me)?.clone()],
            (true, false) => vec![SEND.one(call)?],
            (false, true) => received.clone(),
            (false, false) => SEND.blocks(call, len)?,
        };
        self.pass(call, true, (0..len).map(Rank::at).zip(sent.iter().cycle()));
        self.pass(call, false, (0..).map(Rank).zip(&received));
        sent.into_iter().filter(|_| !in_place).for_each(|items| self.touch(items, true));
        for (at, items) in received.into_iter().enumerate() {
            self.touch(items, same_to_all && in_place && at == me);
        }
        Some(())
    }

    fn neighbourly(&mut self, call: &Call, same_to_all: bool, comm: &Comm) -> Option<()> {
        let (sources, destinations) = comm.neighbours().ok()?;
        let sent = match destinations.len() {
            len @ 1.. if same_to_all => vec![SEND.one(call)?; len],
            len => SEND.blocks(call, len)?,
        };
        let received = RECEIVE.blocks(call, sources.len())?;
        for (sends, ranks, blocks) in [(true, destinations, sent), (false, sources, received)] {
            let mut edges = FxHashMap::<Rank, usize>::default();
            for (at, (rank, items)) in ranks.into_iter().zip(blocks).enumerate() {
                let Some(rank) = rank else { continue };
                // In a grid, what goes down comes from above. In a graph, edges between two ranks keep their order.
                let nth = *edges.entry(rank).and_modify(|count| *count += 1).or_default();
                let channel = if comm.is_cartesian() { at ^ usize::from(sends) } else { nth };
                self.blocks.push((rank, channel as i64, Share { digest: items.digest(), sends }));
                self.touch(items, sends);
            }
        }
        Some(())
    }

    fn reduction(&mut self, call: &Call, pattern: Pattern, part: Option<Part>, comm: &Comm) -> Option<()> {
        let (all, own) = match (call.word("count"), call.word("recvcount")) {
            (Some(count), _) => (count, count),
            (_, Some(count)) => (count.checked_mul(comm.size() as i64)?, count),
            _ => {
                // SAFETY: the standard asks for an element for each rank.
                let counts = unsafe { call.wide("recvcounts").read(comm.size()) }.ok()?;
                (
                    counts.iter().try_fold(0_i64, |sum, &count| sum.checked_add(count))?,
                    counts[comm.rank().index()],
                )
            }
        };
        let items = |side: Side, count| Items::new(call.word(side.one[0])?, count, call.int("datatype")?);
        let (gives, gets) = match part {
            Some(Part::Root { member }) => (member, true),
            Some(_) => (true, false),
            None => (true, pattern != Pattern::Exscan || comm.rank() != Rank(0)),
        };
        let in_place = gives && SEND.is_in_place(call);
        let whole = items(if gives && !in_place { SEND } else { RECEIVE }, all)?;
        let digest = whole.digest();
        self.shares.extend(gives.then_some(Share { digest, sends: true }));
        self.shares.extend(gets.then_some(Share { digest, sends: false }));
        self.touch(whole, gives && !(in_place && gets));
        if gives && gets && !in_place {
            self.touch(items(RECEIVE, own)?, false);
        }
        self.operation = Some(match op::lookup(call.int("op")?, "").ok()? {
            op::Operation::Predefined(op) => Operation::Predefined(op as u8),
            user => Operation::User { commutes: op::op_commutative(user).ok()? },
        });
        Some(())
    }
}

/// How many calls a communicator has had, which all who compare count alike.
#[derive(Default)]
pub struct Counts {
    collectives: u64,
    pub windows: u64,
    /// By partner and tag, and whether they send.
    partitioned: FxHashMap<(Peer, i32, bool), u64>,
}

fn next(count: &mut u64, context: Context) -> Occasion {
    *count += 1;
    Occasion(bytemuck::cast(context), *count - 1)
}

impl State {
    /// Tells the others of a call. Gives its plan, and for a `blocking` one what to hold it with.
    pub fn declare(
        &mut self,
        role: Role,
        pattern: Pattern,
        comm: &Comm,
        site: Site,
        blocking: bool,
    ) -> (Plan, Option<Ticket>) {
        let plan = Plan { site, uses: role.uses, ..Plan::default() };
        // Another job may not be checked.
        if !comm.team().foreign_jobs().is_empty() {
            return (plan, None);
        }
        let occasion = self.count_collective(comm);
        for (rank, channel, share) in role.blocks {
            self.send_block(occasion, comm.peer(rank), channel, site, share);
        }
        let (first, remote) = (comm.group().peer(Rank(0)), comm.remote());
        let leader = remote.map_or(first, |remote| first.min(remote.peer(Rank(0))));
        // Between two groups, data without a root goes both ways. The second flow is towards the leader's group.
        let flow = |sends: bool| remote.is_some() && role.root.is_none() && sends != (leader == first);
        let needed =
            matches!(pattern, Pattern::Barrier | Pattern::Allgather | Pattern::Alltoall | Pattern::Allreduce);
        let ticket = blocking.then(|| self.holds.open(site, Partner::Members { needed })).flatten();
        let statement = Statement {
            site,
            members: comm.size() + remote.map_or(0, |remote| remote.size()),
            ticket,
            root: role.root,
            shares: role.shares.iter().map(|&share| (flow(share.sends), share)).collect(),
            operation: role.operation.map(|operation| (flow(true), operation)),
        };
        self.send(leader, &Note::Statement(occasion, statement));
        (plan, ticket)
    }

    pub fn count_collective(&mut self, comm: &Comm) -> Occasion {
        next(&mut self.counts.entry(comm.context()).or_default().collectives, comm.context())
    }

    fn send_block(&mut self, occasion: Occasion, partner: Peer, channel: i64, site: Site, share: Share) {
        let me = engine().me();
        let (from, to) = if share.sends { (me, partner) } else { (partner, me) };
        self.send(to, &Note::Block { occasion, from: from.0, channel, site, share });
    }

    /// Tells of a partitioned send or receive. Those with one tag pair off in the order in which they are made.
    pub fn declare_partitioned(
        &mut self,
        comm: &Comm,
        partner: Rank,
        tag: i32,
        site: Site,
        digest: Digest,
        sends: bool,
    ) {
        let partner = comm.peer(partner);
        if partner.index() < engine().job().size {
            let counts = &mut self.counts.entry(comm.context()).or_default().partitioned;
            let occasion = next(counts.entry((partner, tag, sends)).or_default(), comm.context());
            self.send_block(occasion, partner, !i64::from(tag), site, Share { digest, sends });
        }
    }
}
