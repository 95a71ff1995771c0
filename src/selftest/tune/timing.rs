//! Times one case under two choices. They alternate, so that a machine whose speed drifts favours neither.

use std::sync::Arc;
use std::time::Instant;

use super::TuningPoint;
use crate::base::{Rank, Result};
use crate::coll::forms::*;
use crate::coll::{Blocks, Role, SizeCheck, Team};
use crate::datatype::{Buffer, Named, Op, Reducer};
use crate::job::tuning::{Choice, Collective};
use crate::runtime::block_on;

/// A rival wins if it takes at most this share of the time in all rounds but one.
const MARGIN: f64 = 0.95;
const ROUNDS: usize = 7;

/// One sample repeats the call for about this long.
const SAMPLE_SECONDS: f64 = 1e-3;

/// A case with its buffers. Every rank calls each method alike.
pub struct PointTimer<'a> {
    world: &'a Arc<Team>,
    case: TuningPoint,
    /// The calls in one sample.
    calls: usize,
    /// What is sent, and what is received.
    memory: [Vec<f64>; 2],
    /// The ranks' shares of a reduce-scatter, in bytes.
    bounds: Vec<usize>,
    sum: Reducer,
}

/// How a rival did.
pub struct Speedup {
    pub won: bool,
    /// The median time of one call, for the rival and for the holder.
    pub seconds: [f64; 2],
}

impl<'a> PointTimer<'a> {
    /// Sets the length of a sample by the speed of `choice`.
    pub fn new(world: &'a Arc<Team>, case: TuningPoint, choice: Choice) -> Result<Self> {
        let (ranks, unit) = (world.size(), size_of::<f64>());
        let mut trial = Self {
            world,
            case,
            calls: 2,
            memory: [1.0; 2].map(|value| vec![value; case.buffer_bytes(ranks) / unit]),
            bounds: (0..=ranks).map(|rank| case.bytes / unit * rank / ranks * unit).collect(),
            sum: Reducer::new(Op::Sum, Named::Double.datatype())?,
        };
        let [seconds, _] = trial.compare(choice, choice)?.seconds;
        trial.calls = ((SAMPLE_SECONDS / seconds) as usize).clamp(2, 10_000);
        Ok(trial)
    }

    pub fn compare(&mut self, rival: Choice, holder: Choice) -> Result<Speedup> {
        // Each gets a new team, whose banks go back to the pool afterwards.
        let sides = [rival, holder].map(|choice| (self.world.private(), choice));
        let mut rounds = [[0.0; 2]; 1 + ROUNDS];
        for round in &mut rounds {
            for (seconds, (team, choice)) in round.iter_mut().zip(&sides) {
                *seconds = self.sample(team, *choice)?;
            }
        }
        self.keep_slowest(rounds.as_flattened_mut())?;
        // The first round has set up the banks and warmed the caches.
        let [_, mut rounds @ ..] = rounds;
        let wins = rounds.iter().filter(|[rival, holder]| *rival <= holder * MARGIN).count();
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

    /// This rank's time for one call.
    fn sample(&mut self, team: &Team, choice: Choice) -> Result<f64> {
        fn role<R>(me: Rank, root: Rank, whole: R, own: Buffer<'_>) -> Role<R, Buffer<'_>> {
            if me == root { Role::Root(whole, Some(own)) } else { Role::Member(root, own) }
        }
        let [send, receive] = self.memory.each_mut().map(|memory| Buffer::of_mut(memory));
        let (me, calls, bounds) = (team.rank(), self.calls, &self.bounds);
        let block = |all| Buffer::slice(all, 0, self.case.bytes);
        let blocks = |all| Blocks::split(all, team.size());
        let sum = || self.sum.clone();
        match self.case.collective {
            Collective::Barrier => time(team, choice, calls, |_| Barrier {}),
            Collective::Bcast => time(team, choice, calls, |root| Bcast {
                role: role(me, root, receive.clone(), receive.clone()),
            }),
            Collective::Reduce => time(team, choice, calls, |root| Reduce {
                role: role(me, root, receive.clone(), send.clone()),
                reducer: sum(),
            }),
            Collective::Allreduce => time(team, choice, calls, |_| Allreduce {
                mine: Some(send.clone()),
                result: receive.clone(),
                reducer: sum(),
            }),
            Collective::ReduceScatter => time(team, choice, calls, |_| ReduceScatter {
                all: send.clone(),
                bounds: bounds.clone(),
                result: Some(receive.slice(0, bounds[me.index() + 1] - bounds[me.index()])),
                reducer: sum(),
            }),
            Collective::Gather => time(team, choice, calls, |root| Gather {
                role: role(me, root, blocks(&receive), block(&send)),
                even: true,
            }),
            Collective::Scatter => time(team, choice, calls, |root| Scatter {
                role: role(me, root, blocks(&send), block(&receive)),
                check: SizeCheck::Exact,
            }),
            Collective::Allgather => time(team, choice, calls, |_| Allgather {
                mine: Some(block(&send)),
                blocks: blocks(&receive),
            }),
            Collective::Alltoall => time(team, choice, calls, |_| Alltoall {
                send: Some(blocks(&send)),
                receive: blocks(&receive),
            }),
        }
    }
}

/// The mean time of so many `calls` of the collective that `with_root` gives.
fn time<S: Schedule>(
    team: &Team,
    choice: Choice,
    calls: usize,
    with_root: impl Fn(Rank) -> S,
) -> Result<f64> {
    let mut guard = block_on(team.enter(team.enqueue()));
    guard.run_with(choice, &Barrier {})?;
    let start = Instant::now();
    for call in 0..calls {
        // With a fixed root, the calls would overlap and hide their latency.
        guard.run_with(choice, &with_root(Rank::at(call % team.size())))?;
    }
    Ok(start.elapsed().as_secs_f64() / calls as f64)
}
