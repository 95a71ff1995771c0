//! Gathers what each node brings to the times at which all ranks meet. It does no I/O.

use super::protocol::ToAgent;
use crate::base::Settings;
use crate::launch::Failure;
use crate::launch::report::fault::MIXED;
use crate::topo::Locality;

pub struct NodeGather {
    /// For each rank, its node.
    node_of: Vec<u32>,
    seats: Vec<Option<Locality>>,
    /// For each node, the cards that it has brought to the next assembly, if it has come.
    came: Vec<Option<Vec<Vec<u8>>>>,
    gone: Vec<bool>,
    /// The latest program that a rank has joined: its turn, and whether it runs on another MPI.
    program: Option<(usize, bool)>,
}

impl NodeGather {
    /// Takes each node's ranks. Together they are those of the job, each once.
    pub fn new<'a>(nodes: impl ExactSizeIterator<Item = &'a [u32]> + Clone) -> Self {
        let (count, mut node_of) = (nodes.len(), vec![0; nodes.clone().map(<[u32]>::len).sum()]);
        for (node, ranks) in (0..).zip(nodes) {
            ranks.iter().for_each(|&rank| node_of[rank as usize] = node);
        }
        Self {
            node_of,
            seats: vec![None; count],
            came: vec![None; count],
            gone: vec![false; count],
            program: None,
        }
    }

    pub fn size(&self) -> usize {
        self.node_of.len()
    }

    pub fn node_of(&self, rank: usize) -> Option<usize> {
        self.node_of.get(rank).map(|&node| node as usize)
    }

    /// Notes that a node's first rank has joined a program. Gives the order that is due if it is the job's first, or
    /// an error if others have joined on another MPI.
    pub fn claim(&mut self, turn: usize, is_foreign: bool) -> Result<Option<ToAgent>, Failure> {
        match self.program.replace((turn, is_foreign)).filter(|known| known.0 == turn) {
            None => Ok(Some(ToAgent::Expect(turn))),
            Some(known) if known.1 == is_foreign => Ok(None),
            Some(_) => Err(Failure::new(1, MIXED)),
        }
    }

    /// Notes where a node's ranks run. True if that was the last.
    pub fn seat(&mut self, node: usize, locality: Locality) -> bool {
        self.seats[node] = Some(locality);
        self.seats.iter().all(Option::is_some)
    }

    /// The welcome for all nodes. `None` if one has other ranks than it was given.
    pub fn welcome(&mut self, names: impl Iterator<Item = String>, settings: &Settings) -> Option<ToAgent> {
        self.gone.fill(false);
        let seats: Vec<_> = self.seats.iter_mut().filter_map(Option::take).collect();
        let machines = if settings.virtual_nodes.is_some() { 1 } else { seats.len() };
        let cpus = seats.iter().take(machines).map(|seat| seat.machine().cpus().len()).sum();
        let universe = settings.universe_size.unwrap_or(self.size().max(cpus));
        Some(ToAgent::Welcome {
            locality: Locality::across(names.zip(seats), &self.node_of)?.into(),
            universe,
        })
    }

    /// Notes that a node has come to the next assembly, or without `cards` that it is gone. Gives the order that
    /// completes the assembly, if that was the last.
    pub fn come(&mut self, node: usize, cards: Option<Vec<Vec<u8>>>) -> Option<ToAgent> {
        self.gone[node] |= cards.is_none();
        self.came[node] = cards;
        let all = self.came.iter().zip(&self.gone).all(|(came, &gone)| came.is_some() || gone);
        if !all || self.came.iter().all(Option::is_none) {
            return None;
        }
        let mut cards: Vec<_> =
            self.came.iter_mut().map(|came| came.take().unwrap_or_default().into_iter()).collect();
        Some(ToAgent::Assembled(self.node_of.iter().map_while(|&node| cards[node as usize].next()).collect()))
    }
}
