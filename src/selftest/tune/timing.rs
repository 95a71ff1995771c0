//! Times one point under two choices. They alternate, so that a machine whose speed drifts favors neither.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::base::{Rank, Result};
use crate::coll::forms::*;
use crate::coll::{Blocks, Role, SizeCheck, Team};
use crate::datatype::{Buffer, Named, Op, Reducer};
use crate::job::tuning::{Choice, Collective};
use crate::runtime::block_on;

/// A candidate wins if it takes at most this share of the time in all rounds but one.
const MARGIN: f64 = 0.95;
const ROUNDS: usize = 7;

/// One sample repeats the call for about this long.
const SAMPLE_SECONDS: f64 = 1e-3;

/// A collective at one size.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TuningPoint {
    pub collective: Collective,
    /// As the tuning table counts them.
    pub bytes: usize,
}

impl TuningPoint {
    /// The bytes of the largest buffer that a rank needs.
    pub fn buffer_bytes(self, ranks: usize) -> usize {
        use Collective::*;
        let has_blocks = matches!(self.collective, Gather | Scatter | Allgather | Alltoall);
        self.bytes * if has_blocks { ranks } else { 1 }
    }
}

/// A point with its buffers. Every rank calls each method alike.
pub struct PointTimer<'a> {
    world: &'a Team,
    point: TuningPoint,
    /// The calls in one sample.
    calls: usize,
    /// What is sent, and what is received.
    memory: [Vec<f64>; 2],
    /// The ranks' shares of a reduce-scatter, in bytes.
    bounds: Vec<usize>,
    sum: Reducer,
}

/// How a candidate did.
pub struct Speedup {
    pub won: bool,
    /// The median time of one call, for the candidate and for the best so far.
    pub seconds: [f64; 2],
}

impl<'a> PointTimer<'a> {
    /// Sets the length of a sample by the speed of `choice`.
    pub fn new(world: &'a Team, point: TuningPoint, choice: Choice) -> Result<Self> {
        let (ranks, unit) = (world.size(), size_of::<f64>());
        let mut timer = Self {
            world,
            point,
            calls: 2,
            memory: [1.0; 2].map(|value| vec![value; point.buffer_bytes(ranks) / unit]),
            bounds: (0..=ranks).map(|rank| point.bytes / unit * rank / ranks * unit).collect(),
            sum: Reducer::new(Op::Sum, Named::Double.datatype())?,
        };
        let [seconds, _] = timer.compare(choice, choice)?.seconds;
        timer.calls = ((SAMPLE_SECONDS / seconds) as usize).clamp(2, 10_000);
        Ok(timer)
    }

    pub fn compare(&mut self, candidate: Choice, best: Choice) -> Result<Speedup> {
        // Each gets a new team, whose banks go back to the pool afterwards.
        let sides = [candidate, best].map(|choice| (self.world.private(), choice));
        let mut rounds = [[0.0; 2]; 1 + ROUNDS];
        for round in &mut rounds {
            for (seconds, (team, choice)) in round.iter_mut().zip(&sides) {
                *seconds = self.sample(team, *choice)?;
            }
        }
        self.keep_slowest(rounds.as_flattened_mut())?;
        // The first round has set up the banks and warmed the caches.
        let [_, mut rounds @ ..] = rounds;
        let wins = rounds.iter().filter(|[candidate, best]| *candidate <= best * MARGIN).count();
        let seconds = [0, 1].map(|side| {
            rounds.sort_by(|a, b| a[side].total_cmp(&b[side]));
            rounds[ROUNDS / 2][side]
        });
        Ok(Speedup { won: wins >= ROUNDS - 1, seconds })
    }

    /// Gives every rank the greatest of each time.
    fn keep_slowest(&self, times: &mut [f64]) -> Result<()> {
        let reducer = Reducer::new(Op::Max, Named::Double.datatype())?;
        self.world.run(&Allreduce { mine: None, result: Buffer::of_mut(times), reducer })
    }

    /// This rank's mean time for one call.
    fn sample(&mut self, team: &Team, choice: Choice) -> Result<f64> {
        let [send, receive] = self.memory.each_mut().map(|memory| Buffer::of_mut(memory));
        let (me, bounds) = (team.rank().index(), &self.bounds);
        let block = |all| Buffer::slice(all, 0, self.point.bytes);
        let blocks = |all| Blocks::split(all, team.size());
        let mut guard = block_on(team.enter(team.enqueue()));
        guard.force(choice);
        guard.run(&Barrier {})?;
        let start = Instant::now();
        for call in 0..self.calls {
            // With a fixed root, the calls would overlap and hide their latency.
            let ranks = [me, call % team.size()].map(Rank::at);
            let (mine, result, reducer) = (send.clone(), receive.clone(), self.sum.clone());
            match self.point.collective {
                Collective::Barrier => guard.run(&Barrier {}),
                Collective::Bcast => guard.run(&Bcast { role: role(ranks, result.clone(), result) }),
                Collective::Reduce => guard.run(&Reduce { role: role(ranks, result, mine), reducer }),
                Collective::Allreduce => guard.run(&Allreduce { mine: Some(mine), result, reducer }),
                Collective::ReduceScatter => {
                    let result = Some(result.slice(0, bounds[me + 1] - bounds[me]));
                    guard.run(&ReduceScatter { all: mine, bounds: bounds.clone(), result, reducer })
                }
                Collective::Gather => {
                    let role = role(ranks, blocks(&receive), block(&send));
                    guard.run(&Gather { role, even: true })
                }
                Collective::Scatter => {
                    let role = role(ranks, blocks(&send), block(&receive));
                    guard.run(&Scatter { role, check: SizeCheck::Exact })
                }
                Collective::Allgather => {
                    guard.run(&Allgather { mine: Some(block(&send)), blocks: blocks(&receive) })
                }
                Collective::Alltoall => {
                    guard.run(&Alltoall { send: Some(blocks(&send)), receive: blocks(&receive) })
                }
            }?;
        }
        Ok(start.elapsed().as_secs_f64() / self.calls as f64)
    }
}

fn role<R>([me, root]: [Rank; 2], whole: R, own: Buffer<'_>) -> Role<R, Buffer<'_>> {
    if me == root { Role::Root(whole, Some(own)) } else { Role::Member(root, own) }
}
