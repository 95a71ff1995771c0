//! Ranks that are scripts, and run several MPI programs.

use std::io::{BufRead, BufReader};
use std::process::Command;

use super::joining::places;
use super::{one_line, wrapper};
use crate::support::{Run, program, scratch};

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
