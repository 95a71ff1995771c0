//! What the ranks of the smoke test do. All of it goes through the public Rust interface.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::api::Match::Any;
use crate::api::{Communicator, op};
use crate::base::{ErrorClass, Result, ensure, error};
use crate::topo::Level;

/// One line of the smoke test: its name, what it covers, and what each rank does.
pub type Subsystem = (&'static str, &'static str, fn(&Communicator) -> Result<()>);

pub const SUBSYSTEMS: &[Subsystem] = &[
    ("launch", "every rank is a process that knows its number", launch),
    ("messages", "from empty to 1 MiB, wildcards, probe, truncation", messages),
    ("requests", "nonblocking, matched out of order", requests),
    ("back-pressure", "a flood on one rank arrives whole and in order", flood),
    ("collectives", "barrier, broadcast, gather, scatter, all-to-all", collectives),
    ("reductions", "integers and floating point, short and long", reductions),
    ("communicators", "duplicate and split", communicators),
    ("windows", "fences, posts, locks, accumulates, shared memory", windows),
    ("locality", "all ranks agree on who is near", locality),
    ("openshmem", "puts, atomics in a session, and waits", openshmem),
];

pub fn expect<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result<()> {
    ensure!(found == expected, Other, "{what} is {found:?}, not {expected:?}");
    Ok(())
}

/// Like [`expect`], and names only the first element that differs.
fn expect_all<T: PartialEq + Debug>(what: &str, found: &[T], expected: &[T]) -> Result<()> {
    expect(&format!("the length of {what}"), found.len(), expected.len())?;
    let wrong = (found != expected).then(|| found.iter().zip(expected).position(|(a, b)| a != b)).flatten();
    wrong.map_or(Ok(()), |at| expect(&format!("element {at} of {what}"), &found[at], &expected[at]))
}

/// Data that tells its owner and each element's place.
fn pattern(owner: usize, len: usize) -> Vec<u64> {
    (0..len as u64).map(|at| (owner as u64 + 1) << 32 | at).collect()
}

/// The next rank round a ring, and the previous.
fn ring(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

/// The ranks on this one's node.
fn node(world: &Communicator) -> Result<Communicator> {
    world.split_by(Level::Node)?.ok_or_else(|| error!(Other, "this rank is on no node"))
}

/// Elements that make a long message, but few enough that thousands of ranks fit in memory.
fn long(comm: &Communicator) -> usize {
    ((1 << 21) / comm.size()).min(1 << 17)
}

fn launch(world: &Communicator) -> Result<()> {
    expect("RMPI_RANK", std::env::var("RMPI_RANK").ok(), Some(world.rank().to_string()))?;
    // Each node numbers its processes.
    let node = node(world)?;
    let mut processes = vec![0; node.size()];
    node.all_gather(&[u64::from(std::process::id())], &mut processes)?;
    processes.sort_unstable();
    processes.dedup();
    expect("the number of processes", processes.len(), node.size())
}

fn messages(world: &Communicator) -> Result<()> {
    let (next, previous) = ring(world);
    for len in [0, 1, 100, 3000, long(world)] {
        let mut received = vec![0_u64; len];
        world.send_receive(&pattern(world.rank(), len), next, 1, &mut received, previous, 1)?;
        expect_all("a message round the ring", &received, &pattern(previous, len))?;
    }

    world.send(&[7_u8; 5], next, 2)?;
    let status = world.probe(Any, Any)?;
    expect("a probed message", (status.source(), status.tag(), status.bytes()), (previous, 2, 5))?;
    let mut buffer = [0_u8; 5];
    let refusal = world.receive(&mut buffer[..3], Any, 2).map_err(|error| error.class());
    expect("a receive that is too short", refusal, Err(ErrorClass::Truncate))?;
    expect_all("what follows its buffer", &buffer[3..], &[0, 0])
}

fn requests(world: &Communicator) -> Result<()> {
    const TAGS: usize = 16;
    let (next, previous) = ring(world);
    let message = |from: usize, tag: usize| pattern(from * TAGS + tag, long(world) >> tag);
    let sent: Vec<_> = (0..TAGS).map(|tag| message(world.rank(), tag)).collect();
    let mut received: Vec<_> = sent.iter().map(|data| vec![0_u64; data.len()]).collect();
    world.scope(|scope| {
        for (tag, data) in sent.iter().enumerate() {
            scope.send(data, next, tag as i32)?;
        }
        for (tag, buffer) in received.iter_mut().enumerate().rev() {
            scope.receive(buffer, previous, tag as i32)?;
        }
        Ok(())
    })?;
    (0..TAGS).try_for_each(|tag| expect_all("a nonblocking message", &received[tag], &message(previous, tag)))
}

fn flood(world: &Communicator) -> Result<()> {
    // Together they are twice what a rank buffers by default.
    const LEN: usize = 512;
    let each = (8192 / world.size()).max(4);
    if world.rank() > 0 {
        let mut data = [0; LEN];
        return (0..each).try_for_each(|number| {
            (data[0], data[LEN - 1]) = (number, world.rank());
            world.send(&data, 0, 0)
        });
    }
    // The last rank first, so that the others' messages pile up.
    let mut data = [0; LEN];
    for source in (1..world.size()).rev() {
        for number in 0..each {
            world.receive(&mut data, source, 0)?;
            expect("a message's number and sender", (data[0], data[LEN - 1]), (number, source))?;
        }
    }
    Ok(())
}

fn collectives(world: &Communicator) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    for (root, len) in [(0, 1), (size / 2, 100), (size - 1, long(world))] {
        world.barrier()?;
        let mut data = pattern(me, len);
        world.broadcast(&mut data, root)?;
        expect_all("a broadcast", &data, &pattern(root, len))?;

        let len = len.div_ceil(size);
        let parts =
            |owner: &dyn Fn(usize) -> usize| (0..size).flat_map(|rank| pattern(owner(rank), len)).collect();
        let (mine, everyones): (_, Vec<_>) = (pattern(me, len), parts(&|rank| rank));
        let (mut part, mut all) = (vec![0; len], vec![0; size * len]);
        world.gather(&mine, &mut all, root)?;
        if me == root {
            expect_all("a gather", &all, &everyones)?;
        }
        world.scatter(&all, &mut part, root)?;
        expect_all("a scatter", &part, &mine)?;
        all.fill(0);
        world.all_gather(&mine, &mut all)?;
        expect_all("an all-gather", &all, &everyones)?;
        world.all_to_all(&parts(&|to| me * size + to), &mut all)?;
        expect_all("an all-to-all", &all, &parts(&|from| from * size + me))?;
    }
    Ok(())
}

fn reductions(world: &Communicator) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    for (root, len) in [(0, 1), (size / 2, 1001), (size - 1, long(world))] {
        let mut greatest = vec![0; len];
        world.reduce(&pattern(me, len), &mut greatest, op::Max, root)?;
        if me == root {
            expect_all("a maximum", &greatest, &pattern(size - 1, len))?;
        }

        // Whole numbers, so that the sum is exact in any order.
        let line = |slope, start| (0..len).map(|at| (slope * at + start) as f64).collect::<Vec<_>>();
        let mut sums = vec![0.0; len];
        world.all_reduce(&line(1, me), &mut sums, op::Sum)?;
        expect_all("a sum", &sums, &line(size, size * (size - 1) / 2))?;
    }
    Ok(())
}

fn communicators(world: &Communicator) -> Result<()> {
    let (me, (next, previous)) = (world.rank(), ring(world));
    let duplicate = world.duplicate()?;
    world.send(&[1], next, 0)?;
    duplicate.send(&[2], next, 0)?;
    let mut received = [0; 2];
    duplicate.receive(&mut received[..1], previous, 0)?;
    world.receive(&mut received[1..], previous, 0)?;
    expect("what a duplicate and its parent received", received, [2, 1])?;

    let third = world.split(me % 3, world.size() - me)?;
    let mut members = vec![0; third.size()];
    third.all_gather(&[me], &mut members)?;
    let expected: Vec<_> = (0..world.size()).rev().filter(|rank| rank % 3 == me % 3).collect();
    expect_all("the members of a split", &members, &expected)
}

fn windows(world: &Communicator) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ring(world);
    let mut window = world.window::<usize>(4)?;

    let epoch = window.fence()?;
    epoch.put(&[rank], next, 0)?;
    epoch.accumulate(&[rank + 1], op::Sum, 0, 1)?;
    let beyond = epoch.put(&[0; 2], next, 3).map_err(|error| error.class());
    drop(epoch);
    expect("a put past the end", beyond, Err(ErrorClass::RmaRange))?;

    let mut exposure = window.post(&[previous])?;
    exposure.start(&[next])?.put(&[rank + 7], next, 2)?;
    drop(exposure);

    let (epoch, mut visits) = (window.lock(0)?, [0]);
    epoch.get(&mut visits, 0, 3)?;
    epoch.put(&[visits[0] + 1], 0, 3)?;
    drop(epoch);
    world.barrier()?;
    let (sum, visits) = if rank == 0 { (size * (size + 1) / 2, size) } else { (0, 0) };
    expect("the window", &*window.local()?, &[previous, sum, previous + 7, visits][..])?;

    let node = node(world)?;
    let (rank, (next, previous)) = (node.rank(), ring(&node));
    let shared = node.shared_window::<AtomicUsize>(1)?;
    shared[next].store(rank, Relaxed);
    node.barrier()?;
    expect("the shared window", shared.part(rank)?[0].load(Relaxed), previous)
}

fn locality(world: &Communicator) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let views: Vec<_> = (0..size).map(|rank| Ok(world.locality(me, rank)? as u8)).collect::<Result<_>>()?;
    let mut theirs = vec![u8::MAX; size];
    world.all_to_all(&views, &mut theirs)?;
    expect_all("the others' views of this rank", &theirs, &views)?;
    let local = views.iter().filter(|&&level| level != Level::Network as u8).count();
    expect("the ranks on this node", node(world)?.size(), local)
}

fn openshmem(world: &Communicator) -> Result<()> {
    const BINS: usize = 1000;
    let (shmem, (next, previous), len) = (world.shmem()?, ring(world), long(world));
    let (data, flag, bins) = (shmem.array(len)?, shmem.array::<u32>(1)?, shmem.array::<usize>(BINS)?);
    data.put(&pattern(world.rank(), len), next, 0)?;
    shmem.fence();
    flag.store(1, next, 0)?;
    flag.wait_until(0, |flag| flag == 1)?;
    expect_all("what was put", &data.to_vec(), &pattern(previous, len))?;

    let session = shmem.session();
    for step in 0..3 * BINS {
        bins.add(1, next, step * 7 % BINS)?;
        bins.add(10, previous, step / 3)?;
    }
    drop(session);
    shmem.barrier()?;
    expect_all("the sums of a session", &bins.to_vec(), &[33; BINS])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_element_is_named() {
        let error = expect_all("a sum", &[1, 2, 4], &[1, 2, 3]).unwrap_err();
        assert_eq!(error.to_string(), "element 2 of a sum is 4, not 3");
    }
}
