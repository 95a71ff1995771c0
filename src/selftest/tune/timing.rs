//! Times one case under two choices. They alternate, so that a machine whose speed drifts favours neither.

use std::sync::Arc;
use std::time::Instant;

use super::TuningPoint;
use crate::base::{Rank, Result};
use crate::coll::{Blocks, Role, SizeCheck, Team, TeamGuard};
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
                *seconds = block_on(self.sample(team, *choice))?;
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
        let times = Buffer::of_mut(times);
        let max = Reducer::new(Op::Max, Named::Double.datatype())?;
        block_on(async { self.world.enter(self.world.enqueue()).await.allreduce(None, &times, &max).await })
    }

    /// This rank's time for one call.
    async fn sample(&mut self, team: &Team, choice: Choice) -> Result<f64> {
        let [send, receive] = self.memory.each_mut().map(|memory| {
            // SAFETY: `self` stays borrowed while the buffers live, and only the calls below touch its memory.
            unsafe { Buffer::bytes(memory.as_mut_ptr().cast(), size_of_val(&memory[..])) }
        });
        let mut turn = team.enter(team.enqueue()).await;
        turn.force(choice);
        turn.barrier().await?;
        let start = Instant::now();
        for call in 0..self.calls {
            // With a fixed root, the calls would overlap and hide their latency.
            self.call(&mut turn, team.rank(), Rank::at(call % team.size()), &send, &receive).await?;
        }
        Ok(start.elapsed().as_secs_f64() / self.calls as f64)
    }

    async fn call(
        &self,
        turn: &mut TeamGuard<'_>,
        me: Rank,
        root: Rank,
        send: &Buffer<'_>,
        receive: &Buffer<'_>,
    ) -> Result<()> {
        fn role<R>(me: Rank, root: Rank, whole: R, own: Buffer<'_>) -> Role<R, Buffer<'_>> {
            if me == root { Role::Root(whole, Some(own)) } else { Role::Member(root, own) }
        }
        let block = |all| Buffer::slice(all, 0, self.case.bytes);
        let blocks = |all| Blocks::split(all, self.world.size());
        match self.case.collective {
            Collective::Barrier => turn.barrier().await,
            Collective::Bcast => turn.intra_bcast(receive, root).await,
            Collective::Reduce => {
                turn.reduce(&role(me, root, receive.clone(), send.clone()), &self.sum).await
            }
            Collective::Allreduce => turn.allreduce(Some(send), receive, &self.sum).await,
            Collective::ReduceScatter => {
                let share = receive.slice(0, self.bounds[me.index() + 1] - self.bounds[me.index()]);
                turn.reduce_scatter(send, &self.bounds, Some(&share), &self.sum).await
            }
            Collective::Gather => turn.gather(&role(me, root, blocks(receive), block(send)), true).await,
            Collective::Scatter => {
                turn.scatter(&role(me, root, blocks(send), block(receive)), SizeCheck::Exact).await
            }
            Collective::Allgather => turn.allgather(Some(&block(send)), receive).await,
            Collective::Alltoall => turn.alltoall(Some(send), receive).await,
        }
    }
}
