//! Gathers what each node brings to the job's start and to each job fence. It does no I/O.

use super::protocol::ToAgent;
use crate::base::Settings;
use crate::launch::{Failure, MIXED, Node};
use crate::topo::Locality;

/// The message that is due to all nodes, if any.
type Broadcast = Result<Option<ToAgent>, Failure>;

pub struct NodeGather {
    /// For each rank, its node.
    node_of: Vec<u32>,
    names: Vec<String>,
    localities: Vec<Option<Locality>>,
    /// For each node, the data that it has brought to the next fence, if it has entered.
    entered: Vec<Option<Vec<Vec<u8>>>>,
    gone: Vec<bool>,
    /// The latest program that a rank has joined: its turn, and whether it runs on another MPI.
    program: Option<(usize, bool)>,
}

impl NodeGather {
    /// The nodes together have each of the job's ranks once.
    pub fn new(nodes: &[Node]) -> Self {
        let (count, mut node_of) = (nodes.len(), vec![0; nodes.iter().map(|node| node.ranks.len()).sum()]);
        for (number, node) in (0..).zip(nodes) {
            node.ranks.iter().for_each(|&rank| node_of[rank as usize] = number);
        }
        let names = nodes.iter().map(|node| node.name.clone()).collect();
        let (localities, entered) = (vec![None; count], vec![None; count]);
        Self { node_of, names, localities, entered, gone: vec![false; count], program: None }
    }

    pub fn size(&self) -> usize {
        self.node_of.len()
    }

    pub fn node_of(&self, rank: usize) -> Option<usize> {
        self.node_of.get(rank).map(|&node| node as usize)
    }

    /// Notes that a node's first rank has joined a program. Gives the message that is due if it is the job's first, or
    /// an error if others have joined on another MPI.
    pub fn first_joined(&mut self, turn: usize, is_foreign: bool) -> Broadcast {
        match self.program.replace((turn, is_foreign)).filter(|known| known.0 == turn) {
            None => Ok(Some(ToAgent::Expect(turn))),
            Some(known) if known.1 == is_foreign => Ok(None),
            Some(_) => Err(Failure::new(1, MIXED)),
        }
    }

    /// Notes where a node's ranks run. Gives the welcome for all nodes if that was the last.
    pub fn all_joined(&mut self, node: usize, own: Locality, job: &Settings) -> Broadcast {
        self.localities[node] = Some(own);
        if self.localities.iter().any(Option::is_none) {
            return Ok(None);
        }
        self.gone.fill(false);
        let nodes: Vec<_> = self.localities.iter_mut().filter_map(Option::take).collect();
        let machines = if job.virtual_nodes.is_some() { 1 } else { nodes.len() };
        let cpus = nodes.iter().take(machines).map(|node| node.machine().cpus().len()).sum();
        let locality = Locality::across(self.names.iter().cloned().zip(nodes), &self.node_of);
        let locality = locality.ok_or_else(|| Failure::new(1, "the nodes disagree about their ranks"))?;
        Ok(Some(ToAgent::Welcome(locality.into(), job.universe_size.unwrap_or(self.size().max(cpus)))))
    }

    /// Notes that a node has entered the next fence, or without `data` that it is gone. Gives the message that
    /// completes the fence, if that was the last.
    pub fn enter_fence(&mut self, node: usize, data: Option<Vec<Vec<u8>>>) -> Option<ToAgent> {
        self.gone[node] |= data.is_none();
        self.entered[node] = data;
        let all = self.entered.iter().zip(&self.gone).all(|(entered, &gone)| entered.is_some() || gone);
        if !all || self.entered.iter().all(Option::is_none) {
            return None;
        }
        let mut data: Vec<_> =
            self.entered.iter_mut().map(|entered| entered.take().unwrap_or_default().into_iter()).collect();
        Some(ToAgent::FenceDone(self.node_of.iter().map_while(|&node| data[node as usize].next()).collect()))
    }
}
