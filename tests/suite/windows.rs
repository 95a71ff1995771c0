//! One-sided communication, as C and Rust programs see it.

use std::ffi::OsStr;
use std::sync::atomic::AtomicU16;

use rmpi::{ErrorClass, op};

use crate::support::*;

fn play(ranks: usize, scenario: &str, kernel_copy: bool) -> Outcome {
    let forbidden = if kernel_copy { "0" } else { "1" };
    job(ranks, "windows")
        .arg(scenario)
        .envs([("RMPI_NO_KERNEL_COPY", forbidden), ("RMPI_COUNTERS", "1")])
        .run()
}

const BOTH: &[bool] = &[true, false];
const ONCE: &[bool] = &[true];

/// Plays a scenario in each of some ways, and gives the last outcome. The others must succeed.
fn in_ways(ranks: usize, scenario: &str, ways: &[bool]) -> Outcome {
    let (&last, others) = ways.split_last().unwrap();
    others.iter().for_each(|&way| _ = play(ranks, scenario, way).succeeds());
    play(ranks, scenario, last)
}

scenarios! {
    in_ways;
    sizes_around_each_switch_arrive_and_touch_nothing_else: transfers [1, 2], BOTH;
    derived_types_work_on_every_side: scattered [3], BOTH;
    accumulates_of_any_length_exclude_each_other: atomicity [3], BOTH;
    pairs_keep_their_padding: pairs [5], BOTH;
    a_target_outside_mpi_holds_nobody_up: passive [2], BOTH;
    readers_starve_no_writer_and_see_none_at_work: locks [6], ONCE;
    lock_all_gives_way_to_nested_locks: nesting [2, 4], ONCE;
    a_fetch_may_overwrite_its_operands: in_place [2], BOTH;
    an_origin_keeps_little_memory_between_epochs: resting [2], BOTH;
    odd_sizes_are_aligned_as_promised: alignment [1, 3], ONCE;
    an_operation_may_span_regions_but_not_leave_them: regions [1, 2], BOTH;
    bad_calls_give_their_class_and_touch_nothing: bad_input [2], ONCE;
    a_window_that_one_rank_cannot_make_fails_on_all: refusals [1, 3], ONCE;
    attributes_names_and_hints_are_kept: labels [1], ONCE;
    only_private_memory_starts_the_helper_and_it_takes_no_signal: helper [1], ONCE;
    a_window_may_span_two_jobs: two_jobs [1], BOTH;
    threads_share_an_epoch: threads [2], BOTH;
    a_new_window_holds_zeroes: zeroes [2], ONCE;
    an_accumulate_refuses_numbers_of_another_type: unlike_types [2], ONCE;
    a_free_fails_on_all_while_any_rank_owes_a_fence: unclosed_fence [1, 2, 6], ONCE;
    operations_arrive_unflushed_however_their_origin_waits: unflushed [2], BOTH;
}

#[test]
fn seven_ranks_flood_a_busy_target_whose_memory_stays_flat() {
    play(8, "flood", true).succeeds();
    let outcome = play(8, "flood", false);
    assert_eq!(outcome.counted("window-kernel"), 0);
    assert_eq!(outcome.counted("window-served"), 7 * 1500);
}

fn across(nodes: usize, ranks: usize, scenario: &str) -> Outcome {
    let mut command = job(ranks, "windows");
    command.arg(scenario).env("RMPI_VIRTUAL_NODES", nodes.to_string()).env("RMPI_COUNTERS", "1").run()
}

#[test]
fn local_and_remote_origins_share_windows_and_locks() {
    across(2, 4, "two_nodes").succeeds();
}

#[test]
fn operations_reach_another_node_unflushed() {
    across(2, 2, "remote_unflushed").succeeds();
}

#[test]
fn a_missing_fence_and_unlike_types_are_refused_across_nodes() {
    across(2, 3, "remote_mistakes").succeeds();
}

#[test]
fn threads_share_an_epoch_towards_another_node() {
    across(2, 2, "remote_threads").succeeds();
}

#[test]
fn seven_remote_ranks_flood_a_busy_target_whose_memory_stays_flat() {
    let outcome = across(8, 8, "remote_flood");
    assert_eq!(outcome.counted("window-served"), 7 * 400);
    assert_eq!(outcome.counted("receives-exhausted"), 0);
}

#[test]
fn a_deadlock_names_the_remote_lock_and_the_remote_post() {
    job(3, "stalls")
        .arg("windows")
        .env("RMPI_VIRTUAL_NODES", "3")
        .run()
        .fails()
        .says("rank 1: MPI_Win_lock, for the lock on rank 0 of a window")
        .says("rank 2: MPI_Win_complete, for MPI_Win_post by rank 0");
}

#[test]
fn a_target_stays_passive_where_the_kernel_refuses_its_copy() {
    let mut confined = command("env");
    confined.arg("RMPI_COUNTERS=1").arg(program("confined")).args([RMPIRUN, "-n", "2"]);
    let outcome = confined.arg(program("windows")).arg("passive").run();
    assert_eq!(outcome.counted("window-kernel"), 0);
    assert!(outcome.counted("window-served") > 0);
}

#[test]
fn small_windows_come_from_pools() {
    let segments = play(2, "pool", true).counted("window-segments");
    assert!((1..20).contains(&segments), "{segments}");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_shared_window_may_exceed_dev_shm_and_its_memory_goes_back() {
    let script = r#"mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@""#;
    let mut command = command("unshare");
    command.args(["-rm", "sh", "-c", script, "sh", RMPIRUN, "-n", "2"]).arg(program("windows")).arg("large");
    command.run().succeeds().prints("/dev/shm has 64 MiB");
}

#[test]
fn an_access_past_the_end_ends_the_job_naming_the_bytes() {
    play(1, "fatal_range", true).fails().says("MPI_Put").says("bytes 14 to 17, but rank 0 has 16");
}

#[test]
fn a_fence_that_meets_a_free_ends_the_job() {
    play(2, "stray_fence", true).fails().says("free a window while others call a fence");
}

#[test]
fn rust_operations_never_tear_a_number() {
    contend_in_rust(&[], 200);
}

#[test]
fn rust_operations_never_tear_a_number_across_nodes() {
    contend_in_rust(&["--virtual-nodes", "2"].map(OsStr::new), 20);
}

fn contend_in_rust(options: &[&OsStr], rounds: u64) {
    let outcome = rust_job_with(3, options, || {
        let world = rmpi::init()?;
        let mut window = world.window::<u64>(if world.rank() == 0 { 5001 } else { 0 })?;
        let (epoch, mut seen) = (window.lock_all()?, vec![0; 5000]);
        for round in 0..rounds {
            epoch.put(&[0x0101_0101_0101_0101 * (round + world.rank() as u64); 5000], 0, 1)?;
            epoch.get(&mut seen, 0, 1)?;
            assert!(seen.iter().all(|&number| number.rotate_left(8) == number));
            let mut old = epoch.fetch_and_op(1, op::Sum, 0, 0)?;
            loop {
                let expected = old;
                old = epoch.compare_and_swap(expected, expected + 10, 0, 0)?;
                if old == expected {
                    break;
                }
            }
        }
        world.barrier()?;
        epoch.get_accumulate(&[0], &mut seen[..1], op::Max, 0, 0)?;
        assert_eq!(seen[0], 3 * rounds * 11);
        Ok(())
    });
    outcome.succeeds();
}

#[test]
fn rust_windows_refuse_misuse() {
    fn class<T>(result: rmpi::Result<T>) -> Option<ErrorClass> {
        result.err().map(|error| error.class())
    }
    let outcome = rust_job(2, || {
        let world = rmpi::init()?;
        let (rank, other) = (world.rank(), 1 - world.rank());
        assert_eq!(class(world.window::<u64>(rank * usize::MAX)), Some(ErrorClass::NoMem));
        let mixed = if rank == 0 { class(world.window::<u8>(4)) } else { class(world.window::<u32>(1)) };
        assert_eq!(mixed, Some(ErrorClass::Type));
        let mixed = if rank == 0 {
            class(world.window::<u16>(1))
        } else {
            class(world.shared_window::<AtomicU16>(1))
        };
        assert_eq!(mixed, Some(ErrorClass::NotSame));

        // The second window gets the block that the first has left dirty.
        world.window::<[u8; 3]>(2 + rank)?.local()?.fill([7; 3]);
        let mut window = world.window::<[u8; 3]>(2 + rank)?;
        assert_eq!((window.len_of(other)?, class(window.lock(2))), (2 + other, Some(ErrorClass::Rank)));
        let epoch = window.lock(other)?;
        assert_eq!(class(epoch.put(&[[1; 3]], rank, 0)), Some(ErrorClass::RmaSync));
        for offset in [1 + other, usize::MAX / 3 + 1, usize::MAX] {
            assert_eq!(class(epoch.put(&[[1; 3]; 2], other, offset)), Some(ErrorClass::RmaRange));
        }
        drop(epoch);
        world.barrier()?;
        let shared = window.lock_shared(0)?;
        world.barrier()?;
        drop(shared);
        world.barrier()?;
        assert_eq!(*window.local()?, vec![[0; 3]; 2 + rank]);
        std::mem::forget(window.fence()?);
        assert_eq!(class(window.local()), Some(ErrorClass::RmaSync));
        Ok(())
    });
    outcome.succeeds();
}
