//! Where every rank of a job is bound, and from that how near any two are.
//!
//! A rank belongs to the objects that *include* its binding. So "in the same object" is an
//! equivalence, and ranks that group themselves by it form the same groups. Overlap would not do.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::machine::CpuRange;
use super::{CpuSet, Level, Machine};
use crate::base::Peer;

/// The machines and the bindings of a job's ranks. All ranks hold copies that differ only in `here`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locality {
    /// Each once, however many nodes are alike.
    layouts: Vec<NodeLayout>,
    nodes: Vec<NodeInfo>,
    /// For each rank, its node and its number among that node's ranks. Empty for a job on one node.
    places: Vec<(u32, u32)>,
    /// The node of whoever holds this copy.
    here: u32,
    /// Whether any node that is not synthetic is crowded.
    is_oversubscribed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct NodeInfo {
    host: String,
    layout: u32,
}

/// A machine, and the bindings of the ranks on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct NodeLayout {
    machine: Machine,
    /// Each binding once, however many ranks share it.
    bindings: Vec<CpuSet>,
    /// For each binding, the shortest span that holds it, or `None` if it is every CPU.
    spans: Vec<Option<CpuRange>>,
    /// For each of its ranks, an index into `bindings`.
    ranks: Vec<u32>,
    crowded: bool,
}

impl Locality {
    /// That of a job on one node. Takes each rank's binding, in rank order. One that reaches outside the machine
    /// counts as none.
    pub fn new(machine: Machine, bindings: impl IntoIterator<Item = CpuSet>) -> Self {
        let all = machine.cpus();
        let (mut indices, mut distinct) = (HashMap::new(), Vec::new());
        let index_of = |binding: CpuSet| {
            let binding = if all.includes(&binding) && !binding.is_empty() { binding } else { all.clone() };
            *indices.entry(binding).or_insert_with_key(|binding| {
                distinct.push(binding.clone());
                distinct.len() as u32 - 1
            })
        };
        let ranks: Vec<_> = bindings.into_iter().map(index_of).collect();
        let spans = machine.spans_of(&distinct).into_iter().zip(&distinct);
        let spans = spans.map(|(span, binding)| (*binding != all).then_some(span)).collect();
        let crowded = ranks.len() > machine.capacity || (!machine.synthetic && overbooked(&distinct, &ranks));
        let is_oversubscribed = crowded && !machine.synthetic;
        let layouts = vec![NodeLayout { machine, bindings: distinct, spans, ranks, crowded }];
        let nodes = vec![NodeInfo { host: String::new(), layout: 0 }];
        Self { layouts, nodes, places: Vec::new(), here: 0, is_oversubscribed }
    }

    /// That of a job on several nodes, from each node's host name and own locality, and each rank's node.
    /// `None` unless each node has just as many ranks as that says.
    pub fn across(parts: impl IntoIterator<Item = (String, Self)>, node_of: &[u32]) -> Option<Self> {
        let (mut layouts, mut nodes, mut is_oversubscribed) = (Vec::new(), Vec::new(), false);
        for (host, part) in parts {
            is_oversubscribed |= part.is_oversubscribed;
            let own = part.layouts.into_iter().next()?;
            let layout = layouts.iter().position(|known| *known == own).unwrap_or(layouts.len());
            layouts.extend((layout == layouts.len()).then_some(own));
            nodes.push(NodeInfo { host, layout: layout as u32 });
        }
        let mut counts = vec![0; nodes.len()];
        let place = |&node: &u32| {
            let count = counts.get_mut(node as usize)?;
            Some((node, std::mem::replace(count, *count + 1)))
        };
        let places = node_of.iter().map(place).collect::<Option<_>>()?;
        let fits =
            |(node, count): (&NodeInfo, u32)| layouts[node.layout as usize].ranks.len() == count as usize;
        let all_fit = nodes.iter().zip(counts).all(fits);
        all_fit.then_some(Self { layouts, nodes, places, here: 0, is_oversubscribed })
    }

    /// The same, and crowded if there are `more` ranks on the machine that make it so: those of other virtual nodes.
    pub fn crowded_if(mut self, more: bool) -> Self {
        self.layouts.iter_mut().for_each(|layout| layout.crowded |= more);
        self.is_oversubscribed |= more && !self.machine().synthetic;
        self
    }

    /// The copy for the ranks of a node.
    pub fn seen_from(self, node: usize) -> Self {
        Self { here: node as u32, ..self }
    }

    pub fn nodes(&self) -> usize {
        self.nodes.len()
    }

    pub fn here(&self) -> usize {
        self.here as usize
    }

    /// A peer's node. One of another job is on this one.
    #[inline]
    pub fn node(&self, peer: Peer) -> usize {
        self.places.get(peer.index()).map_or(self.here, |&(node, _)| node) as usize
    }

    #[inline]
    pub fn is_remote(&self, peer: Peer) -> bool {
        self.places.get(peer.index()).is_some_and(|&(node, _)| node != self.here)
    }

    /// A node's name. It is empty in a job on one node.
    pub fn host(&self, node: usize) -> &str {
        &self.nodes[node].host
    }

    fn own_layout(&self) -> &NodeLayout {
        &self.layouts[self.nodes[self.here()].layout as usize]
    }

    /// The layout of a peer's node, and the index of its binding there unless it is of another job.
    fn layout_of(&self, peer: Peer) -> (&NodeLayout, Option<usize>) {
        let (node, number) = self.places.get(peer.index()).copied().unwrap_or((self.here, peer.0));
        let layout = &self.layouts[self.nodes[node as usize].layout as usize];
        (layout, layout.ranks.get(number as usize).map(|&binding| binding as usize))
    }

    /// This node's machine.
    pub fn machine(&self) -> &Machine {
        &self.own_layout().machine
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = Peer> + use<> {
        (0..self.places.len().max(self.layouts[0].ranks.len()) as u32).map(Peer)
    }

    /// Whether this node's ranks must take turns on a CPU, by their number, their bindings or the quota.
    pub fn crowded(&self) -> bool {
        self.own_layout().crowded
    }

    pub fn ranks_here(&self) -> usize {
        self.own_layout().ranks.len()
    }

    /// How many ranks this node has for each CPU that they may use at once.
    pub fn ranks_per_cpu(&self) -> usize {
        let NodeLayout { machine, ranks, .. } = self.own_layout();
        ranks.len().div_ceil(machine.capacity.max(1))
    }

    /// How many of this node's ranks must sleep before any of the others are sure to have a CPU each.
    pub fn surplus(&self) -> usize {
        let NodeLayout { machine, bindings, ranks, crowded, .. } = self.own_layout();
        // Other nodes may be virtual ones, on the same CPUs.
        let room = if self.nodes() > 1 { 0 } else { machine.capacity };
        let narrowest = bindings.iter().map(CpuSet::len).fold(room, usize::min);
        if *crowded { ranks.len().saturating_sub(narrowest) } else { 0 }
    }

    /// Whether ranks take turns on a CPU of any node. On a pretended machine they act as if each had its own.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    /// The levels at which ranks may group, deepest first, and the same on all nodes.
    pub fn levels(&self) -> impl Iterator<Item = Level> + '_ {
        let (first, others) = (&self.layouts[0].machine, &self.layouts[1..]);
        let alike = others.iter().all(|other| other.machine.levels().eq(first.levels()));
        let usual = Level::ALL.into_iter().filter(move |_| !alike);
        first.levels().filter(move |_| alike).chain(usual).chain([Level::Network])
    }

    /// Whether all ranks are on one node and bound alike, so that none is nearer to one than to another.
    pub fn uniform(&self) -> bool {
        self.nodes() == 1 && self.layouts[0].bindings.len() <= 1
    }

    /// The CPUs of a rank of this job.
    pub fn binding(&self, peer: Peer) -> &CpuSet {
        let (layout, binding) = self.layout_of(peer);
        &layout.bindings[binding.expect("a rank of this job")]
    }

    /// The index of the object of a level that includes a peer's binding: among the nodes, or within its node.
    ///
    /// A peer that is bound to everything, or is of another job, belongs to the node alone.
    pub fn domain(&self, peer: Peer, level: Level) -> Option<usize> {
        match level {
            Level::Network => Some(0),
            Level::Node => Some(self.node(peer)),
            _ => self.layout_of(peer).0.machine.object_around(self.span(peer)?, level),
        }
    }

    /// Like [`Self::domain`], but no two objects of the level in the whole job get the same numbers.
    pub fn object(&self, peer: Peer, level: Level) -> Option<(usize, usize)> {
        Some((if level < Level::Node { self.node(peer) } else { 0 }, self.domain(peer, level)?))
    }

    /// The level of the deepest object that includes both peers' bindings.
    pub fn between(&self, a: Peer, b: Peer) -> Level {
        if self.node(a) != self.node(b) {
            return Level::Network;
        }
        let (Some(left), Some(right)) = (self.span(a), self.span(b)) else { return Level::Node };
        let machine = &self.layout_of(a).0.machine;
        let (both, whole) = (left.start.min(right.start)..left.end.max(right.end), machine.whole());
        if both == whole && self.binding(a).union(self.binding(b)).len() == whole.len() {
            return Level::Node;
        }
        let includes = |&level: &Level| machine.object_around(&both, level).is_some();
        machine.levels().find(includes).unwrap_or(Level::Node)
    }

    fn span(&self, peer: Peer) -> Option<&CpuRange> {
        let (layout, binding) = self.layout_of(peer);
        layout.spans[binding?].as_ref()
    }
}

/// Whether some binding, or all together, confine more ranks than they have CPUs.
fn overbooked(bindings: &[CpuSet], ranks: &[u32]) -> bool {
    let mut sharers = vec![0; bindings.len()];
    for &binding in ranks {
        sharers[binding as usize] += 1;
    }
    let used = bindings.iter().fold(CpuSet::default(), |used, binding| used.union(binding));
    bindings.iter().chain([&used]).any(|outer| {
        let inside = bindings.iter().zip(&sharers).filter(|(inner, _)| outer.includes(inner));
        inside.map(|(_, sharers)| sharers).sum::<usize>() > outer.len()
    })
}
