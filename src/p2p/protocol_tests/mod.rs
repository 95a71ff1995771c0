//! Runs the lanes of several ranks in one thread, with seeded interleavings and injected failures.
//!
//! Ranks of one node use the real rings, and those of two a network in memory. Only the sizes of rings and the choice
//! to pull depend on the clock. Every job ends with the same checks: data, order, exactly one end for each request, credit, and leaks.

mod network;
mod ranks;

use self::ranks::{LONGEST, TestJob, pattern};
use super::Mode::{Standard, Synchronous};
use crate::base::{ErrorClass, Peer};
use crate::transport::{HeaderWords, Kind, MAX_PAYLOAD, RemotePacket};

/// On both sides of each limit of the protocols.
const LENGTHS: [usize; 12] = [0, 8, 40, 41, 1000, 3000, 8192, 8193, 20_000, 65_536, 65_537, LONGEST];
/// Two ranks on one node, and on two.
const ROUTES: [&[usize]; 2] = [&[2], &[1, 1]];
const AMPLE: usize = 16 << 20;
const TIGHT: usize = 128 << 10;

/// Takes one seeded step of a correct program.
fn step(job: &mut TestJob) {
    let [rank, peer] = [(); 2].map(|()| job.pick(job.lanes.len()));
    let len = LENGTHS[job.pick(LENGTHS.len())];
    let (source, message) = ((job.pick(2) == 0).then_some(peer), job.transfers.len() + job.pick(8));
    let pattern = pattern(source, message.checked_sub(6).filter(|_| job.pick(4) == 0));
    let is_usual = job.pick(4) > 0;
    match job.pick(20) {
        0..4 => _ = job.send(rank, peer, len, if is_usual { Standard } else { Synchronous }),
        4 => (0..12).for_each(|_| _ = job.send(rank, peer, len.min(MAX_PAYLOAD), Standard)),
        5..8 => _ = job.receive(rank, pattern, if is_usual { LONGEST } else { len }, message % 2 == 0),
        8 => job.claim(rank, pattern),
        9 => with_recent(job, TestJob::receive_claimed),
        10..14 => _ = job.step_network(),
        14 if !is_usual => job.lanes[rank].trim_idle(),
        _ => _ = job.progress(rank),
    }
}

fn with_recent(job: &mut TestJob, act: fn(&mut TestJob, usize)) {
    let back = 1 + job.pick(12);
    job.transfers.len().checked_sub(back).into_iter().for_each(|number| act(job, number));
}

/// Runs seeded programs, with `disturb` after one step in `every`. Gives the number of requests that have failed.
fn explore(every: usize, disturb: fn(&mut TestJob)) -> usize {
    let run = |seed: usize| {
        let nodes: &[usize] = [&[2][..], &[1, 1], &[2, 1], &[3], &[1, 1], &[6]][seed % 6];
        let mut job = TestJob::new(nodes, [AMPLE, TIGHT][seed / 6 % 2], seed as u64);
        println!("seed {seed}");
        for _ in 0..300 {
            step(&mut job);
            if job.pick(every) == 0 {
                disturb(&mut job);
            }
        }
        job.finish()
    };
    (0..24).map(run).sum()
}

/// Cancels, or takes a buffer back, or drops a request, or grows a budget.
fn interfere(job: &mut TestJob) {
    let rank = job.pick(job.lanes.len());
    match job.pick(16) {
        0..8 => with_recent(job, TestJob::cancel),
        8..12 => with_recent(job, TestJob::withdraw),
        12..14 => with_recent(job, TestJob::abandon),
        14 => _ = job.grow_budget(rank),
        _ => job.network().refuses = rank == 0,
    }
}

#[test]
fn messages_arrive_once_whole_and_in_order() {
    assert_eq!(explore(usize::MAX, |_| {}), 0);
}

#[test]
fn cancels_withdrawals_and_growing_budgets_lose_nothing() {
    assert_eq!(explore(3, interfere), 0);
}

#[test]
fn a_lost_peer_fails_only_what_needs_it() {
    let failed = explore(4, |job| {
        let [rank, peer] = [(); 2].map(|()| job.pick(job.lanes.len()));
        if job.pick(40) == 0 { job.lose(rank, peer) } else { interfere(job) }
    });
    assert!(failed > 0);
}

#[test]
fn without_memory_each_request_completes_or_fails() {
    let failed = explore(4, |job| match [job.pick(job.lanes.len()), job.pick(6)] {
        [rank, choice @ 0..3] => job.set_exhausted(rank, choice == 0),
        _ => interfere(job),
    });
    assert!(failed > 0);
}

#[test]
fn a_send_fails_without_memory_for_its_channel_its_chunks_or_its_token() {
    // The channel's own words are enough for so many tokens.
    for (before, len) in [(0, 8), (1, LONGEST), (320, 0)] {
        let mut job = TestJob::new(&[2], AMPLE, 0);
        (0..before).for_each(|_| _ = job.send(0, 1, 0, Synchronous));
        job.settle();
        job.set_exhausted(0, true);
        let send = job.send(0, 1, len, Synchronous);
        job.settle();
        assert_eq!(job.transfers[send].outcome, Some(Err(ErrorClass::NoMem)));
        assert!(job.finish() > before);
    }
}

#[test]
fn a_cancel_or_a_loss_at_each_step_ends_both_requests() {
    let acts: [fn(&mut TestJob, usize); 3] = [TestJob::cancel, TestJob::withdraw, |job, number| {
        let rank = job.transfers[number].rank;
        job.lose(rank, 1 - rank);
    }];
    for (nodes, len) in ROUTES.into_iter().flat_map(|nodes| [8, 20_000, LONGEST].map(|len| (nodes, len))) {
        let mut cancels = [0; 2];
        for (act, side, receive_at) in (0..18).map(|case| (case % 3, case / 3 % 2, case / 6 * 2)) {
            for act_at in 0..9 {
                println!("{nodes:?}, {len} B: act {act} on side {side} at {act_at}, receive at {receive_at}");
                let mut job = TestJob::new(nodes, AMPLE, act_at as u64);
                let mut both = vec![job.send(0, 1, len, Synchronous)];
                for at in 0..9 {
                    let receive = || job.receive(1, pattern(Some(0), None), len, false);
                    both.extend((at == receive_at).then(receive));
                    both.get(side).filter(|_| at == act_at).inspect(|&&it| acts[act](&mut job, it));
                    job.step_network();
                    job.progress(at % 2);
                }
                if let (0, 0, Some(Ok(status))) = (act, side, job.transfers[both[0]].outcome) {
                    cancels[usize::from(status.cancelled)] += 1;
                }
                assert!(job.finish() == 0 || act == 2);
            }
        }
        assert!(cancels[0] > 0 && cancels[1] > 0, "some cancels come in time, and some too late");
    }
}

#[test]
fn a_flood_waits_at_its_sender_until_it_is_received_or_the_budget_grows() {
    for (nodes, grows) in ROUTES.into_iter().flat_map(|nodes| [(nodes, false), (nodes, true)]) {
        let mut job = TestJob::new(nodes, TIGHT, 0);
        let sends = [(); 100].map(|()| job.send(0, 1, MAX_PAYLOAD, Standard));
        let buffered = |job: &mut TestJob| {
            job.settle();
            sends.iter().filter(|&&send| job.transfers[send].outcome.is_some()).count()
        };
        let before = buffered(&mut job);
        assert!((8..2 * TIGHT / MAX_PAYLOAD).contains(&before), "{before} messages are buffered");
        if grows {
            let pulled = job.grow_budget(1);
            assert!(pulled > 0 && buffered(&mut job) == before + pulled);
        } else {
            // A receive for the last one gets it, past all that wait.
            job.receive(1, pattern(None, Some(sends[99])), MAX_PAYLOAD, false);
            assert_eq!(buffered(&mut job), before + 1);
        }
        assert_eq!(job.finish(), 0);
    }
}

#[test]
fn a_forged_packet_is_refused_or_taken_without_a_panic() {
    let mut verdicts = [0; 2];
    for seed in 0..60 {
        let mut job = TestJob::new(&[1, 1], [AMPLE, TIGHT][seed as usize % 2], seed);
        (0..60).for_each(|_| step(&mut job));
        for _ in 0..200 {
            let fields =
                [(); 12].map(|()| [0, 1, 2, 4, 20_000, 1 << 31, u32::MAX][job.pick(14).saturating_sub(7)]);
            let (kind, len) = (bytemuck::cast(job.pick(28) as u16), [0, 8, 16, 32, 48][job.pick(5)]);
            let (words, payload) = (HeaderWords(0, 0, fields[11]), &bytemuck::bytes_of(&fields)[..len]);
            let packet = RemotePacket { from: Peer(0), kind, words, payload };
            // The decoder of frames refuses that kind.
            let is_valid = kind != Kind::READ_DONE && job.lanes[1].validate(packet).is_ok();
            verdicts[usize::from(is_valid)] += 1;
            is_valid.then(|| job.lanes[1].take_remote(packet));
        }
    }
    assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
}
