//! What `rmpirun bench` times. As in a program, a sender writes its data anew each time. Results are checked.

use std::io::{self, Write};
use std::time::Instant;

use super::checks::expect;
use crate::api::{Communicator, op};
use crate::base::{Result, error};

const TRIALS: usize = 5;
const TRIAL_SECONDS: f64 = 0.02;
/// The messages of a stream that are under way at once, and the additions in one session.
const BATCH: usize = 64;
const WORD: usize = size_of::<u64>();

/// One line of the table.
pub struct Case {
    pub name: &'static str,
    /// What one operation moves, or 0.
    pub bytes: usize,
    time: fn(&BenchRank<'_>) -> Result<f64>,
}

macro_rules! cases {
    ($($time:ident: $($name:literal $bytes:expr),+;)*) => {
        pub const CASES: &[Case] = &[$($(Case { name: $name, bytes: $bytes, time: $time },)+)*];
    };
}

cases! {
    pingpong: "pingpong-8" 8, "pingpong-1k" 1 << 10, "pingpong-64k" 64 << 10, "pingpong-4m" 4 << 20;
    stream: "stream-8" 8, "stream-16k" 16 << 10;
    barrier: "barrier" 0;
    bcast: "bcast-8" 8, "bcast-1m" 1 << 20;
    allreduce: "allreduce-8" 8, "allreduce-1m" 1 << 20;
    allgather: "allgather-8" 8, "allgather-1m" 1 << 20;
    alltoall: "alltoall-8" 8, "alltoall-1m" 1 << 20;
    put: "put-8" 8, "put-1m" 1 << 20;
    get: "get-8" 8, "get-1m" 1 << 20;
    fetch_add: "fetch-add" 8;
    session_add: "session-add" 8;
}

impl Case {
    pub(super) fn report(&self, world: &Communicator) -> Result<()> {
        let partner = (0..world.size()).max_by_key(|&rank| world.locality(0, rank).ok()).unwrap_or(0);
        let seconds = (self.time)(&BenchRank { world, me: world.rank(), partner, len: self.bytes / WORD })?;
        let written = if world.rank() == 0 { writeln!(io::stdout(), "{seconds}") } else { Ok(()) };
        written.map_err(|cause| error!(Other, "cannot report to the launcher: {cause}"))
    }
}

struct BenchRank<'a> {
    world: &'a Communicator,
    me: usize,
    /// Rank 0's partner in the cases for two: the last of those farthest from it.
    partner: usize,
    /// The case's size in words.
    len: usize,
}

impl BenchRank<'_> {
    /// The seconds of one step on the slowest rank, as the median of the trials. Steps are numbered from 1.
    fn time(&self, step: &mut dyn FnMut(u64) -> Result<()>) -> Result<f64> {
        let mut done = 0;
        let mut trial = |steps: u64| {
            self.world.barrier()?;
            let start = Instant::now();
            (done + 1..=done + steps).try_for_each(&mut *step)?;
            done += steps;
            let mut nanoseconds = [0];
            self.world.all_reduce(&[start.elapsed().as_nanos() as u64], &mut nanoseconds, op::Max)?;
            Result::<_>::Ok(nanoseconds[0] as f64 * 1e-9)
        };
        // The first makes connections and touches pages.
        trial(1)?;
        let mut steps = 2;
        while trial(steps)? < TRIAL_SECONDS / 2.0 {
            steps *= 2;
        }
        let mut trials = [0.0; TRIALS];
        for seconds in &mut trials {
            *seconds = trial(steps)? / steps as f64;
        }
        trials.sort_unstable_by(f64::total_cmp);
        Ok(trials[TRIALS / 2])
    }

    /// Times steps that only rank 0 and one other take, or rank 0 alone if that is `other`.
    fn time_with(&self, other: usize, step: &mut dyn FnMut(u64) -> Result<()>) -> Result<f64> {
        if self.me == 0 || self.me == other { self.time(step) } else { self.time(&mut |_| Ok(())) }
    }
}

fn ends_are(data: &[u64], first: u64, last: u64) -> Result<()> {
    expect("the result at its ends", [data[0], data[data.len() - 1]], [first, last])
}

fn pingpong(bench: &BenchRank<'_>) -> Result<f64> {
    let (world, other, mut data) =
        (bench.world, bench.partner - bench.me.min(bench.partner), vec![0; bench.len]);
    let round_trip = bench.time_with(bench.partner, &mut |step| {
        for sender in [0, bench.partner] {
            let value = step + sender as u64;
            if sender == bench.me {
                data.fill(value);
                world.send(&data, other, 0)?;
            } else {
                world.receive(&mut data, other, 0)?;
                ends_are(&data, value, value)?;
            }
        }
        Ok(())
    });
    Ok(round_trip? / 2.0)
}

fn stream(bench: &BenchRank<'_>) -> Result<f64> {
    let (world, mut data) = (bench.world, vec![0; BATCH * bench.len]);
    let batch = bench.time_with(bench.partner, &mut |step| {
        if bench.me == 0 {
            data.fill(step);
            let mut messages = data.chunks(bench.len);
            world.scope(|scope| messages.try_for_each(|one| scope.send(one, bench.partner, 0).map(drop)))?;
            return world.receive::<u64>(&mut [], bench.partner, 0).map(drop);
        }
        let mut buffers = data.chunks_mut(bench.len);
        world.scope(|scope| buffers.try_for_each(|buffer| scope.receive(buffer, 0, 0).map(drop)))?;
        ends_are(&data, step, step)?;
        world.send::<u64>(&[], 0, 0)
    });
    Ok(batch? / BATCH as f64)
}

fn barrier(bench: &BenchRank<'_>) -> Result<f64> {
    bench.time(&mut |_| bench.world.barrier())
}

fn bcast(bench: &BenchRank<'_>) -> Result<f64> {
    let mut data = vec![0; bench.len];
    bench.time(&mut |step| {
        // With a fixed root, the calls would overlap and hide their latency.
        let root = step as usize % bench.world.size();
        if root == bench.me {
            data.fill(step);
        }
        bench.world.broadcast(&mut data, root)?;
        ends_are(&data, step, step)
    })
}

fn allreduce(bench: &BenchRank<'_>) -> Result<f64> {
    let (mut data, mut sums) = (vec![0.0; bench.len], vec![0.0; bench.len]);
    bench.time(&mut |step| {
        data.fill(step as f64);
        bench.world.all_reduce(&data, &mut sums, op::Sum)?;
        let sum = (step as f64 * bench.world.size() as f64).to_bits();
        ends_are(bytemuck::cast_slice(&sums), sum, sum)
    })
}

fn allgather(bench: &BenchRank<'_>) -> Result<f64> {
    from_each_rank(bench, 1, Communicator::all_gather)
}

fn alltoall(bench: &BenchRank<'_>) -> Result<f64> {
    from_each_rank(bench, bench.world.size(), Communicator::all_to_all)
}

type Exchange = fn(&Communicator, &[u64], &mut [u64]) -> Result<()>;

/// Each rank sends so many blocks of at least a word, and receives one from each.
fn from_each_rank(bench: &BenchRank<'_>, blocks: usize, exchange: Exchange) -> Result<f64> {
    let (size, block) = (bench.world.size(), bench.len.div_ceil(bench.world.size()));
    let (mut data, mut result) = (vec![0; block * blocks], vec![0; block * size]);
    bench.time(&mut |step| {
        data.fill(step + bench.me as u64);
        exchange(bench.world, &data, &mut result)?;
        ends_are(&result, step, step + size as u64 - 1)
    })
}

fn put(bench: &BenchRank<'_>) -> Result<f64> {
    let (mut window, mut data) = (bench.world.window::<u64>(bench.len)?, vec![0; bench.len]);
    let epoch = window.lock_all()?;
    let seconds = bench.time_with(0, &mut |step| {
        data.fill(step);
        epoch.put(&data, bench.partner, 0)
    })?;
    if bench.me == 0 {
        let last = data[0];
        data.fill(0);
        epoch.get(&mut data, bench.partner, 0)?;
        ends_are(&data, last, last)?;
    }
    Ok(seconds)
}

fn get(bench: &BenchRank<'_>) -> Result<f64> {
    let (mut window, mut data) = (bench.world.window::<u64>(bench.len)?, vec![0; bench.len]);
    window.local()?.fill(bench.me as u64);
    bench.world.barrier()?;
    let epoch = window.lock_all()?;
    bench.time_with(0, &mut |_| {
        (data[0], data[bench.len - 1]) = (0, 0);
        epoch.get(&mut data, bench.partner, 0)?;
        ends_are(&data, bench.partner as u64, bench.partner as u64)
    })
}

fn fetch_add(bench: &BenchRank<'_>) -> Result<f64> {
    let mut window = bench.world.window::<u64>(1)?;
    let epoch = window.lock_all()?;
    bench.time_with(0, &mut |step| {
        expect("the count", epoch.fetch_and_op(1, op::Sum, bench.partner, 0)?, step - 1)
    })
}

fn session_add(bench: &BenchRank<'_>) -> Result<f64> {
    let shmem = bench.world.shmem()?;
    let (counts, mut steps) = (shmem.array::<u64>(BATCH)?, 0);
    let batch = bench.time_with(0, &mut |step| {
        let session = shmem.session();
        (0..BATCH).try_for_each(|offset| counts.add(1, bench.partner, offset))?;
        drop(session);
        shmem.quiet();
        steps = step;
        Ok(())
    })?;
    if bench.me == 0 {
        expect("the count", counts.load(bench.partner, BATCH - 1)?, steps)?;
    }
    Ok(batch / BATCH as f64)
}
