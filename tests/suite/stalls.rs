//! Deadlocks, mismatched collectives, time limits and `rmpirun status`.
//!
//! These tests mostly sleep, so each runs its jobs side by side.

use std::io::{BufRead, BufReader};
use std::process::Command;

use crate::support::{Outcome, Run, Running, command, job, program, rmpirun};

fn case(ranks: usize, words: &str) -> Command {
    let mut command = job(ranks, "stalls");
    command.args(words.split(' '));
    command
}

fn side_by_side<const N: usize>(commands: [Command; N]) -> [Outcome; N] {
    commands.map(|mut command| command.start()).map(Running::finish)
}

fn with(mut command: Command, variables: &[(&str, &str)]) -> Command {
    command.envs(variables.iter().copied());
    command
}

#[track_caller]
fn is_silent(outcome: &Outcome) {
    assert_eq!(outcome.succeeds().stderr, "");
}

#[test]
fn a_deadlock_is_reported_with_its_likely_cause() {
    let mut alone = command(program("stalls"));
    alone.arg("ring");
    let small_budget = with(case(2, "many_sends"), &[("RMPI_BUFFER_BUDGET", "1M")]);
    let remote = with(case(2, "many_sends"), &[("RMPI_BUFFER_BUDGET", "1M"), ("RMPI_VIRTUAL_NODES", "2")]);
    let [ring, alone, tag, long, many, remote, waits, threads, idle, windows] = side_by_side([
        case(3, "ring"),
        alone,
        case(4, "wrong_tag"),
        case(2, "long_sends"),
        small_budget,
        remote,
        case(2, "waits"),
        case(2, "threads multiple"),
        case(2, "idle_thread"),
        case(3, "windows"),
    ]);
    for outcome in [&ring, &alone, &tag, &long, &many, &remote, &waits, &threads, &idle, &windows] {
        outcome.exits_with(1).says("deadlock: every rank waits");
    }
    ring.says("rank 1: MPI_Recv, for a message from rank 0 with tag 5 on MPI_COMM_WORLD\n")
        .says("cycle: rank 0 -> rank 2 -> rank 1 -> rank 0\n")
        .prints("rank 2 receives");
    alone.says("rank 0: MPI_Recv, for a message from rank 0 with tag 5");
    tag.says("ranks 0, 2-3: MPI_Barrier on MPI_COMM_WORLD, without rank 1\n")
        .says("rank 1: MPI_Recv, for a message from rank 3 (rank 0 of the job) with tag 7 on reversed\n")
        .says("4 bytes from rank 3 (rank 0 of the job) with tag 6 on reversed; only the tag differs");
    long.says("rank 0: MPI_Send, for the receipt of 4194304 bytes by rank 1 with tag 0").says("MPI_Sendrecv");
    assert!(!long.stderr.contains("--buffer-budget"));
    many.says("--buffer-budget allows (1048576 bytes)");
    remote.says("one sender's share of --buffer-budget allows (524288 bytes)");
    waits
        .says("rank 0: MPI_Probe, for a message from any rank with any tag")
        .says("rank 1: MPI_Waitall, for a message from rank 0 with tag 3")
        .says("rank 1: has not finished MPI_Ibarrier on MPI_COMM_WORLD, without rank 0");
    windows
        .says("rank 1: MPI_Win_lock, for the lock on rank 0 of a window")
        .says("rank 2: MPI_Win_complete, for MPI_Win_post by rank 0");
    threads
        .says("MPI_Recv, for a message from rank 1 with tag 1")
        .says("MPI_Probe, for a message from rank 1 with tag 2");
}

#[test]
fn a_wait_for_private_messages_is_told_in_the_programs_terms() {
    let [partitions, leaders, twins @ ..] = side_by_side(
        ["partitions", "leaders", "partitions twin", "leaders twin"].map(|words| case(2, words)),
    );
    partitions
        .exits_with(1)
        .says("rank 0: MPI_Wait, for MPI_Pready on partitions to rank 1 with tag 8 on MPI_COMM_WORLD\n")
        .says("rank 1: MPI_Wait, for partitions from rank 0 with tag 8 on MPI_COMM_WORLD\n");
    leaders
        .exits_with(1)
        .says("for the remote leader rank 1 with tag 0 on MPI_COMM_WORLD\n")
        .says("for the remote leader rank 0 with tag 1 on MPI_COMM_WORLD\n");
    twins.iter().for_each(is_silent);
}

#[test]
fn ranks_that_can_go_on_raise_no_alarm() {
    let eager = [("RMPI_STALL_WARNING", "0")];
    let outcomes = side_by_side([
        with(case(3, "ring twin"), &eager),
        case(4, "wrong_tag twin"),
        case(2, "long_sends twin"),
        case(2, "many_sends twin"),
        case(2, "waits twin"),
        case(2, "threads twin multiple"),
        with(case(2, "polling twin"), &eager),
        with(case(2, "generalized multiple"), &eager),
        with(case(2, "stopped"), &eager),
        with(case(2, "accepting"), &eager),
        with(case(3, "windows twin"), &eager),
        case(3, "patient"),
    ]);
    outcomes.iter().for_each(is_silent);
}

#[test]
fn doubt_gives_one_warning_and_the_job_goes_on() {
    for scenario in ["polling", "idle_thread multiple"] {
        let mut running = with(case(2, scenario), &[("RMPI_STALL_WARNING", "0")]).start();
        let mut lines = BufReader::new(running.child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.next().unwrap().ends_with("which may be a deadlock; the job goes on"));
        let expected = if scenario == "polling" { "polling with MPI_Iprobe" } else { "MPI_Recv" };
        assert!(
            lines.next().unwrap().starts_with(&format!("  rank 0: {expected}, for a message from rank 1"))
        );
        let status = rmpirun().args(["status", &running.child.id().to_string()]).run();
        status.succeeds().prints(&format!("rank 1: {expected}"));
        running.child.kill().unwrap();
        assert_eq!(lines.filter(|line| line.contains("deadlock")).count(), 0);
    }
}

#[test]
fn a_time_limit_shows_where_each_rank_stood() {
    let unwatched = with(case(2, "ring"), &[("RMPI_DEADLOCK", "off"), ("MPIEXEC_TIMEOUT", "3")]);
    let mut sleeper = rmpirun();
    sleeper.args(["--timeout", "0.01m", "-n", "2", "sleep", "100"]);
    let ample = with(case(2, "waits twin"), &[("RMPI_TIMEOUT", "1h")]);
    let [unwatched, sleeper, ample] = side_by_side([unwatched, sleeper, ample]);
    unwatched
        .exits_with(124)
        .says("the time limit of 3 s is up\n  rank 0: MPI_Recv, for a message from rank 1");
    sleeper.exits_with(124).says("limit of 0.6 s is up\n  ranks 0-1: running, and has not called MPI_Init");
    is_silent(&ample);
}

#[test]
fn status_shows_a_running_job() {
    let mut running = case(3, "busy").start();
    BufReader::new(running.child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = running.child.id().to_string();
    // The control block is ready a moment after the start, and a rank answers once it has gone to sleep.
    let expected = "rank 0: running outside MPI\n  ranks 1-2: MPI_Allreduce of 4 bytes on MPI_COMM_WORLD, without rank 0";
    let mut answers = std::iter::repeat_with(|| rmpirun().args(["status", &pid]).run()).take(200);
    assert!(answers.any(|status| status.stdout.contains(expected)));
    let json = rmpirun().args(["status", "--json", &pid]).run();
    let job: serde_json::Value = serde_json::from_str(&json.succeeds().stdout).unwrap();
    assert_eq!((job["pid"].to_string(), &job["ranks"][0]["state"]), (pid.clone(), &"running".into()));
    assert_eq!(job["ranks"][2]["rank"], 2);
    is_silent(&running.finish());
    rmpirun().args(["status", &pid]).run().exits_with(1).says("is not the rmpirun of a running job");
}

#[test]
fn mismatched_collectives_name_both_calls() {
    let scenarios =
        ["different_calls", "nobody_is_root", "all_are_root", "last_call", "early_finalize", "constructors"];
    let [calls, nobody, all, last, early, made] = side_by_side(scenarios.map(|name| case(2, name)));
    calls
        .fails()
        .says("called MPI_Reduce of 4 bytes with root 0")
        .says("called MPI_Bcast of 4 bytes with root 0");
    nobody.fails().says("rank 0 called MPI_Bcast of 4 bytes with root 1").says("rank 1 called MPI_Bcast");
    all.fails()
        .says("MPI_Barrier: ")
        .says("earlier on MPI_COMM_WORLD")
        .says("rank 1 called MPI_Bcast of 4 bytes with root 1");
    last.fails().says("MPI_Finalize: ").says("rank 0 called MPI_Bcast of 4 bytes with root 0");
    early.fails().says("rank 0 called MPI_Barrier").says("rank 1 called MPI_Finalize");
    made.fails().says("rank 0 called MPI_Comm_dup where rank 1 called MPI_Comm_split");
    side_by_side(scenarios.map(|name| case(2, &format!("{name} twin")))).iter().for_each(is_silent);
}

#[test]
fn mismatched_collectives_are_found_across_nodes() {
    let across = |ranks, name| with(case(ranks, name), &[("RMPI_VIRTUAL_NODES", "2")]);
    let [calls, nobody, all, last, returned] = side_by_side(
        ["different_calls", "nobody_is_root", "all_are_root", "last_call", "returned_error"]
            .map(|name| across(2, name)),
    );
    calls
        .fails()
        .says("called MPI_Reduce of 4 bytes with root 0")
        .says("called MPI_Bcast of 4 bytes with root 0");
    nobody.fails().says("rank 0 called MPI_Bcast of 4 bytes with root 1").says("rank 1 called MPI_Bcast");
    all.fails().says("earlier on MPI_COMM_WORLD").says("rank 1 called MPI_Bcast of 4 bytes with root 1");
    last.fails().says("MPI_Finalize: ").says("rank 0 called MPI_Bcast of 4 bytes with root 0");
    is_silent(&returned);
}

#[test]
fn a_handler_that_returns_gets_the_mismatch() {
    let layered =
        with(case(4, "different_sizes"), &[("RMPI_TOPOLOGY", "pack:2 core:2"), ("RMPI_BIND_TO", "core")]);
    let outcomes = side_by_side([
        case(2, "returned_error"),
        case(2, "different_sizes"),
        case(3, "different_sizes"),
        layered,
    ]);
    outcomes.iter().for_each(is_silent);
}

fn with_timers(what: &str, ranks: Option<usize>) -> Command {
    let mut command = ranks.map_or_else(|| command(program("timers")), |ranks| job(ranks, "timers"));
    command.arg(what).env("RMPI_STALL_WARNING", "1");
    command
}

#[test]
fn a_timer_or_a_handler_that_can_end_a_wait_is_waited_for() {
    let [alarm, posix, thread, handler, remote, alone] = side_by_side([
        with_timers("alarm", Some(2)),
        with_timers("posix", Some(2)),
        with_timers("thread", Some(2)),
        with_timers("handler", Some(2)),
        with(with_timers("posix", Some(2)), &[("RMPI_VIRTUAL_NODES", "2")]),
        with_timers("handler", None),
    ]);
    alarm.exits_with(128 + libc::SIGALRM).says("the job goes on").says("rank 1: a timer is pending");
    for outcome in [&posix, &thread, &handler, &remote, &alone] {
        outcome.exits_with(3).prints("rang");
    }
    handler.says("rank 1: a handler for SIGUSR2 might end the wait");
}

#[test]
fn the_handlers_and_timers_of_runtimes_do_not_hide_a_deadlock() {
    for outcome in side_by_side([with_timers("runtime", Some(2)), with_timers("runtime", None)]) {
        outcome.exits_with(1).says("deadlock: every rank waits");
    }
}

#[test]
fn pythons_handlers_do_not_hide_a_deadlock() {
    let text = "import ctypes, signal
signal.signal(signal.SIGTERM, print)
mpi, world, byte = ctypes.CDLL('libmpi.so.12'), 0x44000000, 0x4c00010d
mpi.MPI_Init(None, None)
mpi.MPI_Recv(None, 0, byte, 0, 0, world, ctypes.c_void_p(1))";
    rmpirun().args(["-n", "2", "python3", "-c", text]).run().exits_with(1).says("deadlock: every rank waits");
}
