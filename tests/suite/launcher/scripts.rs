//! Ranks that are scripts, and run several MPI programs.

use std::io::{BufRead, BufReader};
use std::process::Command;

use super::joining::places;
use super::{one_line, wrapper};
use crate::support::{Run, job, program, rmpirun, scratch};

/// The same script on three ranks of one node, and of two.
pub fn on_one_node_and_two(text: &str) -> [Command; 2] {
    ["1", "2"].map(|nodes| {
        let mut job = wrapper(3, text);
        job.env("RMPI_VIRTUAL_NODES", nodes);
        job
    })
}

#[test]
fn programs_in_turn_each_form_a_whole_job() {
    let text = r#"for turn in 1 2 3 4; do "$0" ok || exit; done; exec "$0" ok"#;
    for mut job in on_one_node_and_two(text) {
        let outcome = job.run();
        assert_eq!(places(&outcome), [["0 of 3"; 5], ["1 of 3"; 5], ["2 of 3"; 5]].concat());
        assert_eq!(outcome.stderr, "");
    }
}

#[test]
fn a_program_waits_for_ranks_that_linger_in_the_one_before() {
    // Rank 0 reads its input after it has finalized, and starts MPI again in `guest`.
    let text = r#"sleep 1 | "$0" fail-late && "$GUEST" again && "$0" ok"#;
    for mut job in on_one_node_and_two(text) {
        let outcome = job.env("GUEST", program("guest")).run();
        assert_eq!(
            places(outcome.prints("results")),
            ["0 of 3", "0 of 3", "1 of 3", "1 of 3", "2 of 3", "2 of 3"]
        );
    }
}

#[test]
fn what_a_scripts_program_starts_is_a_job_of_one() {
    let text = r#""$0" run "$0 ok; env -i $0 ok; ($0 ok &) | cat" && "$0" ok"#;
    let expected = [&["0 of 1"; 3][..], &["0 of 2"; 2], &["1 of 2"; 2]].concat();
    assert_eq!(places(&wrapper(2, text).run()), expected);
}

#[test]
fn what_a_program_leaves_in_the_background_is_a_job_of_one() {
    let folder = scratch();
    // The helper waits for the program's end, and the script for the helper's.
    let text = r#"cd "$FOLDER"; "$0" run "(until [ -e ended ]; do sleep .05; done; $0 ok; >helped) &"
        [ $RMPI_RANK = 0 ] || >ended; until [ -e helped ]; do sleep .05; done"#;
    assert_eq!(places(&wrapper(2, text).env("FOLDER", folder.path()).run()), ["0 of 1", "0 of 2", "1 of 2"]);
}

#[test]
fn an_environment_that_was_copied_before_init_gets_the_mark() {
    let text = "import ctypes, os, subprocess; mpi = ctypes.CDLL('libmpi.so.12'); mpi.MPI_Init(None, None); \
        subprocess.run(['/usr/bin/env'], env=dict(os.environ)); mpi.MPI_Finalize()";
    let outcome = rmpirun().args(["-n", "2", "python3", "-c", text]).run();
    assert!(!outcome.succeeds().prints("RMPI_HOLDER=").stdout.contains("\nPMI_FD="));
}

#[test]
fn programs_that_ranks_execute_form_a_job_only_if_all_ranks_do() {
    for (fate, expected) in [
        ("exec", &["0 of 1", "0 of 2", "1 of 2"][..]),
        ("exec-all", &["0 of 2", "0 of 2", "1 of 2", "1 of 2"]),
    ] {
        assert_eq!(places(&job(2, "fate").arg(fate).run()), expected);
    }
    for script in [r#""$0" exec; "$0" ok"#, r#""$0" exec-late; "$0" ok"#] {
        assert_eq!(places(&wrapper(2, script).run()), ["0 of 1", "0 of 2", "0 of 2", "1 of 2", "1 of 2"]);
    }
}

#[test]
fn a_scripts_orphan_does_not_pass_for_its_programs_child() {
    // The orphan starts once the first program has joined.
    let text = r#""$0" wait | { grep -q ^rank; exec 3<&0; ( (sleep .1; "$0" ok) & ); cat <&3; }"#;
    one_line(&wrapper(2, text).run(), 1, &["started an MPI program while another was running"]);
}

#[test]
fn in_a_job_of_one_rank_programs_may_run_at_once() {
    let folder = scratch();
    let text = r#"cd "$FOLDER"; "$0" run ">joined; until [ -e done ]; do sleep .05; done" &
        until [ -e joined ]; do sleep .05; done; "$0" ok; >done; wait"#;
    assert_eq!(places(&wrapper(1, text).env("FOLDER", folder.path()).run()), ["0 of 1"; 2]);
}

#[test]
fn a_rank_that_runs_fewer_programs_ends_the_job() {
    for test in ["= 0", "= 2", "-lt 2"] {
        for mut job in on_one_node_and_two(&format!(r#""$0" ok; if [ $RMPI_RANK {test} ]; then "$0" ok; fi"#))
        {
            let outcome = job.run();
            one_line(&outcome, 1, &["exited after 1 MPI program,", "RMPI_TICKET="]);
            assert!(!outcome.stdout.contains(" of 1 "));
        }
    }
}

#[test]
fn a_long_wait_for_the_next_program_is_told() {
    for mut job in on_one_node_and_two(r#""$0" ok; [ $RMPI_RANK != 0 ] || read go; "$0" ok"#) {
        let mut running = job.env("RMPI_STALL_WARNING", "0.2").start();
        let mut line = String::new();
        BufReader::new(running.child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.contains("still wait for all others to start MPI program 2"), "{line}");
        assert_eq!(places(&running.finish()).len(), 6);
    }
}

#[test]
fn an_empty_ticket_asks_for_a_job_of_one() {
    let outcome = wrapper(2, r#"if [ $RMPI_RANK = 0 ]; then RMPI_TICKET= "$0" ok; fi; "$0" ok"#).run();
    assert_eq!(places(&outcome), ["0 of 1", "0 of 2", "1 of 2"]);
}

#[test]
fn two_programs_at_once_end_the_job() {
    for mut job in on_one_node_and_two(r#""$0" wait & "$0" wait; wait"#) {
        one_line(&job.run(), 1, &["started an MPI program while another was running"]);
    }
}

#[test]
fn a_later_program_that_fails_ends_the_job() {
    for (fate, status, words) in
        [("abort 7", 7, "aborted with code 7"), ("exit 0", 1, "without calling MPI_Finalize")]
    {
        for mut job in on_one_node_and_two(&format!(r#""$0" ok; "$0" {fate}; "$0" ok"#)) {
            let outcome = job.run();
            one_line(&outcome, status, &["rank 2", words]);
            assert_eq!(outcome.stdout.matches("rank 2 of 3").count(), 2);
        }
    }
}

#[test]
fn a_trace_has_every_program() {
    let folder = scratch();
    let file = folder.path().join("trace.json");
    for mut job in on_one_node_and_two(r#""$0" ok; "$SUM""#) {
        job.env("SUM", program("one_sum")).env("RMPI_TRACE", &file).run().succeeds();
        let trace = std::fs::read_to_string(&file).unwrap();
        assert_eq!([r#""MPI_Send""#, r#""MPI_Allreduce""#].map(|call| trace.matches(call).count()), [4, 3]);
    }
}
